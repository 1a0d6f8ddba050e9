// Library loads on the timeline: an instant for each object that is mapped or unmapped, inside a
// slice for the dlopen, dlmopen or dlclose that caused it.
#pragma once

#include <uv.h>

#include "base/string_list.h"
#include "options.pb-c.h"
#include "timeline/timeline.h"
#include "wire/track_writer.h"

struct libraries;

struct libraries_options {
	uv_loop_t *loop;
	struct timeline *timeline;
	struct tracks *tracks;
	struct page_layout layout;
	const uint32_t *tids; // to follow, with their children; none for all
	size_t tid_count;
};

// All is borrowed.
struct libraries *libraries_create(const struct libraries_options *options);
void libraries_destroy(struct libraries *libraries); // accepts NULL

// For the event of each probe from loader_add_probes. The probe is borrowed.
void libraries_hear_probe(struct libraries *libraries, const Pb__Probe *probe,
			  const struct event_format *format);
#define LIBRARIES_UNMAP_EVENT "syscalls/sys_enter_munmap"
void libraries_hear_unmaps(struct libraries *libraries, const struct event_format *format);

// Starts to follow mappings, and writes what is loaded already.
int libraries_start(struct libraries *libraries, struct failure *err);
void libraries_drain(struct libraries *libraries);	    // before the timeline runs
void libraries_finish(struct libraries *libraries);	    // after its last run
uint64_t libraries_lost(const struct libraries *libraries); // records
