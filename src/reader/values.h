// Decodes the fields of one event. Any bytes are safe input.
#pragma once

#include "reader/event.h"

enum {
	VALUES_MAX = 1 << 22 // in one event; further elements are left out
};

// A zeroed struct is empty. Texts point into the bytes that were decoded, or into `texts`.
struct values {
	struct value *items;
	size_t count, capacity;
	struct buffer texts;
	bool was_cut; // some event had more than VALUES_MAX
};

void values_deinit(struct values *values);

// These replace the values with those of one event, and return how many of them are its fields.
// The first decodes a kernel event's message, which RECORD_SLACK readable bytes must follow. The
// second decodes the debug_annotations of a TrackEvent, in which nothing may be interned.
size_t values_read_message(struct values *values, const struct event_type *type, struct span body);
size_t values_read_arguments(struct values *values, struct span arguments);
