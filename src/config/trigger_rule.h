// The triggers that a producer watches for, as our options describe them.
#pragma once

#include "base/failure.h"
#include "base/string_list.h"
#include "options.pb-c.h"

#define CRASH_SIGNAL_EVENT "signal/signal_deliver"
#define CRASH_OOM_EVENT "oom/mark_victim"

enum {
	TRIGGER_RULES_MAX = 16,
	CORE_SIGNAL_COUNT = 10,
	// The sizes of the kernel's buffers for a trigger, on each CPU.
	TRIGGER_EVENT_BUFFER_KB = 16,
	TRIGGER_DURATION_BUFFER_KB = 256,
	TRIGGER_CRASH_RING_KB = 128, // there is one for stacks and one for mappings
};

enum pressure_resource {
	PRESSURE_CPU,
	PRESSURE_MEMORY,
	PRESSURE_IO,
	PRESSURE_RESOURCES
};

// As in /proc/pressure.
extern const char *const pressure_names[PRESSURE_RESOURCES];

// The signals that end a process with a core dump, unless it handles them.
extern const struct core_signal {
	int number;
	const char *name;
} core_signals[CORE_SIGNAL_COUNT];

// The filter of CRASH_SIGNAL_EVENT for those signals. The caller frees it.
char *trigger_rule_crash_filter(void);
// Adds the events that a session records for the rule, each as "PATTERN" or "PATTERN if FILTER".
void trigger_rule_list_events(const Pb__Options__Trigger *rule, struct strings *entries);

// Refuses too many triggers, and one that is incomplete or that the kernel cannot watch for.
int trigger_rules_check(const Pb__Options *options, struct failure *err);

// Such as "slow_call handle over 50 ms", or the event as it was written. The caller frees it.
char *trigger_rule_describe(const Pb__Options__Trigger *rule);
// The time above which a slow call or a slow wake-up fires. 0 for any other rule.
uint64_t trigger_rule_threshold_ns(const Pb__Options__Trigger *rule);
// 0 for a resource that is not watched.
uint32_t trigger_rule_pressure_percent(const Pb__Pressure *pressure,
				       enum pressure_resource resource);
// The size of the kernel's buffers for the rule, on each CPU.
uint32_t trigger_rule_kernel_kb(const Pb__Options__Trigger *rule);

// True if the rule times slices that are written to trace_marker.
static inline bool trigger_rule_needs_markers(const Pb__Options__Trigger *rule)
{
	return rule->slow_call && rule->slow_call->slice && !rule->slow_call->binary;
}
