// Runs jobs that may have to wait, such as for a disk or for the kernel, without holding up a loop.
//
// A worker is a thread, but it takes turns with its loop: while a job runs, the loop stands still.
// Only inside a wait do the two run side by side. So a job may use whatever the loop uses, libuv
// included, with no lock, and must only expect that anything can have changed after a wait.
//
//   loop    ======|       |=========|       |======
//   job           |=======|--wait---|=======|
//
// A wait that is over within a few milliseconds does not go back to the loop, so it costs little.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct worker;

struct worker *worker_create(uv_loop_t *loop);
// The worker must be idle. A job's `done` may call this. Accepts NULL.
void worker_destroy(struct worker *worker);

// Jobs run in the order of these calls, and never before the call has returned. `done` then runs in
// the loop's own thread. Either function may be NULL.
void worker_post(struct worker *worker, void (*run)(void *context), void (*done)(void *context),
		 void *context);
// Runs all jobs to their end, for a program whose loop has ended. No `done` may destroy the worker.
void worker_finish(struct worker *worker);
bool worker_is_idle(const struct worker *worker);
// For how long the current job has been in its present wait. 0 if it is in none.
uint64_t worker_waiting_ms(const struct worker *worker);
// Asks the current job to give up, as far as it looks at worker_is_cancelled. Later jobs run as
// usual.
void worker_cancel(struct worker *worker);

// The rest is for code that a job may run. Outside a job it does nothing, so the same code serves
// commands that have no loop.

// Between these two, code may use only memory that is the job's own. They nest, and keep errno.
void worker_begin_wait(void);
void worker_end_wait(void);

// Evaluates a call as a wait.
#define WAIT_FOR(call)                                 \
	__extension__({                                \
		worker_begin_wait();                   \
		__typeof__(call) wait_result = (call); \
		worker_end_wait();                     \
		wait_result;                           \
	})

bool worker_is_cancelled(void); // also works inside a wait

// For the child of a job that has forked. It is outside any job from then on.
void worker_disown(void);

// Keeps other jobs out of a stretch of code that has waits in it. Jobs get the lock in the order in
// which they ask.
struct job_lock {
	pthread_mutex_t mutex;
	pthread_cond_t changed;
	unsigned next_ticket, serving;
};

#define JOB_LOCK_INIT                                                     \
	{                                                                 \
		PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0 \
	}

void job_lock_take(struct job_lock *lock);
void job_lock_release(struct job_lock *lock);
// Lets the jobs that are waiting for the lock go first.
void job_lock_yield(struct job_lock *lock);
