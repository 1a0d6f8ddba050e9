// Converts a capture: a folder that mirrors tracefs, with the pages that were read from it.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/string_list.h"
#include "ftrace/translator.h"
#include "wire/sink.h"

struct capture_options {
	struct strings self_describe; // patterns
	bool compact_sched;
	bool old_generic;
};

struct capture_result {
	struct translator_counts counts;
	size_t cpu_count;
	bool damaged; // part of the capture was unusable; the log says which
};

// Fails only if nothing can be converted.
int capture_convert(const char *folder, const struct capture_options *options,
		    struct packet_sink *sink, struct capture_result *result, struct failure *err);
