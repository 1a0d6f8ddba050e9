// A session's TraceConfig, decoded and checked against the rules that hold on any service.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/span.h"
#include "base/text.h"
#include "filter/trace_filter.h"
#include "trace_config.pb-c.h"
#include "wire/compression.h"

enum {
	TRACE_CONFIG_MAX_SIZE = 127 << 10, // a config has to fit in one IPC frame
	TRACE_CONFIG_MAX_BUFFERS = 128,
	TRACE_CONFIG_MAX_SOURCES = 1024,
};

#define FTRACE_SOURCE "linux.ftrace"

// Our own extension: a trigger_timeout_ms of this value waits for as long as the session lives.
#define TRIGGER_TIMEOUT_NEVER UINT32_MAX

// One entry of data_sources.
struct source_entry {
	const Pb__TraceConfig__DataSource *message;
	struct span config; // a DataSourceConfig
	char *name;
	size_t buffer; // the index of its target buffer, checked to be in range
};

struct trace_config {
	struct buffer bytes; // the binary form
	Pb__TraceConfig *message;
	struct source_entry *sources;
	size_t source_count;
	int trigger_mode;	     // TRACE_CONFIG_TRIGGER_CONFIG_*
	struct trace_filter *filter; // NULL for none
	uint64_t buffer_bytes;	     // the size of all buffers together
	size_t pattern_work;	     // for name_pattern_check
};

// Copies the bytes. Whatever the outcome, trace_config_deinit must follow.
int trace_config_init(struct trace_config *config, struct span bytes, struct failure *err);
void trace_config_deinit(struct trace_config *config); // accepts a zeroed struct

// The compression that a binary TraceConfig asks for. If it allows both codecs, that is zstd where
// the library can be loaded, and otherwise deflate.
struct compression trace_config_compression(struct span bytes);
// The config's builtin_data_sources, or the defaults if it has none. Never NULL.
const Pb__TraceConfig__BuiltinDataSource *trace_config_builtins(const struct trace_config *config);
bool trace_config_has_source(const struct trace_config *config, const char *name);
// True for the sources of process names and of system information.
bool trace_config_source_has_only_names(const char *source);
// False for a buffer that only such sources write to.
bool trace_config_buffer_has_events(const struct trace_config *config, size_t index);
// True if the entry's filter on machine names lets in the machine that the service runs on.
bool source_entry_wants_this_machine(const struct source_entry *source);
// True if the entry's filters on machine and producer names let that producer in.
bool source_entry_wants(const struct source_entry *source, const char *producer_name);

// The bytes that a service lets all its buffers take by default: half of system_memory_bytes.
uint64_t default_buffer_limit(void);
