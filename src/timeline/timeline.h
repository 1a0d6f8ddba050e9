// Passes the records of chosen events to listeners in the order of time, across CPUs.
//
// A thread can enter a function on one CPU and leave it on another, whose pages are read first. So
// records wait in a queue for each CPU until every queue is known to be complete up to their time.
#pragma once

#include "base/span.h"
#include "ftrace/format/format.h"
#include "ftrace/format/page.h"

// Valid only during the handler's call.
struct timeline_event {
	uint64_t time; // on the boot clock
	uint32_t cpu;
	uint32_t tid;		   // 0 for a feed's record
	struct page_record record; // PAGE_SLACK readable bytes follow it
};

// A handler must not add pages or records.
typedef void timeline_handler(void *context, const struct timeline_event *event);

struct timeline;

struct timeline *timeline_create(const struct page_layout *layout);
void timeline_destroy(struct timeline *timeline); // accepts NULL

// The handler gets only records that are long enough for all of the format's fields. The listeners
// of one event are called in the order in which they were added. The format is not kept.
void timeline_listen(struct timeline *timeline, const struct event_format *format,
		     timeline_handler *handle, void *context);
// A feed is a source of records other than ftrace. Returns its id, for timeline_add_record.
uint32_t timeline_add_feed(struct timeline *timeline, timeline_handler *handle, void *context);

// Copies the page's records that have a listener. `to_boot` is added to their times. `is_behind`
// means that the CPU has more pages waiting in the kernel.
void timeline_add_page(struct timeline *timeline, uint32_t cpu, const uint8_t *page,
		       uint64_t to_boot, bool is_behind);
// Copies the record. The records of one CPU must come in the order of time.
void timeline_add_record(struct timeline *timeline, uint32_t feed, uint32_t cpu, uint64_t time,
			 struct span record);

// Drops the records from before that time, for when some CPUs have lost theirs.
void timeline_skip_until(struct timeline *timeline, uint64_t time);
// Passes on the records up to that time, but no further than the CPUs that are behind have been
// read. UINT64_MAX passes on everything.
void timeline_run(struct timeline *timeline, uint64_t until);
