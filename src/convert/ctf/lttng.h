// Where the names and values of LTTng's kernel tracer differ from ftrace's. Trace Compass expects
// LTTng's. Also the layout of LTTng's index files.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The entry in a trace's environment that marks it as our own export. Its value is the version of
// our layout.
#define CTF_OWN_KEY "traceferry_format"
// An extra field of sched_switch in our export: the state as ftrace reports it, since Trace
// Compass's values cannot tell all states apart.
#define CTF_OWN_STATE "ftrace_prev_state"
// The names of track events in our export, in the order of enum event_kind from EVENT_BEGIN on.
#define CTF_OWN_TRACK_EVENTS "slice_begin", "slice_end", "instant", "counter"

enum {
	LTTNG_PRIORITY_OFFSET = 100 // LTTng's priorities are this much lower than ftrace's
};

// The index of the stream file NAME is index/NAME.idx, and is big-endian:
//
//   header   u32 magic, major, minor, size of an entry
//   entries  u64 offset in bytes, packet size in bits, content size in bits,
//                begin time, end time, discarded events, stream class id
//
// That is version 1.0. Later minor versions add to the end of an entry.
#define LTTNG_INDEX_MAGIC UINT32_C(0xc1f1dcc1)
enum {
	LTTNG_INDEX_HEADER_SIZE = 4 * sizeof(uint32_t),
	LTTNG_INDEX_ENTRY_SIZE = 7 * sizeof(uint64_t),
};

// LTTng's names for one of ftrace's events, and for a field. The caller frees the result.
char *lttng_event_name(const char *group, const char *name);
char *lttng_field_name(const char *group, const char *field);
bool lttng_is_priority(const char *group, const char *field);

// Converts a reported state to the value that Trace Compass expects.
uint64_t compass_state_of(uint64_t reported);
