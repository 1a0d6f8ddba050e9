// Reads a config from a file, or from standard input if the path is "-". These rules say what a
// file is, and the first that applies holds:
//
// 1. If its first field is one of ServiceConfig, it is text that describes standing sessions.
//    ServiceConfig and TraceConfig have no field name in common.
// 2. If it parses as a TraceConfig in text format, it is one.
// 3. If it is a well-formed TraceConfig in binary form, it is one.
// 4. Anything else is a TraceConfig in text format with a mistake, which is reported.
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/failure.h"

struct config_file {
	const char *name; // for messages
	struct buffer content;
};

// The path is borrowed. Whatever the outcome, config_file_deinit must follow.
int config_file_read(struct config_file *file, const char *path, struct failure *err);
void config_file_deinit(struct config_file *file);

// True if rule 1 applies.
bool config_file_is_standing(const struct config_file *file);
// These append the config's binary form to `out`. They refuse a config of the other type.
int config_file_to_trace_config(const struct config_file *file, struct buffer *out,
				struct failure *err);
int config_file_to_standing(const struct config_file *file, struct buffer *out,
			    struct failure *err);
