// Makes a session's TraceConfig from what the user gave, and sensible defaults for the rest.
#pragma once

#include <sys/types.h>

#include "base/failure.h"
#include "base/span.h"
#include "base/string_list.h"
#include "ftrace/control/tracefs.h"

#define FTRACE_SOURCE "linux.ftrace"

// A zeroed struct gives a system trace. All pointers are borrowed.
struct config_builder {
	// A TraceConfig. If it has no data sources it gets the usual ones, and likewise for
	// buffers.
	struct span base;
	// The kernel's events, so that the defaults leave out what it lacks. May be NULL.
	const struct tracefs *fs;
	uint32_t buffer_kb;
	bool is_ring; // the trace is read long after its start, so names need buffers of their own

	// These go into the first ftrace source, which is added if need be.
	struct strings events;
	const char *options;  // for legacy_config
	const char *instance; // one that exists
	bool preserve;

	// These go into every ftrace source.
	uint32_t kernel_buffer_kb;
	pid_t only_pid; // and its children
};

// Appends the config, without the fields that the recorder acts on itself: those on files and
// compression. Each ftrace source that can do without the top level gets an instance of its own.
// Those are named if `instances` is not NULL, which then gets the name of every source's instance.
int config_builder_build(const struct config_builder *builder, struct buffer *out,
			 struct strings *instances, struct failure *err);
