#include "base/loop.h"

#include <stdlib.h>
#include <sys/timerfd.h>

#include "base/alloc.h"
#include "base/cleanup.h"

struct timer {
	uv_timer_t handle;
	// For a delay of 0. libuv would rerun a 0 ms timer without polling for I/O in between.
	uv_idle_t next_turn;
	struct watch *boot_watch; // of boot_fd, only while a suspend counts
	int boot_fd;
	int open_handles;
	void (*fire)(void *context);
	void *context;
};

struct watch {
	uv_poll_t handle;
	int events;
	void (*ready)(void *context, int events);
	void *context;
};

struct timer *loop_timer_create(uv_loop_t *loop, void (*fire)(void *context), void *context)
{
	struct timer *timer = xmalloc(sizeof(*timer));
	*timer = (struct timer){ .open_handles = 2, .fire = fire, .context = context };
	uv_timer_init(loop, &timer->handle);
	uv_idle_init(loop, &timer->next_turn);
	timer->handle.data = timer->next_turn.data = timer;
	return timer;
}

static void on_timer_closed(uv_handle_t *handle)
{
	struct timer *timer = handle->data;
	if (--timer->open_handles == 0)
		free(timer);
}

void loop_timer_destroy(struct timer *timer)
{
	if (!timer)
		return;
	timer_stop(timer);
	uv_close((uv_handle_t *)&timer->handle, on_timer_closed);
	uv_close((uv_handle_t *)&timer->next_turn, on_timer_closed);
}

static void on_timeout(uv_timer_t *handle)
{
	struct timer *timer = handle->data;
	timer->fire(timer->context);
}

static void on_next_turn(uv_idle_t *handle)
{
	struct timer *timer = handle->data;
	uv_idle_stop(handle);
	timer->fire(timer->context);
}

void timer_start(struct timer *timer, uint64_t delay_ms)
{
	timer_stop(timer);
	uv_update_time(timer->handle.loop);
	if (delay_ms)
		uv_timer_start(&timer->handle, on_timeout, delay_ms, 0);
	else
		uv_idle_start(&timer->next_turn, on_next_turn);
}

void timer_start_at(struct timer *timer, uint64_t loop_time_ms)
{
	uv_update_time(timer->handle.loop);
	uint64_t now_ms = uv_now(timer->handle.loop);
	timer_stop(timer);
	uint64_t delay_ms = loop_time_ms > now_ms ? loop_time_ms - now_ms : 1;
	uv_timer_start(&timer->handle, on_timeout, delay_ms, 0);
}

void timer_start_aligned(struct timer *timer, uint64_t period_ms)
{
	timer_stop(timer);
	uv_update_time(timer->handle.loop);
	uv_timer_start(&timer->handle, on_timeout,
		       period_ms - uv_now(timer->handle.loop) % period_ms, 0);
}

static void on_boot_timeout(void *context, int events)
{
	(void)events;
	struct timer *timer = context;
	timer_stop(timer);
	timer->fire(timer->context);
}

void timer_start_counting_suspend(struct timer *timer, uint64_t delay_ms)
{
	timer_start(timer, delay_ms);
	const struct itimerspec due = { .it_value = { (time_t)(delay_ms / 1000),
						      (long)(delay_ms % 1000) * 1000000 } };
	AUTO_CLOSE int fd = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
	if (!delay_ms || fd < 0 || timerfd_settime(fd, 0, &due, NULL) < 0)
		return;
	timer->boot_watch = watch_create(timer->handle.loop, fd, on_boot_timeout, timer);
	if (!timer->boot_watch)
		return;
	uv_timer_stop(&timer->handle);
	timer->boot_fd = take_fd(&fd);
	watch_set(timer->boot_watch, UV_READABLE);
}

void timer_stop(struct timer *timer)
{
	if (timer->boot_watch) {
		watch_destroy(TAKE_PTR(timer->boot_watch));
		close_fd(&timer->boot_fd);
	}
	uv_timer_stop(&timer->handle);
	uv_idle_stop(&timer->next_turn);
}

struct watch *watch_create(uv_loop_t *loop, int fd, void (*ready)(void *context, int events),
			   void *context)
{
	struct watch *watch = xmalloc(sizeof(*watch));
	*watch = (struct watch){ .ready = ready, .context = context };
	if (uv_poll_init(loop, &watch->handle, fd) < 0) {
		free(watch);
		return NULL;
	}
	watch->handle.data = watch;
	return watch;
}

static void on_watch_closed(uv_handle_t *handle)
{
	free(handle->data);
}

void watch_destroy(struct watch *watch)
{
	if (watch)
		uv_close((uv_handle_t *)&watch->handle, on_watch_closed);
}

static void on_poll(uv_poll_t *handle, int status, int events)
{
	struct watch *watch = handle->data;
	if (status < 0) {
		watch->events = 0; // libuv has stopped the handle
		events = UV_READABLE | UV_WRITABLE;
	}
	watch->ready(watch->context, events);
}

void watch_set(struct watch *watch, int events)
{
	if (events == watch->events)
		return;
	watch->events = events;
	if (events)
		uv_poll_start(&watch->handle, events, on_poll);
	else
		uv_poll_stop(&watch->handle);
}

int loop_init(uv_loop_t *loop, struct failure *err)
{
	int result = uv_loop_init(loop);
	return result < 0 ? fail(err, -result, "cannot start the event loop") : 0;
}

void loop_finish(uv_loop_t *loop)
{
	uv_run(loop, UV_RUN_NOWAIT);
	uv_loop_close(loop);
}
