// The kernel's perf records of executable mappings, forks, execs and exits, fed into a timeline.
// They do not depend on the C library, and miss no mapping however short its life.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "timeline/timeline.h"

struct perf_feed;

// For those threads and their children, or with none for all. The handler gets records that start
// with a perf_event_header.
int perf_feed_create(struct perf_feed **out, uv_loop_t *loop, struct timeline *timeline,
		     const uint32_t *tids, size_t tid_count, timeline_handler *handle,
		     void *context, struct failure *err);
void perf_feed_destroy(struct perf_feed *feed); // accepts NULL
void perf_feed_drain(struct perf_feed *feed);
