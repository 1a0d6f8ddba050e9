// The kernel events that have a Perfetto message of their own (protos/ftrace_events.tsv).
#pragma once

#include <stddef.h>
#include <stdint.h>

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
