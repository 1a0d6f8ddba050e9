// Decodes the fields of one event. Any bytes are safe input.
#pragma once

#include "reader/event.h"

enum {
	VALUES_MAX = 1 << 22 // in one event; further elements are left out
};

// A zeroed struct is empty. Texts point into the bytes that were decoded, or into this.
struct values {
	struct value *items;
	size_t count, capacity;
	struct buffer texts;
	bool was_cut; // some event had too many
};

void values_deinit(struct values *values);

// Both start afresh, and give the number of fields. RECORD_SLACK readable bytes must follow the
// body of the first. The second takes a row of TrackEvent's debug_annotations, in which nothing is
// interned.
size_t values_read_message(struct values *values, const struct event_type *type, struct span body);
size_t values_read_arguments(struct values *values, struct span arguments);
