// Makes a session's TraceConfig from what the user gave, and from defaults for the rest. `record`,
// `check` and the standing sessions all build their configs here.
#pragma once

#include <sys/types.h>

#include "base/failure.h"
#include "base/span.h"
#include "base/string_list.h"
#include "config/options.h"
#include "ftrace/control/tracefs.h"
#include "standing.pb-c.h"

// A zeroed struct gives a system trace. All pointers are borrowed.
struct config_builder {
	// The encoded TraceConfig to start from. The default data sources are added if it has no
	// data source, and a default buffer if it has no buffer.
	struct span base;
	// Tells which of the default events this kernel has. With NULL, all are asked for.
	const struct tracefs *fs;
	uint32_t buffer_kb; // of the default buffer; 0 to go by the size of the memory
	uint64_t memory_kb; // the default buffers go by this limit instead, unless it is 0
	// The trace is read long after its start. The default config then gives process names and
	// system information their own buffers, where events cannot overwrite them.
	bool is_ring;
	// The ring is the kernel's. It then gets most of the memory, and nothing is polled.
	bool is_in_kernel;
	bool is_persistent; // `instance` is, so its size is fixed
	bool wants_logs;    // adds Android's log where there is one, and otherwise the journal
	bool needs_markers; // adds ftrace/print, beside `events` or the default ones
	bool has_foreign_producer; // which records in the top level, whatever our options say

	// These go into the first ftrace source. All but `instance` add a source if there is none.
	struct strings events;
	const Pb__Options *options; // merged into its legacy_config; may be NULL
	const char *instance;	    // the name of an ftrace instance that exists, or NULL
	bool preserve;		    // sets preserve_ftrace_buffer

	// These go into every ftrace source, unless they are 0.
	uint32_t kernel_buffer_kb;
	uint32_t default_kernel_buffer_kb; // only where the source sets no size
	pid_t only_pid;			   // record only this process and its children

	const Pb__StandingSession__Stacks *stacks; // adds data sources; may be NULL
};

// Appends the encoded config to `out`. It leaves out the fields that the recorder acts on in place
// of the service: those on files, on compression and on a deferred start. Each ftrace source asks
// for an ftrace instance of its own.
//
// Fails if the legacy_config of an ftrace source is invalid, or the stacks are.
int config_builder_build(const struct config_builder *builder, struct buffer *out,
			 struct failure *err);

// Appends an entry of data_sources to a TraceConfig. `settings`, unless empty, become the field
// `settings_field` of its DataSourceConfig.
void config_builder_add_source(struct buffer *config, const char *name, uint32_t target_buffer,
			       uint32_t settings_field, struct span settings);
