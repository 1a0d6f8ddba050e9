// Spends about two thirds of its time in `heavy`, below the C library's qsort, and the rest in
// `light`, on a second thread.
#include <pthread.h>
#include <stdlib.h>

#define KEPT __attribute__((noinline))

static volatile unsigned long sink;

KEPT static int heavy(const void *a, const void *b)
{
	for (int i = 0; i < 2000; i++)
		sink = sink * 31 + 7;
	return *(const int *)a - *(const int *)b;
}

KEPT static void light(void)
{
	volatile unsigned long own = 0;
	for (int i = 0; i < 1000000; i++)
		own = own * 31 + 7;
}

static void *helper(void *rounds)
{
	for (int i = 0; i < *(int *)rounds; i++)
		light();
	return NULL;
}

int main(int count, char **arguments)
{
	int rounds = count > 1 ? (int)strtol(arguments[1], NULL, 10) : 100, values[200];
	pthread_t thread;
	pthread_create(&thread, NULL, helper, &rounds);
	for (int round = 0; round < rounds; round++) {
		for (int i = 0; i < 200; i++)
			values[i] = i * 7919 % 211;
		qsort(values, 200, sizeof(*values), heavy);
	}
	return pthread_join(thread, NULL);
}
