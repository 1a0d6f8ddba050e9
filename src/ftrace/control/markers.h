// Finds what keeps programs' markers from an instance that is to record them.
//
// Programs write to the top level's trace_marker. From Linux 6.16 the kernel copies each marker to
// the instances that have options/copy_trace_marker. It begins with the one that set the option
// last, and gives up at the first that is stopped.
#pragma once

#include <stdbool.h>
#include <sys/inotify.h>

#include "ftrace/control/tracefs.h"

#define MARKERS_COPY_OPTION "options/copy_trace_marker"

struct other_instance;

struct markers {
	const struct tracefs *fs;     // the instance that records the markers
	const struct tracefs *origin; // the one that they are written to; may be the same
	int inotify_fd;
	int option_watch, instances_watch;
	struct other_instance *others;
	size_t other_count;
};

// Adds watches to the inotify descriptor. With `are_copied`, call this just before that option is
// set. All three arguments are borrowed.
void markers_init(struct markers *markers, const struct tracefs *fs, bool are_copied,
		  int inotify_fd);
void markers_deinit(struct markers *markers); // accepts a zeroed struct

// Call this for every event of that descriptor. True if markers may have been hidden for a while.
bool markers_notice(struct markers *markers, const struct inotify_event *event);
// The setting that hides markers now, for the caller to free. NULL if there is none. Call this
// after each round of events.
char *markers_obstacle(struct markers *markers);
