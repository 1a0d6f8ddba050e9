#include "daemon/systemd_watchdog.h"

#include "base/cleanup.h"
#include "base/loop.h"
#include "base/text.h"
#include "daemon/readiness.h"

static void on_answered(void *context)
{
	struct systemd_watchdog *watchdog = context;
	watchdog->has_told = false;
	daemon_tell_systemd("WATCHDOG=1");
}

static void on_timer(void *context)
{
	struct systemd_watchdog *watchdog = context;
	timer_start(watchdog->timer, watchdog->period_ms);
	const struct helper *silent = helpers_find_silent(watchdog->helpers);
	if (!silent) {
		helpers_ping(watchdog->helpers, on_answered, watchdog);
	} else if (!watchdog->has_told) {
		watchdog->has_told = true;
		log_error("the %s does not answer, so systemd's watchdog is no longer fed",
			  silent->role);
		watchdog->on_stall(watchdog->context, silent);
	}
}

void systemd_watchdog_start(struct systemd_watchdog *watchdog, uv_loop_t *loop,
			    struct helpers *helpers,
			    void (*on_stall)(void *context, const struct helper *silent),
			    void *context)
{
	uint64_t timeout_us = text_leading_u64(getenv("WATCHDOG_USEC"));
	uint64_t pid = text_leading_u64(getenv("WATCHDOG_PID"));
	if (!timeout_us || (pid && pid != (uint64_t)getpid()))
		return;
	*watchdog = (struct systemd_watchdog){ .helpers = helpers,
					       .timer = loop_timer_create(loop, on_timer, watchdog),
					       .period_ms = MAX(timeout_us / 3000, 1),
					       .on_stall = on_stall,
					       .context = context };
	on_timer(watchdog);
}

void systemd_watchdog_stop(struct systemd_watchdog *watchdog)
{
	loop_timer_destroy(TAKE_PTR(watchdog->timer));
}
