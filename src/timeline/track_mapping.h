// Maps kernel events to track events: each becomes an instant, the beginning or the end of a slice,
// or a value of a counter.
//
// A call's slice runs from a probe on a function's entry to one on its return, and the stack
// pointer pairs the two. Any other slice runs from one event to another, on the same thread or with
// the same key.
#pragma once

#include "timeline/annotations.h"
#include "timeline/slice_stacks.h"
#include "timeline/timeline.h"

// Set the first three members, open.tracks and the context's pointer policy, and zero the rest. The
// timeline and the tracks are borrowed, and the mapper must not move.
struct track_mapper {
	struct timeline *timeline;
	struct tracks *tracks;
	struct page_layout layout;

	uint64_t skipped_returns; // of calls that nest more deeply than the kernel follows
	bool has_calls;		  // which are on the threads' own tracks
	struct slice_stacks open;
	struct field_context context;
	struct track_mapping *first;
	// The last call that a shared exit has ended. Only then does a counter at that exit get a
	// value.
	uint64_t ended_pair, ended_time;
};

void track_mapper_deinit(struct track_mapper *mapper);

enum track_mapping_kind {
	MAP_TO_INSTANT,
	MAP_TO_COUNTER,
	MAP_TO_BEGIN,
	MAP_TO_END,
	MAP_TO_CALL, // this and the rest are paired by the stack pointer
	MAP_TO_RETURN,
	MAP_TO_TAIL_CALL, // ends a call before its result is known
	MAP_TO_CATCH,	  // ends the calls that an exception has left
};

// How the stack pointer pairs an entry with its return.
struct call_rule {
	// `stack_offset` is added to the event's stack pointer. With `is_exact`, the return's then
	// equals the entry's. Otherwise it is then the stack pointer after the return.
	int stack_offset;
	bool is_exact;
	bool stack_is_lower;	// as in struct open_slice
	bool is_shared;		// other calls pass this exit too, and they do not count
	bool loops;		// one call can pass the entry again
	bool has_kernel_return; // so the kernel follows only so many nested calls
};

struct track_mapping_request {
	enum track_mapping_kind kind;
	const char *name;
	const Pb__Probe *probe; // that the event comes from, or NULL
	// For a counter, the field with its value. For a call, that with the stack pointer. For
	// another slice, the field with the key that pairs its ends, or NULL to pair them by
	// thread.
	const char *field;
	// For a call in Go, the fields with the goroutine and with the top of its stack; or NULL.
	const char *goroutine_field, *top_field;
	uintptr_t pair; // the same for both ends of a slice, and for nothing else
	bool nests;	// this slice, which is no call, can begin again before it has ended
	struct call_rule call;
};

// Starts to listen to the event. Neither the format nor the request is kept, but the probe is
// borrowed. Fails if a field that the request names is missing, or is no number.
int track_mapper_add(struct track_mapper *mapper, const struct event_format *format,
		     const struct track_mapping_request *request, struct failure *err);
