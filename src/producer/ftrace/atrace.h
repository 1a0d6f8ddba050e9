// Runs Android's atrace program, which makes apps and system services write markers. The program
// has one state for the whole device, so it is given the union of what the sessions ask for.
#pragma once

#include "base/buffer.h"
#include "base/string_list.h"
#include "base/worker.h"
#include "data_source.pb-c.h"

// A zeroed struct with its lock set up means that atrace is off. Joining and leaving wait.
struct atrace {
	struct job_lock lock;
	const Pb__FtraceConfig **configs; // of the sessions that use atrace
	size_t config_count;
	// The latest `atrace --async_start` and `atrace --prefer_sdk`, each NULL unless it is in
	// effect.
	char *start_command, *prefer_sdk_command;
	uint64_t sdk_version; // Android's API level; 0 until it is needed, UINT64_MAX if unknown
};

// Adds a session's categories and apps. Does nothing if there are none, or if the program is not
// installed. The config is borrowed until atrace_leave. `is_alone` means that no other session uses
// the instance. Whatever goes wrong is appended to `errors`.
void atrace_join(struct atrace *atrace, const Pb__FtraceConfig *config, bool is_alone,
		 struct buffer *errors);
// Also accepts a config that has not joined.
void atrace_leave(struct atrace *atrace, const Pb__FtraceConfig *config);

// Appends the device's categories as fields of an FtraceDescriptor. Perfetto's UI lists them on its
// recording page.
void atrace_describe(struct buffer *out);
// False if the program is not installed. With `checks_list`, also if it does not list the category.
bool atrace_may_know(const char *category, bool checks_list);
