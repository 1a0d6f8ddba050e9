#include "cli/probe_listings.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/table.h"
#include "ftrace/control/selection.h"
#include "probe/read_back.h"
#include "probe/resolve.h"
#include "probe/sdt.h"
#include "symbols/symbol_names.h"

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define CELLS(...) ((const char *const[]){ __VA_ARGS__ })

struct listing {
	struct table table;
	const char *pattern;
};

static void on_existing(void *context, const struct existing_probe *probe)
{
	struct listing *listing = context;
	if (selection_matches_event(listing->pattern, probe->event))
		table_print_row(&listing->table, CELLS(probe->definition, probe->binary,
						       probe->module, probe->event, probe->line));
}

int probe_list_existing(const struct tracefs *top, const char *pattern, bool as_json)
{
	struct listing listing = {
		.table = { .keys = KEYS("definition", "binary", "module", "event", "line"),
			   .as_json = as_json,
			   .shown_count = 3 },
		.pattern = pattern,
	};
	read_back_probes(top, on_existing, &listing);
	table_finish(&listing.table);
	return STATUS_DONE;
}

// By name and then by address. A symbol can be in two tables, and then the copy that has a version
// comes first, since only the first is listed.
static int compare_symbols(const void *a, const void *b)
{
	const struct symbol *left = a, *right = b;
	int order = strcmp(left->name, right->name);
	if (order)
		return order;
	if (left->address != right->address)
		return left->address < right->address ? -1 : 1;
	return (left->version == NULL) - (right->version == NULL);
}

int probe_list_functions(struct target_name name, const char *pattern, bool as_json)
{
	AUTO(target_close) struct target target;
	struct failure err;
	if (target_open(&target, name, (struct target_needs){ 0 }, &err) < 0)
		return cli_fail(&err);
	struct table table = { .keys = KEYS("name", "version", "module", "kind", "symbol"),
			       .as_json = as_json,
			       .shown_count = 4 };
	struct symbols *symbols = &target.symbols;
	if (symbols->count)
		qsort(symbols->items, symbols->count, sizeof(struct symbol), compare_symbols);
	FOR_EACH(symbol, symbols->items, symbols->count) {
		bool is_repeat = symbol > symbols->items && symbol[-1].address == symbol->address &&
				 text_equal(symbol[-1].name, symbol->name);
		if (is_repeat || !symbol_matches(symbol, pattern))
			continue;
		AUTO_FREE char *title = symbol_title(symbol->name);
		table_print_row(&table, CELLS(title, symbol->version, symbol->module,
					      symbol->type == STT_GNU_IFUNC ? "ifunc" : NULL,
					      symbol->name));
	}
	table_finish(&table);
	return STATUS_DONE;
}

static int on_marker(void *context, const struct marker *marker)
{
	struct listing *listing = context;
	AUTO_FREE char *name = xasprintf("%s:%s", marker->provider, marker->name);
	AUTO_FREE char *address = xasprintf("0x%" PRIx64, marker->address);
	AUTO_FREE char *semaphore =
		marker->semaphore ? xasprintf("0x%" PRIx64, marker->semaphore) : NULL;
	if (fnmatch(listing->pattern, name, 0) == 0)
		table_print_row(&listing->table,
				CELLS(name, address, marker->arguments, semaphore));
	return 0;
}

int probe_list_markers(struct target_name name, const char *pattern, bool as_json)
{
	AUTO(target_close) struct target target;
	struct failure err;
	if (target_open(&target, name, (struct target_needs){ 0 }, &err) < 0)
		return cli_fail(&err);
	struct listing listing = {
		.table = { .keys = KEYS("name", "address", "arguments", "semaphore"),
			   .as_json = as_json,
			   .shown_count = 3 },
		.pattern = pattern,
	};
	markers_visit(&target.elf, on_marker, &listing);
	table_finish(&listing.table);
	return STATUS_DONE;
}

int probe_list_variables(struct target_name name, const char *location, bool as_json)
{
	AUTO(resolver_deinit) struct resolver resolver = { 0 };
	AUTO(strings_deinit) struct strings rows = { 0 };
	struct failure err;
	int result = resolver_list_variables(&resolver, name, location, &rows, &err);
	if (result < 0)
		return result == -ENOENT ? cli_fail(&err) : cli_refuse(&err);
	struct table table = { .keys = KEYS("site", "name", "type"), .as_json = as_json };
	FOR_EACH(row, rows.items, rows.count) {
		char *type = *row, *site = strsep(&type, "\t"), *variable = strsep(&type, "\t");
		table_print_row(&table, CELLS(site, variable, type));
	}
	table_finish(&table);
	return STATUS_DONE;
}
