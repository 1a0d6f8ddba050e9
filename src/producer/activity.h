// A data source's rates over the last 10 to 20 seconds, and the time of its latest data. It needs
// no timer: the source notes its counts whenever it runs anyway.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

struct activity_mark {
	uint64_t time_ns, events, bytes; // the counts are since the source's start
};

// A zeroed struct is ready for use.
struct activity {
	struct activity_mark older, newer, latest;
	uint64_t last_data_ns; // 0 before the first
	// For a source whose events stay in the kernel; see account.proto.
	uint64_t unread_events, complete_since;
	bool is_in_kernel;
};

// Notes the source's totals. It has new data if `events` has grown, or if it says so by `has_data`.
void activity_note(struct activity *activity, uint64_t events, uint64_t bytes, bool has_data);
// Appends an Activity, as of the latest note, as the field `number`.
void activity_encode(const struct activity *activity, uint32_t number, struct buffer *out);
