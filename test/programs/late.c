// A control loop that is made late once, in the way that the argument names. It prints by how many
// nanoseconds its worst cycle was late, as it has measured that itself.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define MS INT64_C(1000000)
#define PERIOD (20 * MS)
#define DELAY (600 * MS)
#define FILE_PATH "/mnt/data"

enum {
	CPU = 1,
	CYCLES = 20,
	BAD_CYCLE = 10,
	PAGE = 4096,
	FILE_BYTES = 1 << 20,
	MEMORY_BYTES = 96 << 20,
	TIMERS = 8,
	POLLERS = 100,
	COPIES = 100,
};

static const char *fault;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t low_starts, medium_starts, hog_starts;
static int request_fd, reply_fd, timer_fds[TIMERS];

static long must(long result)
{
	if (result < 0)
		err(1, "%s", fault);
	return result;
}

static int is(const char *name)
{
	return strcmp(fault, name) == 0;
}

static int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static struct timespec at(int64_t time)
{
	return (struct timespec){ time / (1000 * MS), time % (1000 * MS) };
}

static void spin(int64_t time)
{
	for (int64_t end = now() + time; now() < end;)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

static void become(const char *name, int priority)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(CPU, &cpus);
	must(prctl(PR_SET_NAME, name));
	must(sched_setaffinity(0, sizeof(cpus), &cpus));
	must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ priority }));
}

static void *run_low(void *unused)
{
	become("low", 10);
	sem_wait(&low_starts);
	pthread_mutex_lock(&lock);
	sem_post(&medium_starts);
	pthread_mutex_unlock(&lock);
	return unused;
}

static void *run_medium(void *unused)
{
	become("medium", 50);
	sem_wait(&medium_starts);
	spin(DELAY);
	return unused;
}

static void *run_hog(void *unused)
{
	become("hog", 90);
	sem_wait(&hog_starts);
	spin(DELAY);
	return unused;
}

static void ask(char question)
{
	must(write(request_fd, &question, 1));
	must(read(reply_fd, &question, 1));
}

// Starts a process that answers each question, after it has passed it on to the one before, if any.
static void start_server(const char *name)
{
	int requests[2], replies[2];
	must(pipe(requests));
	must(pipe(replies));
	if (must(fork()) == 0) {
		close(requests[1]);
		become(name, 20);
		for (char question; read(requests[0], &question, 1) == 1;
		     must(write(replies[1], "", 1)))
			if (request_fd)
				ask(question);
			else if (question)
				spin(DELAY);
		_exit(0);
	}
	request_fd = requests[1];
	reply_fd = replies[0];
}

// When one of these timers expires, its interrupt has to notify ten thousand pollers.
static void make_slow_timers(void)
{
	int pollers[POLLERS];
	for (int i = 0; i < POLLERS; i++)
		pollers[i] = (int)must(epoll_create1(0));
	for (int timer = 0; timer < TIMERS; timer++) {
		timer_fds[timer] = (int)must(timerfd_create(CLOCK_MONOTONIC, 0));
		for (int copy = 0; copy < COPIES; copy++) {
			int fd = (int)must(dup(timer_fds[timer]));
			for (int i = 0; i < POLLERS; i++)
				must(epoll_ctl(pollers[i], EPOLL_CTL_ADD, fd,
					       &(struct epoll_event){ .events = EPOLLIN }));
		}
	}
}

static void touch(const volatile char *memory, size_t size)
{
	for (size_t i = 0; i < size; i += PAGE)
		(void)memory[i];
}

static void plant(int64_t next_cycle)
{
	static _Alignas(PAGE) char block[FILE_BYTES];
	if (is("inversion")) {
		sem_post(&low_starts);
	} else if (is("hog")) {
		sem_post(&hog_starts);
	} else if (is("interrupts")) {
		for (int i = 0; i < TIMERS; i++)
			must(timerfd_settime(
				timer_fds[i], TFD_TIMER_ABSTIME,
				&(struct itimerspec){ .it_value = at(next_cycle - MS) }, NULL));
	} else if (is("disk")) {
		must(read((int)must(open(FILE_PATH, O_RDONLY | O_DIRECT)), block, sizeof(block)));
	} else if (is("faults")) {
		char *memory =
			mmap(NULL, MEMORY_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		must(madvise(memory, MEMORY_BYTES, MADV_NOHUGEPAGE));
		touch(memory, MEMORY_BYTES);
	} else if (is("file-faults")) {
		touch(mmap(NULL, FILE_BYTES, PROT_READ, MAP_SHARED,
			   (int)must(open(FILE_PATH, O_RDONLY)), 0),
		      FILE_BYTES);
	}
}

static void *run_control(void *unused)
{
	if (is("interrupts"))
		make_slow_timers();
	become("control", 80);
	int64_t worst = 0, due = now();
	for (int cycle = 0; cycle < CYCLES; cycle++) {
		struct timespec time = at(due);
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
		pthread_mutex_lock(&lock);
		pthread_mutex_unlock(&lock);
		int64_t next = now() + PERIOD;
		if (request_fd)
			ask(cycle == BAD_CYCLE);
		if (cycle == BAD_CYCLE)
			plant(next);
		worst = now() - due > worst ? now() - due : worst;
		due = next > now() ? next : now() + PERIOD;
	}
	printf("%lld\n", (long long)worst);
	return unused;
}

int main(int argc, char **argv)
{
	fault = argv[argc - 1];
	if (is("chain")) {
		start_server("worker");
		start_server("relay");
	}
	void *(*const bodies[])(void *) = { run_low, run_medium, run_hog, run_control };
	pthread_t thread;
	sem_init(&low_starts, 0, 0);
	sem_init(&medium_starts, 0, 0);
	sem_init(&hog_starts, 0, 0);
	for (size_t i = 0; i < sizeof(bodies) / sizeof(*bodies); i++)
		pthread_create(&thread, NULL, bodies[i], NULL);
	return pthread_join(thread, NULL);
}
