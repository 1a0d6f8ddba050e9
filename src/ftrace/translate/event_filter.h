// Filters on an event's contents that a session applies for itself, since sessions share the
// kernel's buffer.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/map.h"
#include "ftrace/translate/plan.h"

struct event_filter {
	bool (*admits)(const struct event_filter *event_filter, struct page_record record);
};

struct print_rule {
	const char *atrace_type; // if set, the rule is about the NAME in "TYPE|PID|NAME"
	const char *prefix;
	bool allow;
};

// The first rule that matches the text decides. Without one, the event is kept.
struct print_filter {
	struct event_filter event_filter;
	const struct print_rule *rules; // borrowed
	size_t rule_count;
	size_t text_offset;
};

int print_filter_init(struct print_filter *event_filter, const struct event_format *format,
		      const struct print_rule *rules, size_t rule_count, struct failure *err);

// Admits the raw_syscalls events of some system calls.
struct syscall_filter {
	struct event_filter event_filter;
	const struct map *numbers; // borrowed
	struct number_step id;
	bool big_endian;
};

int syscall_filter_init(struct syscall_filter *event_filter, const struct event_format *format,
			const struct page_layout *layout, const struct map *numbers,
			struct failure *err);
