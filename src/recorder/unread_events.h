// A session clears the ftrace buffer that it takes over. This first saves what other programs have
// left unread there, as the kernel's own text, which fits every event and tracer.
#pragma once

#include "config/trace_config.h"
#include "ftrace/control/tracefs.h"

struct unread_destination {
	// A file's name is this and a number. If it is NULL or cannot be written, the file goes
	// into the folder for temporary files.
	const char *prefix;
	unsigned max_files;   // older ones are deleted; 0 for no limit
	uint64_t saved_count; // of events, so that a session that is tried again makes no second
			      // copy
};

// Logs where each file is. After a failure, the session must not start.
int unread_events_save(const struct tracefs *top, const struct trace_config *config,
		       struct unread_destination *place, struct failure *err);
