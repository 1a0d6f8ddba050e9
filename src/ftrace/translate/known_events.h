// The kernel events that have a Perfetto message of their own (protos/ftrace_events.tsv).
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/span.h"

enum {
	// The numbers of a message's extra fields count from here. Perfetto skips those from 32 on.
	FIRST_EXTRA_FIELD = 512,
	// Of our event descriptors. From 2 on, only `symbol_field` ties a pointer to its name.
	DESCRIPTOR_VERSION = 2,
};

struct known_field {
	const char *name;
	uint8_t number;
	uint8_t target; // one TO_* of field_types.h
};

struct known_event {
	const char *group, *name;
	const struct known_field *fields;
	uint32_t field_count;
	uint32_t number; // in FtraceEvent
};

// Both return NULL if there is no such entry. Entries last as long as the program.
const struct known_event *known_event_find(const char *group, const char *name);
const struct known_field *known_field_find(const struct known_event *event, const char *name);

// Returns all events, sorted by group and name. The first call unpacks the table.
const struct known_event *known_events(size_t *count);

// True for the fields that Perfetto's producer fills with the id of an interned function.
bool known_field_is_symbol(const struct known_field *field);

// Appends the field of a bundle that describes the event's extra fields. `described` has the fields
// of a DescriptorProto.
void known_event_describe_extras(const struct known_event *event, struct span described,
				 struct buffer *out);
