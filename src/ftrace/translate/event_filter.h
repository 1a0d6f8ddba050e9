// Filters on an event's contents that a session applies for itself, since sessions share the
// kernel's buffer.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/map.h"
#include "data_source.pb-c.h"
#include "ftrace/translate/plan.h"

// The first member of each kind of filter below.
struct event_filter {
	bool (*accepts)(const struct event_filter *filter, struct page_record record,
			uint64_t time);
};

// Filters ftrace/print by its text. The first rule that matches decides, and an event that no rule
// matches is kept.
struct print_filter {
	struct event_filter event_filter;
	const Pb__FtraceConfig__PrintFilter *config; // borrowed
	size_t text_offset;
};

// Fails if the format has no inline `buf` field.
int print_filter_init(struct print_filter *filter, const struct event_format *format,
		      const Pb__FtraceConfig__PrintFilter *config, struct failure *err);

// Accepts the raw_syscalls events of the system calls that are keys of `numbers`.
struct syscall_filter {
	struct event_filter event_filter;
	const struct map *numbers; // borrowed
	struct number_step id;
	bool big_endian;
};

// Fails if the format has no integer `id` field.
int syscall_filter_init(struct syscall_filter *filter, const struct event_format *format,
			const struct page_layout *layout, const struct map *numbers,
			struct failure *err);
