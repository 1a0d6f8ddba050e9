// Android's atrace program, which has apps and system services write markers. It has one state for
// the whole device, so it is given the union of what the sessions ask for.
#pragma once

#include "base/buffer.h"
#include "base/string_list.h"
#include "data_source.pb-c.h"

// A zeroed struct is off.
struct atrace {
	const Pb__FtraceConfig **users;
	size_t user_count;
	char *running, *preferring_sdk; // the commands in force; NULL if none is
	uint64_t sdk_version;
};

// Does nothing without the program, or if the config asks for no categories and no apps. The config
// is borrowed until atrace_leave. What went wrong is appended to `errors`.
void atrace_join(struct atrace *atrace, const Pb__FtraceConfig *config, bool is_alone,
		 struct buffer *errors);
void atrace_leave(struct atrace *atrace, const Pb__FtraceConfig *config); // accepts any config

// Appends the fields of an FtraceDescriptor, from which a recording page offers the categories.
void atrace_describe(struct buffer *out);
