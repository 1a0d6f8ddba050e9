// Whose turn it is. The loop stands still from begin_turn until the job has ended, or until
// TURN_MS are over and the job is in a wait.
//
//          begin_turn            worker_begin_wait
//   READY ------------> RUNNING -------------------> WAITING
//     ^                  |   ^                          |
//     |                  |   +--- the turn goes on -----+ worker_end_wait
//     +------------------|------- the turn is over -----+
//     |                  v the job returns
//     +--- next job --- IDLE
#include "base/worker.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"

enum {
	TURN_MS = 5,
	STACK_BYTES = 2 << 20, // musl's default is too small for libdw
};

enum turn {
	IDLE,
	READY,
	RUNNING,
	WAITING,
	ENDING,
};

struct job {
	void (*run)(void *context);
	void (*done)(void *context);
	void *context;
	struct job *next;
};

struct worker {
	uv_async_t wake_up; // calls begin_turn
	pthread_t thread;
	bool has_thread;
	struct job *jobs, *last_job; // the first is the current one
	atomic_bool is_cancelled;
	uint64_t wait_start_ns; // 0 outside a wait

	// The mutex guards these.
	pthread_mutex_t mutex;
	pthread_cond_t changed;
	enum turn turn;
	bool turn_is_over;
};

static _Thread_local struct worker *current;
static _Thread_local unsigned wait_depth;

// Called with the mutex held. It is released for the signal, or the other thread would wake only to
// block on it.
static void set_turn(struct worker *worker, enum turn turn)
{
	worker->turn = turn;
	pthread_mutex_unlock(&worker->mutex);
	pthread_cond_signal(&worker->changed);
	pthread_mutex_lock(&worker->mutex);
}

static void *run_jobs(void *context)
{
	struct worker *worker = context;
	current = worker;
	pthread_mutex_lock(&worker->mutex);
	while (worker->turn != ENDING) {
		if (worker->turn != RUNNING) {
			pthread_cond_wait(&worker->changed, &worker->mutex);
			continue;
		}
		pthread_mutex_unlock(&worker->mutex);
		worker->jobs->run(worker->jobs->context);
		pthread_mutex_lock(&worker->mutex);
		set_turn(worker, IDLE);
	}
	pthread_mutex_unlock(&worker->mutex);
	return NULL;
}

// Like running out of memory, a failure ends the program.
static void start_thread(struct worker *worker)
{
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	// The thread inherits the mask, so signals go to the loop's thread.
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	memory_share_among_threads();
	int error = pthread_create(&worker->thread, &attributes, run_jobs, worker);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	if (error) {
		log_error("cannot start a thread: %s", strerror(error));
		exit(EXIT_FAILURE);
	}
	worker->has_thread = true;
}

// Lets the current job run for one turn. True if it has ended.
static bool run_for_a_turn(struct worker *worker)
{
	if (!worker->has_thread)
		start_thread(worker);
	uint64_t end_ns = clock_ns(CLOCK_MONOTONIC) + TURN_MS * NS_PER_MS;
	const struct timespec end = { (time_t)(end_ns / NS_PER_S), (long)(end_ns % NS_PER_S) };

	pthread_mutex_lock(&worker->mutex);
	if (worker->turn != WAITING) {
		worker->turn_is_over = false;
		set_turn(worker, RUNNING);
	}
	while (worker->turn != IDLE && !worker->turn_is_over)
		if (pthread_cond_timedwait(&worker->changed, &worker->mutex, &end) == ETIMEDOUT)
			worker->turn_is_over = true;
	while (worker->turn == RUNNING)
		pthread_cond_wait(&worker->changed, &worker->mutex);
	bool has_ended = worker->turn == IDLE;
	pthread_mutex_unlock(&worker->mutex);
	return has_ended;
}

static void begin_turn(uv_async_t *handle)
{
	struct worker *worker = handle->data;
	if (!worker->jobs || (worker->jobs->run && !run_for_a_turn(worker)))
		return;
	struct job job = *worker->jobs;
	free(worker->jobs);
	worker->jobs = job.next;
	worker->is_cancelled = false;
	if (worker->jobs)
		uv_async_send(&worker->wake_up);
	if (job.done)
		job.done(job.context);
}

