// Maps kernel events to track events: each becomes an instant, the beginning or the end of a slice,
// or a value of a counter.
//
// There are two kinds of slice. A function's slice runs from a probe on its entry to one on its
// return. A slice of tracepoints runs from one event to another, on the same thread or with the
// same key. Either end can be missing, because of lost events, longjmp or a recording that starts
// late. So the mapper keeps a stack of open slices for each track, and ends those whose end cannot
// come.
#pragma once

#include "timeline/annotations.h"
#include "timeline/timeline.h"
#include "wire/track_writer.h"

// Set the first three members and the context's pointer policy, and zero the rest. The timeline and
// the tracks are borrowed, and the mapper must not move.
struct track_mapper {
	struct timeline *timeline;
	struct tracks *tracks;
	struct page_layout layout;

	uint64_t skipped_returns; // of calls that nest more deeply than the kernel follows
	uint64_t unpaired;	  // how many slices lacked their beginning or their end
	struct field_context context;
	struct track_mapping *first;
	struct map stacks; // of open slices, by track
	uint64_t last_track;
	struct stack *last_stack; // of that track, or NULL if it has to be looked up
};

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
	// For a counter, the field with its value. For a slice of tracepoints, the field with the
	// key that pairs its ends, or NULL to pair them by thread.
	const char *field;
	const char *stack_field; // for a function's slice, the field with the stack pointer
	uintptr_t pair;		 // the same for both ends of a slice, and for nothing else
	bool stack_is_lower;	 // at this entry, the stack pointer is below where it is after the
				 // return
	bool nests;		 // this slice of tracepoints can begin again before it has ended
};

// Starts to listen to the event. Neither the format nor the request is kept. Fails if the field
// that the request names is missing, or is no number.
int track_mapper_add(struct track_mapper *mapper, const struct event_format *format,
		     const struct track_mapping_request *request, struct failure *err);
