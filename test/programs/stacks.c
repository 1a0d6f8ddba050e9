// Functions that a changed return address would break, and functions that end in unusual ways.
// Prints the same whether or not they are probed.
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define KEEP __attribute__((noinline, noclone, used))

static ucontext_t contexts[2];
static volatile int sink;

KEEP int yield(int from)
{
	swapcontext(&contexts[from], &contexts[!from]);
	return 10 + from;
}

static void coroutine(void)
{
	for (;;)
		printf("coroutine %d\n", yield(1));
}

KEEP int is_called_from_here(void)
{
	return labs((char *)__builtin_return_address(0) - (char *)is_called_from_here) < 1 << 16;
}

KEEP int count_frames(void)
{
	void *frames[16];
	return backtrace(frames, 16) + sink;
}

KEEP int shared(int n)
{
	return 3 * n + sink;
}

KEEP int ends_with_shared(int n)
{
	return shared(n + 1);
}

KEEP int ends_with_pointer(int (*function)(int), int n)
{
	return function(n);
}

KEEP int choose(int n)
{
	switch (n) {
	case 0:
		return sink + 50;
	case 1:
		return sink * 3 + 51;
	case 2:
		return sink / 7 + 52;
	case 3:
		return (sink ^ 53);
	case 4:
		return shared(18);
	case 5:
		return (sink | 55);
	default:
		return -1;
	}
}

KEEP int run_bytecode(const char *code)
{
	static const void *const steps[] = { &&stop, &&add };
	int sum = 0;
	goto *steps[(int)*code];
add:
	sum += 2;
	goto *steps[(int)*++code];
stop:
	return sum;
}

KEEP void nothing(void)
{
	__asm__ volatile("");
}

KEEP void count_down(volatile int *n)
{
	while (--*n)
		continue;
}

int main(void)
{
	static char stack[1 << 16];
	getcontext(&contexts[1]);
	contexts[1].uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	makecontext(&contexts[1], coroutine, 0);
	printf("%d %d\n", is_called_from_here(), count_frames());
	printf("%d\n", shared(1));
	printf("%d\n", ends_with_shared(1));
	printf("%d\n", ends_with_pointer(shared, 4));
	for (int i = 0; i < 7; i++)
		printf("%d\n", choose(i));
	printf("%d\n", run_bytecode("\1\1\1"));
	nothing();
	count_down(&(int){ 5 });
	for (int i = 0; i < 2; i++)
		printf("main %d\n", yield(0));
	return 0;
}
