// The argument names a case for the unwinder. With -DLIBRARY this is the library that one loads.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))

static volatile long sink;

static inline __attribute__((always_inline)) void spin_inlined(void)
{
	for (int i = 0; i < 100000; i++)
		sink = sink * 31 + 7;
}

// For that much CPU time. A guest charges its tasks for the time in which the host does not run it,
// when no sample is taken either, so a turn counts for at most 4 ms.
KEPT static void spin(long ms)
{
	const clock_t longest = CLOCKS_PER_SEC / 250;
	for (clock_t left = ms * CLOCKS_PER_SEC / 1000, last = clock(); left > 0;) {
		spin_inlined();
		clock_t now = clock();
		left -= now - last < longest ? now - last : longest;
		last = now;
	}
}

#ifdef LIBRARY
KEPT __attribute__((constructor)) static void slow_constructor(void)
{
	spin(300);
	sink++;
}
#else
KEPT static void handler(int number)
{
	spin(200);
	sink += number;
}

KEPT static void interrupted(void)
{
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	sink++;
}

KEPT static void ask_the_time(void)
{
	struct timespec now;
	for (int i = 0; i < 3000000; i++)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

// Each call takes a KiB, and fills it with a text that must stay out of the trace.
KEPT static void descend(long depth)
{
	volatile char secret[1000];
	for (size_t i = 0; i < sizeof(secret); i++)
		secret[i] = "hunter2!"[i % 8];
	if (depth)
		descend(depth - 1);
	else
		spin(200);
	sink += secret[depth];
}

// Prints the path of the map, and leaves that behind as a JIT compiler does.
// push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
KEPT static void run_generated(const char *mode)
{
	static const char code[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
	void *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(memory, code, sizeof(code));
	char path[64];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	unlink(path);
	puts(path);
	FILE *map = fopen(strcmp(mode, "link") == 0 && !symlink("/proc/self/cwd/map", path) ? "map"
											    : path,
			  "wx");
	fprintf(map, "%p 100 old\r\nnonsense\n%p b JS:*hot a;b\033[2J\n", memory, memory);
	fclose(map);
	clock_t length = CLOCKS_PER_SEC / (strcmp(mode, "brief") == 0 ? 100 : 2);
	for (clock_t end = clock() + length; clock() < end;)
		((void (*)(long))memory)(1000000);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

KEPT static void *wait_for_lock(void *nothing)
{
	struct timespec start, end;
	clock_gettime(CLOCK_MONOTONIC, &start);
	pthread_mutex_lock(&lock);
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("waited %lld\n",
	       (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec);
	return nothing;
}

KEPT static void hold_lock(void)
{
	pthread_t thread;
	pthread_mutex_lock(&lock);
	pthread_create(&thread, NULL, wait_for_lock, NULL);
	spin(700);
	pthread_mutex_unlock(&lock);
	pthread_join(thread, NULL);
}

static inline __attribute__((always_inline)) void store(volatile int *where)
{
	*where = 1; // FAULT
}

KEPT static void crash(int *where)
{
	store(where); // CALL OF STORE
	sink++;
}

KEPT static void allocate(size_t size)
{
	static void *volatile kept;
	kept = malloc(size);
	free(kept);
	sink++;
}

KEPT static void touch(long pages)
{
	volatile char *memory =
		mmap(NULL, (size_t)pages * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise((void *)memory, (size_t)pages * 4096, MADV_NOHUGEPAGE);
	for (long i = 0; i < pages; i++)
		memory[i * 4096] = 1;
}

int main(int count, char **arguments)
{
	const char *name = arguments[1], *argument = arguments[count - 1];
	long number = strtol(argument, NULL, 10);
#define IS(text) (strcmp(name, text) == 0)
	if (IS("signal"))
		interrupted();
	if (IS("vdso"))
		ask_the_time();
	if (IS("deep"))
		descend(number);
	if (IS("jit"))
		run_generated(argument);
	if (IS("lock"))
		hold_lock();
	if (IS("crash"))
		crash((int *)arguments[count]);
	if (IS("touch"))
		touch(number);
	if (IS("replace")) // its own file, while it runs
		sink = rename(argument, arguments[0]);
	if (IS("spin") || IS("replace"))
		spin(IS("spin") ? number : 500);
	for (long i = 0; IS("malloc") && i < number; i++)
		allocate(i % 100 ? 24 : 12345);
	for (long i = 0; IS("block") && i < number; i++)
		usleep(1);
	if (IS("dlopen") && !dlopen(argument, RTLD_NOW))
		return 1;
	return 0;
}
#endif
