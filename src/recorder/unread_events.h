// A session clears the ftrace buffer that it takes over. This module first saves what other
// programs have left unread there. It saves the kernel's own text, which fits every event and
// tracer.
#pragma once

#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"

struct unread_destination {
	// A file's path is this prefix and a number. If the prefix is NULL or the file cannot be
	// written, the file goes into the folder for temporary files.
	const char *prefix;
	unsigned max_files; // older files with the prefix are deleted; 0 for no limit
	// How many events were saved last, of all instances together. Pass the value back in when a
	// session is tried again, so that buffers with the same count are not saved twice.
	uint64_t saved_count;
	// Leaves the disk alone, and fails with -EAGAIN if there is anything to save.
	bool only_looks;
};

// Saves the buffer of each instance that the config will clear, and logs where each file is. After
// a failure, the session must not start.
int unread_events_save(const struct tracefs *top, const struct trace_config *config,
		       struct unread_destination *destination, struct failure *err);
