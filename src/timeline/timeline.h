// Hands the records of chosen events to listeners in the order of time, across CPUs.
//
// A thread can enter a function on one CPU and leave it on another, whose pages are read first. So
// records wait in a queue for each CPU until every queue is known to be complete up to their time.
#pragma once

#include "base/span.h"
#include "ftrace/format/format.h"
#include "ftrace/format/page.h"

struct timeline_event {
	uint64_t time; // on the boot clock
	uint32_t cpu, tid;
	struct page_record record; // PAGE_SLACK readable bytes follow it
};

typedef void timeline_handler(void *context, const struct timeline_event *timeline_event);

struct timeline;

struct timeline *timeline_create(const struct page_layout *layout);
void timeline_destroy(struct timeline *timeline); // accepts NULL

// The handler gets only records that hold all of the format's fields.
void timeline_listen(struct timeline *timeline, const struct event_format *format,
		     timeline_handler *handle, void *context);
// For records from elsewhere than ftrace. Returns what timeline_add_record takes.
uint32_t timeline_add_feed(struct timeline *timeline, timeline_handler *handle, void *context);

// `to_boot` is added to the page's times. `is_behind` means that the CPU has more pages waiting.
void timeline_add_page(struct timeline *timeline, uint32_t cpu, const uint8_t *page,
		       uint64_t to_boot, bool is_behind);
// Those of one feed and CPU must come in the order of time.
void timeline_add_record(struct timeline *timeline, uint32_t feed, uint32_t cpu, uint64_t time,
			 struct span record);

// Hands on all up to that time, or as far as the CPUs that are behind have been read.
void timeline_run(struct timeline *timeline, uint64_t until);
