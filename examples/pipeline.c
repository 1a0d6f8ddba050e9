/* A producer and a worker, with the markers of traceferry.h.
 *
 *   cc -O2 -pthread $(pkg-config --cflags traceferry) -o pipeline pipeline.c
 *   traceferry record -o pipeline.pftrace -- ./pipeline
 */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include <traceferry.h>

static int queue[2];

static int decode(int job, const char *path)
{
	TRACEFERRY_SCOPE("decode", "job", job, "path", path);
	usleep(2000);
	if (job == 2) {
		TRACEFERRY_INSTANT("damaged", "ratio", 0.5);
		TRACEFERRY_TRIGGER("damaged_input");
		return -1;
	}
	return 0;
}

static void *work(void *unused)
{
	for (int job; read(queue[0], &job, sizeof(job)) == sizeof(job);) {
		char path[32];
		snprintf(path, sizeof(path), "/media/%d.png", job);
		int result = decode(job, path);
		TRACEFERRY_ASYNC_END("job", job, "result", result);
	}
	return unused;
}

int main(void)
{
	pthread_t worker;
	if (pipe(queue) < 0 || pthread_create(&worker, NULL, work, NULL))
		return 1;
	TRACEFERRY_BEGIN("submit");
	for (int job = 1; job <= 3; job++) {
		TRACEFERRY_ASYNC_BEGIN("job", job);
		TRACEFERRY_COUNTER("submitted", job);
		if (write(queue[1], &job, sizeof(job)) < 0)
			return 1;
	}
	TRACEFERRY_END("submit", "jobs", 3);
	close(queue[1]);
	return pthread_join(worker, NULL);
}
