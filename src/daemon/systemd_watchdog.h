// Feeds systemd's watchdog, as in sd_watchdog_enabled(3), for as long as the event loops of all
// three processes run. A slow disk or another user's producer does not stop that, since a restart
// would cure neither.
#pragma once

#include "daemon/helper.h"

// A zeroed struct is off. Must not move.
struct systemd_watchdog {
	struct helpers *helpers;
	struct timer *timer;
	uint64_t period_ms;
	bool has_told; // the present stall has been logged, and on_stall called
	// A helper has not answered for a third of the timeout, and another third is left.
	void (*on_stall)(void *context, const struct helper *silent);
	void *context;
};

// Does nothing unless the environment asks this process for it.
void systemd_watchdog_start(struct systemd_watchdog *watchdog, uv_loop_t *loop,
			    struct helpers *helpers,
			    void (*on_stall)(void *context, const struct helper *silent),
			    void *context);
void systemd_watchdog_stop(struct systemd_watchdog *watchdog);
