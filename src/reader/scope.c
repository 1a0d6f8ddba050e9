#include "reader/scope.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	MAX_FILTERS = 4096,
	MAX_TIDS = 1 << 20,
};

void scope_deinit(struct scope *scope)
{
	map_deinit(&scope->tids);
	strings_deinit(&scope->filters);
}

// Returns true if the entry of ftrace_events asks for sched_switch.
static bool add_entry(struct scope *scope, struct span entry)
{
	AUTO_FREE char *text = span_to_text(entry);
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(text, &filter);
	if (filter && scope->filters.count < MAX_FILTERS && !strings_contain(&scope->filters, text))
		strings_add(&scope->filters, text);
	return selection_matches(pattern, "sched", "sched_switch");
}

static bool has_text(struct span message, uint32_t number, const char *text)
{
	return span_equal(wire_get_bytes(message, number), (struct span){ text, strlen(text) });
}

// True if a rule of print_filter may drop a marker that begins or ends a slice. The usual rule
// drops only counters.
static bool may_drop_slices(struct span rule)
{
	struct span atrace = wire_get_bytes(rule, FTRACE_CONFIG_PRINT_FILTER_RULE_ATRACE_MSG);
	AUTO_FREE char *start =
		atrace.data ? wire_get_string(atrace,
					      FTRACE_CONFIG_PRINT_FILTER_RULE_ATRACE_MESSAGE_TYPE)
			    : wire_get_string(rule, FTRACE_CONFIG_PRINT_FILTER_RULE_PREFIX);
	return !wire_get_uint(rule, FTRACE_CONFIG_PRINT_FILTER_RULE_ALLOW) &&
	       (!*start || strchr("BESF", *start));
}

// The field may be packed or not.
static void add_tids(struct scope *scope, struct span ftrace)
{
	FOR_EACH_NUMBERED(field, ftrace, FTRACE_CONFIG_TIDS_TO_TRACE) {
		uint64_t tid = field->value;
		bool is_single = field->type == WIRE_VARINT;
		for (; is_single || wire_take_varint(&field->bytes, &tid); is_single = false)
			if (scope->tids.count < MAX_TIDS)
				map_set(&scope->tids, tid, true);
	}
}

static void add_ftrace_config(struct scope *scope, struct span ftrace)
{
	bool has_switches = false;
	FOR_EACH_FIELD(field, ftrace) {
		if (field->number == FTRACE_CONFIG_FTRACE_EVENTS)
			has_switches |= add_entry(scope, field->bytes);
		else if (field->number == FTRACE_CONFIG_ATRACE_CATEGORIES)
			has_switches = true;
		else if (field->number == FTRACE_CONFIG_TRACING_CPUMASK)
			scope->has_cpu_mask |= field->bytes.size > 0;
		else if (field->number == FTRACE_CONFIG_TRACEFS_OPTIONS &&
			 has_text(field->bytes, FTRACE_CONFIG_TRACEFS_OPTION_NAME, "event-fork"))
			scope->follows_forks =
				wire_get_uint(field->bytes, FTRACE_CONFIG_TRACEFS_OPTION_STATE) ==
				FTRACE_CONFIG_TRACEFS_OPTION_STATE_ENABLED;
	}
	if (has_switches)
		add_tids(scope, ftrace);
	FOR_EACH_NUMBERED(rule, wire_get_bytes(ftrace, FTRACE_CONFIG_PRINT_FILTER),
			  FTRACE_CONFIG_PRINT_FILTER_RULES)
		scope->drops_slice_markers |= may_drop_slices(rule->bytes);
}

void scope_add_config(struct scope *scope, struct span config)
{
	FOR_EACH_NUMBERED(entry, config, TRACE_CONFIG_DATA_SOURCES) {
		struct span source = wire_get_bytes(entry->bytes, TRACE_CONFIG_DATA_SOURCE_CONFIG);
		scope->asks_for_kernel_events |=
			has_text(source, DATA_SOURCE_CONFIG_NAME, "linux.ftrace");
		add_ftrace_config(scope, wire_get_bytes(source, DATA_SOURCE_CONFIG_FTRACE_CONFIG));
	}
}

char *scope_filter_of(const struct scope *scope, const char *group, const char *name)
{
	AUTO(strings_deinit) struct strings found = { 0 };
	FOR_EACH(entry, scope->filters.items, scope->filters.count) {
		const char *filter;
		AUTO_FREE char *pattern = selection_split_filter(*entry, &filter);
		if (selection_matches(pattern, group, name))
			strings_add(&found, filter);
	}
	return found.count ? strings_join(&found, " || ") : NULL;
}
