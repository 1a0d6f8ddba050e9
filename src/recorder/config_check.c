#include "recorder/config_check.h"

#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/syscalls.h"
#include "base/text.h"
#include "config/options.h"
#include "ftrace/control/dynamic_events.h"
#include "ftrace/control/selection.h"
#include "probe/resolve.h"
#include "recorder/config_builder.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"

// A suggestion lists all of the kernel's events, which is slow, so only the first findings get one.
enum {
	MAX_SUGGESTIONS = 50
};

bool config_check_event(const struct tracefs *fs, const char *entry, struct strings *findings)
{
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(entry, &filter);
	const char *synthetic = text_after(pattern, SYNTHETIC_GROUP "/");
	// The producer defines the synthetic events that it knows, so they need not exist yet.
	if (synthetic && synthetic_is_known(synthetic))
		return true;
	AUTO(strings_deinit) struct strings matches = { 0 };
	if (selection_add_pattern(fs, pattern, &matches))
		return true;

	AUTO_FREE char *nearest = NULL;
	if (findings->count < MAX_SUGGESTIONS)
		nearest = selection_nearest(fs, pattern);
	if (strpbrk(pattern, TEXT_SPACE))
		strings_addf(findings,
			     "\"%s\" is no event; a filter is written as 'EVENT if FILTER'",
			     pattern);
	else if (nearest)
		strings_addf(findings, "this kernel has no event \"%s\"; the nearest is \"%s\"",
			     pattern, nearest);
	else
		strings_addf(findings, "this kernel has no event \"%s\"", pattern);
	return false;
}

static void check_ftrace_config(struct span source, const struct tracefs *fs,
				struct strings *findings)
{
	FOR_EACH_FIELD(field, wire_get_bytes(source, DATA_SOURCE_CONFIG_FTRACE_CONFIG)) {
		AUTO_FREE char *text = span_to_text(field->bytes);
		if (field->number == FTRACE_CONFIG_FTRACE_EVENTS)
			config_check_event(fs, text, findings);
		else if (field->number == FTRACE_CONFIG_SYSCALL_EVENTS && syscall_number(text) < 0)
			strings_addf(findings, "this architecture has no system call \"%s\"", text);
	}
}

static void check_options(struct span source, const struct tracefs *fs, struct strings *findings)
{
	AUTO_MESSAGE Pb__Options *options = NULL;
	struct failure err;
	if (options_parse_source(source, &options, &err) < 0) {
		strings_add(findings, err.message);
		return;
	}
	FOR_EACH(pattern, options->self_describe, options->n_self_describe)
		config_check_event(fs, *pattern, findings);
	FOR_EACH(trigger, options->trigger, options->n_trigger)
		config_check_event(fs, (*trigger)->event, findings);
	FOR_EACH(slice, options->slice, options->n_slice) {
		config_check_event(fs, or_empty((*slice)->begin), findings);
		config_check_event(fs, or_empty((*slice)->end), findings);
	}

	// The probes are resolved only for the errors that resolving finds.
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	resolver_add_configured(&resolver, options, probes, findings);
}

void config_check_events(const struct trace_config *config, const struct tracefs *fs,
			 struct strings *findings)
{
	FOR_EACH(source, config->sources, config->source_count) {
		if (text_equal(source->name, FTRACE_SOURCE)) {
			check_ftrace_config(source->config, fs, findings);
			check_options(source->config, fs, findings);
		}
	}
}

bool config_defines_probes(const struct trace_config *config)
{
	FOR_EACH(source, config->sources, config->source_count) {
		AUTO_MESSAGE Pb__Options *options = NULL;
		struct failure ignored;
		if (options_parse_source(source->config, &options, &ignored) < 0)
			continue;
		if (options->n_probe || options->n_saved_probes || options->n_resolved_probe)
			return true;
	}
	return false;
}

size_t config_check_sources(const struct trace_config *config, const struct strings *registered,
			    struct strings *findings)
{
	size_t found = 0;
	AUTO_FREE char *all = strings_join(registered, ", ");
	FOR_EACH(source, config->sources, config->source_count) {
		if (strings_contain(registered, source->name)) {
			found++;
			continue;
		}
		struct nearest nearest = { .wanted = source->name };
		FOR_EACH(name, registered->items, registered->count)
			nearest_consider(&nearest, *name);
		if (nearest.best)
			strings_addf(findings,
				     "no producer here offers \"%s\"; the nearest is \"%s\", of: "
				     "%.1000s",
				     source->name, nearest.best, all);
		else
			strings_addf(findings, "no producer here offers \"%s\", or anything else",
				     source->name);
	}
	return found;
}
