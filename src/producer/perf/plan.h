// What a linux.perf source is to sample, as its config and our options say.
#pragma once

#include <linux/perf_event.h>
#include <time.h>

#include "base/failure.h"
#include "base/string_list.h"
#include "config/options.h"
#include "data_source.pb-c.h"
#include "ftrace/control/tracefs.h"

enum {
	PLAN_MAX_COUNTED = 32, // followers, or tracepoints that one pattern matches
};

struct counted_event {
	struct perf_event_attr attributes;
	char *name;	    // for messages; of a tracepoint, GROUP/NAME
	const char *filter; // may be NULL
	bool is_follower;
};

// A zeroed struct is empty. It borrows from the config.
struct sampling_plan {
	const Pb__PerfEventConfig *config;
	// Either one timebase and its followers, or all tracepoints that a pattern matches.
	struct counted_event *events;
	size_t event_count, follower_count;
	int pid; // -1 for all threads
	clockid_t clock;
	uint32_t read_period_ms;
	bool polls, is_off_cpu;
	bool overwrites_tasks; // the caller may set it; see perf_ring_map_overwriting

	bool has_stacks, has_kernel_frames;
	int user_frames;	       // an UnwindMode
	size_t sample_size, ring_size; // at most; of each CPU
	Pb__PerfEventConfig__Scope scope;
	uint32_t shard;
	struct buffer defaults; // a TracePacketDefaults
};

struct sampling_request {
	const Pb__DataSourceConfig *config;
	const Pb__Options *options;
	const struct tracefs *top;
	const struct failure *why_no_tracefs; // NULL if `top` is open
	// The GROUP/NAME of the session's probes that the timebase names.
	const struct strings *probe_events;
};

// Fails with -ENODATA for an event that this system lacks. sampling_plan_deinit must follow.
int sampling_plan_make(struct sampling_plan *plan, const struct sampling_request *request,
		       struct failure *err);
void sampling_plan_deinit(struct sampling_plan *plan);

// The name or pattern of the timebase's tracepoint, or NULL.
const char *sampling_plan_tracepoint(const Pb__DataSourceConfig *config);
