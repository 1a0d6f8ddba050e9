// Shows library loads on the timeline: an instant for each object that is mapped or unmapped,
// inside a slice for the dlopen, dlmopen or dlclose that caused it.
//
// Three sources meet here, in the order of time. Loads come from perf's records of mappings,
// unloads from the munmap system call, and the slices from the probes of probe/loader.h.
#pragma once

#include <uv.h>

#include "account/checkpoint.h"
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
	// The threads to follow, with their children. If there are none, all threads are followed.
	const uint32_t *tids;
	size_t tid_count;
};

// Everything that the options point to is borrowed, and must outlive the result.
struct libraries *libraries_create(const struct libraries_options *options);
void libraries_destroy(struct libraries *libraries); // accepts NULL

// Listens to the event of one probe from loader_add_probes. The probe is borrowed.
void libraries_listen_to_probe(struct libraries *libraries, const Pb__Probe *probe,
			       const struct event_format *format);
// Listens to this event, whose format the caller has loaded.
#define LIBRARIES_UNMAP_EVENT "syscalls/sys_enter_munmap"
void libraries_listen_to_unmaps(struct libraries *libraries, const struct event_format *format);

// Starts to follow mappings, and writes an instant for each object that is loaded already. Those
// are written even if it fails.
int libraries_start(struct libraries *libraries, struct failure *err);
// Moves perf's records into the timeline. Call it before each timeline_run.
void libraries_drain(struct libraries *libraries);
// Ends the slices of calls that have not returned. Call it after the last timeline_run.
void libraries_finish(struct libraries *libraries);
// How many records perf has dropped.
struct loss_count libraries_lost(const struct libraries *libraries);
