// traceferry list
#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "ftrace/control/selection.h"
#include "producer/source_types.h"

static void print_fields(const struct tracefs *fs, const struct page_layout *layout,
			 const char *event)
{
	const char *name = strchr(event, '/') + 1;
	AUTO_FREE char *group = xstrndup(event, (size_t)(name - 1 - event));
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure err;
	if (tracefs_load_format(fs, layout, group, name, &format, &err) < 0)
		log_warning("%s", err.message);
	FOR_EACH(field, format.fields, format.field_count) {
		if (field->is_common)
			continue;
		bool is_array = field->dimensions || field->location != LOCATION_INLINE;
		cli_print("  %-24s %s%s", field->name, field->type, is_array ? "[]" : "");
	}
}

// A plain word that names no event is tried as the name of a group, and then as a part of an
// event's name. False if nothing matches.
static bool add_matches(const struct tracefs *fs, const char *pattern, struct strings *events)
{
	if (selection_add_pattern(fs, pattern, events))
		return true;
	if (strpbrk(pattern, "/:"))
		return false;
	AUTO_FREE char *as_group = xasprintf("%s/*", pattern);
	AUTO_FREE char *as_part = xasprintf("*%s*", pattern);
	return selection_add_pattern(fs, as_group, events) ||
	       selection_add_pattern(fs, as_part, events);
}

static int list_events(const char *tracefs_path, char **patterns, bool with_fields)
{
	AUTO(tracefs_close) struct tracefs fs;
	struct page_layout layout;
	struct failure err;
	if (cli_open_tracefs(&fs, tracefs_path, false, &err) < 0 ||
	    (with_fields && tracefs_page_layout(&fs, &layout, &err) < 0))
		return cli_fail(&err);

	AUTO(strings_deinit) struct strings events = { 0 };
	AUTO(strings_deinit) struct strings findings = { 0 };
	for (; *patterns; patterns++) {
		if (add_matches(&fs, *patterns, &events))
			continue;
		AUTO_FREE char *why = selection_explain_missing(&fs, *patterns);
		strings_addf(&findings, "no event matches \"%s\": %s", *patterns, why);
	}
	strings_sort(&events);
	FOR_EACH(event, events.items, events.count) {
		cli_print("%s", *event);
		if (with_fields)
			print_fields(&fs, &layout, *event);
	}
	FOR_EACH(finding, findings.items, findings.count)
		log_error("%s", *finding);
	return findings.count ? STATUS_FAILED : STATUS_DONE;
}

static bool matches_any(char **patterns, const char *name)
{
	for (; *patterns; patterns++)
		if (fnmatch(*patterns, name, 0) == 0 || strstr(name, *patterns))
			return true;
	return false;
}

static int list_sources(char **patterns)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	struct failure err;
	producer_list_sources(&names);
	int result = ask_registered_sources(&names, &err);
	if (result < 0 && result != -ENOENT)
		log_warning("other producers are not listed: %s", err.message);
	FOR_EACH(name, names.items, names.count)
		if (matches_any(patterns, *name))
			cli_print("%s", *name);
	return STATUS_DONE;
}

static int run(int argc, char **argv)
{
	enum {
		FIELDS = OPTION_FIRST_OWN,
		SOURCES,
		TRACEFS
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		{ "fields", no_argument, NULL, FIELDS },
		{ "sources", no_argument, NULL, SOURCES },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ 0 },
	};
	bool with_fields = false, of_sources = false;
	const char *tracefs_path = NULL;
	for (int option; (option = cli_next_option(&list_command, argc, argv, "", table)) >= 0;) {
		if (option == FIELDS)
			with_fields = true;
		else if (option == SOURCES)
			of_sources = true;
		else if (option == TRACEFS)
			tracefs_path = optarg;
	}
	char *everything[] = { "*", NULL };
	char **patterns = optind < argc ? argv + optind : everything;
	if (of_sources)
		return list_sources(patterns);
	return list_events(tracefs_path, patterns, with_fields);
}

const struct command list_command = {
	.name = "list",
	.summary = "List this kernel's events, or the data sources",
	.help = "Usage: traceferry list [PATTERN]... [OPTION]...\n"
		"List the kernel's events as GROUP/NAME. A pattern is written as for `record -e`;\n"
		"a word that names no event is taken as a group, or else as a part of a name.\n"
		"\n"
		"  --fields       also each event's fields, which a filter can test\n"
		"  --sources      list data sources instead: ours, and the running service's\n"
		"  --tracefs DIR  where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry list irq\n"
		"  traceferry list --fields sched_switch\n"
		"  traceferry list --sources\n",
	.run = run,
};
