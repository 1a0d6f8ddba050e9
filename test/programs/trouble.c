// trouble CASE: does thousands of harmless things, and one that a trigger should fire on. Prints
// the id of the thread that has the trouble.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "traceferry.h"

enum {
	HARMLESS = 2500, // more than the 2,048 keys of a kernel histogram
	SLOW_MS = 1500,
	STEPS = 10,
};

static int marker_fd;
static sigjmp_buf recovery;

static void tell(void)
{
	dprintf(STDOUT_FILENO, "%d\n", gettid());
}

static void pause_ms(int ms)
{
	if (ms)
		nanosleep(&(struct timespec){ ms / 1000, ms % 1000 * 1000000L }, NULL);
}

// Only the outermost call takes all of `ms`.
__attribute__((noipa)) int handle(int ms, int depth)
{
	int calls = 1;
	for (int i = 0; depth && i < STEPS; i++)
		calls += handle(ms / STEPS, 0);
	if (!depth)
		pause_ms(ms);
	return calls;
}

static void in_header_slice(int ms, int depth)
{
	TRACEFERRY_SCOPE("frame");
	for (int i = 0; depth && i < STEPS; i++)
		in_header_slice(ms / STEPS, 0);
	if (!depth)
		pause_ms(ms);
}

static void in_marker_slice(int ms, int depth)
{
	dprintf(marker_fd, "B|%d|frame", getpid());
	for (int i = 0; depth && i < STEPS; i++)
		in_marker_slice(ms / STEPS, 0);
	if (!depth)
		pause_ms(ms);
	dprintf(marker_fd, "E|%d", getpid());
}

static void *call_quickly(void *unused)
{
	handle(0, 0);
	return unused;
}

static void run_thread(void *(*function)(void *))
{
	pthread_t thread;
	pthread_create(&thread, NULL, function, NULL);
	pthread_join(thread, NULL);
}

static void become_real_time(const char *name, int priority)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(1, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	prctl(PR_SET_NAME, name);
	sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ priority });
}

static long now_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *hog(void *unused)
{
	become_real_time("hog", 50);
	for (long end = now_ms() + SLOW_MS; now_ms() < end;)
		continue;
	return unused;
}

static void wake_late(void)
{
	become_real_time("control", 10);
	for (int i = 0; i < HARMLESS; i++)
		usleep(100);
	tell();
	pthread_t thread;
	pthread_create(&thread, NULL, hog, NULL);
	pause_ms(100);
	pthread_join(thread, NULL);
}

static void recover(int number)
{
	siglongjmp(recovery, number);
}

__attribute__((noipa)) void write_to(volatile int *address)
{
	*address = 1;
}

static void *crash_now(void *unused)
{
	tell();
	write_to((int *)0x1234);
	return unused;
}

static void crash(void)
{
	signal(SIGSEGV, recover);
	for (volatile int i = 0; i < HARMLESS; i++)
		if (!sigsetjmp(recovery, 1))
			write_to((int *)8);
	signal(SIGSEGV, SIG_DFL);
	run_thread(crash_now);
}

int main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";
	marker_fd = open("/sys/kernel/tracing/trace_marker", O_WRONLY);
	if (!strcmp(name, "call")) {
		for (int i = 0; i < HARMLESS; i++)
			run_thread(call_quickly);
		tell();
		handle(SLOW_MS, 1);
	} else if (!strcmp(name, "hang")) {
		tell();
		handle(1000000, 0);
	} else if (!strcmp(name, "header") || !strcmp(name, "marker")) {
		void (*in_slice)(int, int) = *name == 'h' ? in_header_slice : in_marker_slice;
		for (int i = 0; i < HARMLESS; i++)
			in_slice(0, 0);
		tell();
		in_slice(SLOW_MS, 1);
	} else if (!strcmp(name, "sleep")) {
		for (int i = 0; i < HARMLESS; i++)
			nanosleep(&(struct timespec){ 0, 1 }, NULL);
		tell();
		pause_ms(SLOW_MS);
	} else if (!strcmp(name, "argument")) {
		tell();
		for (int i = 0; i < HARMLESS; i++)
			handle(i == HARMLESS / 2 ? 7 : 0, 0);
	} else if (!strcmp(name, "wakeup")) {
		wake_late();
	} else if (!strcmp(name, "crash")) {
		crash();
	}
	return 0;
}
