// Timers and descriptor watches on a libuv loop. Their owner can destroy them at any time, even
// from their own callback, and no callback follows. libuv's deferred close stays inside this
// module.
#pragma once

#include <stdint.h>
#include <uv.h>

#include "base/failure.h"

struct timer;

struct timer *loop_timer_create(uv_loop_t *loop, void (*fire)(void *context), void *context);
void loop_timer_destroy(struct timer *timer); // accepts NULL

// Fires once, replacing any earlier start. A delay of 0 lets pending I/O go first.
void timer_start(struct timer *timer, uint64_t delay_ms);

// Fires once when uv_now() reaches that time, or soon if it has passed.
void timer_start_at(struct timer *timer, uint64_t loop_time_ms);

// Fires once at the next multiple of the period, so that periodic jobs share their wake-ups.
void timer_start_aligned(struct timer *timer, uint64_t period_ms);

// As timer_start, but a suspend of the system counts as time, unless descriptors have run out.
void timer_start_counting_suspend(struct timer *timer, uint64_t delay_ms);
void timer_stop(struct timer *timer);

struct watch;

// `events` are UV_READABLE, UV_WRITABLE and UV_PRIORITIZED; an error on the descriptor counts as
// the first two. Returns NULL if the descriptor cannot be polled. The watch starts paused, and must
// be destroyed before the descriptor is closed.
struct watch *watch_create(uv_loop_t *loop, int fd, void (*ready)(void *context, int events),
			   void *context);
void watch_destroy(struct watch *watch); // accepts NULL

// Sets what to wait for; 0 pauses the watch.
void watch_set(struct watch *watch, int events);

int loop_init(uv_loop_t *loop, struct failure *err);
// Runs the callbacks of the handles that were destroyed last, and closes the loop.
void loop_finish(uv_loop_t *loop);
