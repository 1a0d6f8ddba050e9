// Runs the polls of a data source whose readings can block, as jobs of a worker (base/worker.h).
#pragma once

#include "producer/source.h"

// This is the first member of the source's state.
struct poller {
	void (*poll)(struct source *source);
	uint32_t period_ms;
	struct timer *timer;
	struct worker *worker;
	bool is_polling;
};

// Polls now, and then once in each period unless that is 0.
void poller_start(struct source *source, void (*poll)(struct source *source), uint32_t period_ms);
// These two are for the source_type. A flush does not wait for a poll, but the stop does.
bool poller_drain(struct source *source, bool is_last);
void poller_stop(struct source *source);
