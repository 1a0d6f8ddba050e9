// Turns the entries that logd sends into AndroidLogPacket.LogEvent messages. Any bytes are safe
// input.
#pragma once

#include "base/map.h"
#include "base/span.h"
#include "data_source.pb-c.h"

// The names of binary events and of their fields. A zeroed struct has none.
struct event_tags {
	struct map by_number; // to a struct strings: the event's name, and then its fields'
};

// Adds the lines of event-log-tags, which it cuts up: NUMBER NAME (FIELD|TYPE),(FIELD|TYPE|UNIT)
void event_tags_parse(struct event_tags *tags, char *text);
void event_tags_deinit(struct event_tags *tags);

enum entry_result {
	ENTRY_WRITTEN,
	ENTRY_SKIPPED, // by the config's filters
	ENTRY_EMPTY,
	ENTRY_UNKNOWN_TAG,
	ENTRY_MALFORMED,
};

// Appends the fields of a LogEvent, and gives its time on the wall clock. For any result but
// ENTRY_WRITTEN, what it has appended is of no use.
enum entry_result android_entry_encode(struct span entry, const Pb__AndroidLogConfig *config,
				       const struct event_tags *tags, struct buffer *out,
				       uint64_t *time);