struct worker *worker_create(uv_loop_t *loop)
{
	struct worker *worker = xcalloc(1, sizeof(*worker));
	uv_async_init(loop, &worker->wake_up, begin_turn);
	worker->wake_up.data = worker;
	pthread_mutex_init(&worker->mutex, NULL);
	pthread_condattr_t attributes;
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&worker->changed, &attributes);
	pthread_condattr_destroy(&attributes);
	return worker;
}

static void on_closed(uv_handle_t *handle)
{
	free(handle->data);
}

void worker_destroy(struct worker *worker)
{
	if (!worker)
		return;
	assert(!worker->jobs);
	pthread_mutex_lock(&worker->mutex);
	set_turn(worker, ENDING);
	pthread_mutex_unlock(&worker->mutex);
	if (worker->has_thread)
		pthread_join(worker->thread, NULL);
	pthread_cond_destroy(&worker->changed);
	pthread_mutex_destroy(&worker->mutex);
	uv_close((uv_handle_t *)&worker->wake_up, on_closed);
}

void worker_post(struct worker *worker, void (*run)(void *context), void (*done)(void *context),
		 void *context)
{
	struct job *job = xmalloc(sizeof(*job));
	*job = (struct job){ run, done, context, NULL };
	if (worker->jobs) {
		worker->last_job->next = job;
	} else {
		worker->jobs = job;
		uv_async_send(&worker->wake_up);
	}
	worker->last_job = job;
}

void worker_finish(struct worker *worker)
{
	while (worker->jobs) {
		begin_turn(&worker->wake_up);
		if (worker->jobs)
			usleep(TURN_MS * 1000);
	}
}

bool worker_is_idle(const struct worker *worker)
{
	return !worker->jobs;
}

uint64_t worker_waiting_ms(const struct worker *worker)
{
	if (!worker->wait_start_ns)
		return 0;
	return (clock_ns(CLOCK_MONOTONIC) - worker->wait_start_ns) / NS_PER_MS;
}

void worker_cancel(struct worker *worker)
{
	worker->is_cancelled = worker->jobs != NULL;
}

bool worker_is_cancelled(void)
{
	return current && current->is_cancelled;
}

void worker_disown(void)
{
	current = NULL;
}

void worker_begin_wait(void)
{
	struct worker *worker = current;
	if (!worker || wait_depth++)
		return;
	int error = errno;
	worker->wait_start_ns = clock_ns(CLOCK_MONOTONIC);
	pthread_mutex_lock(&worker->mutex);
	worker->turn = WAITING;
	if (worker->turn_is_over)
		pthread_cond_signal(&worker->changed);
	pthread_mutex_unlock(&worker->mutex);
	errno = error;
}

void worker_end_wait(void)
{
	struct worker *worker = current;
	if (!worker || --wait_depth)
		return;
	int error = errno;
	pthread_mutex_lock(&worker->mutex);
	if (worker->turn_is_over) {
		worker->turn = READY;
		uv_async_send(&worker->wake_up);
		while (worker->turn != RUNNING)
			pthread_cond_wait(&worker->changed, &worker->mutex);
	}
	worker->turn = RUNNING;
	pthread_mutex_unlock(&worker->mutex);
	worker->wait_start_ns = 0;
	errno = error;
}

void job_lock_take(struct job_lock *lock)
{
	worker_begin_wait();
	pthread_mutex_lock(&lock->mutex);
	unsigned ticket = lock->next_ticket++;
	while (lock->serving != ticket)
		pthread_cond_wait(&lock->changed, &lock->mutex);
	pthread_mutex_unlock(&lock->mutex);
	worker_end_wait();
}

void job_lock_release(struct job_lock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	lock->serving++;
	pthread_cond_broadcast(&lock->changed);
	pthread_mutex_unlock(&lock->mutex);
}

void job_lock_yield(struct job_lock *lock)
{
	job_lock_release(lock);
	job_lock_take(lock);
}
