// How a kernel event shows on the timeline: as an instant, one end of a slice, or a counter.
#pragma once

#include "timeline/annotations.h"
#include "timeline/timeline.h"
#include "wire/track_writer.h"

// Set the first three and zero the rest, then call views_init.
struct track_mapper {
	struct timeline *timeline;
	struct tracks *tracks;
	struct page_layout layout;

	uint64_t unpaired; // slices that lack their beginning or their end
	struct field_context context;
	struct track_mapping *first;
	struct map stacks; // of open slices, by track
	uint64_t last_track;
	struct stack *last_stack; // of that track, or NULL if it has to be looked up
};

void track_mapper_init(struct track_mapper *mapper, bool keep_pointers);
void track_mapper_deinit(struct track_mapper *mapper);

enum track_mapping_kind {
	MAP_TO_INSTANT,
	MAP_TO_BEGIN,
	MAP_TO_END,
	MAP_TO_COUNTER
};

struct track_mapping_request {
	enum track_mapping_kind kind;
	const char *name;
	const Pb__Probe *probe; // that the event comes from, or NULL
	// The value of a counter. For a slice of tracepoints, NULL, or the key that pairs its ends
	// in place of the thread.
	const char *field;
	const char *stack_field; // of a function's slice
	uintptr_t pair;		 // the same for both ends, and for nothing else
	bool stack_is_lower;	 // of the beginning
	bool nests;		 // a slice of tracepoints can begin inside itself
};

int track_mapper_add(struct track_mapper *mapper, const struct event_format *format,
		     const struct track_mapping_request *request, struct failure *err);
