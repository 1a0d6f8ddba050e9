// Goes from functions and source lines to addresses, and back, by a binary's DWARF.
#pragma once

#include "base/string_list.h"
#include "base/text.h"
#include "symbols/debug_info.h"

// A place in the code. It borrows from the symbol table and the debug_info that it was found in.
struct site {
	uint64_t address;
	// Set if the site is that function's entry, or an offset from it.
	const struct symbol *symbol;
	const char *function; // otherwise, the innermost function at the site
	const char *file;
	unsigned line;
	bool is_inlined_entry;
	bool is_after_stack_check; // in a Go function, which has changed no register yet
};

// A zeroed struct is empty. The owner frees `items`.
struct sites {
	struct site *items;
	size_t count;
};

static inline bool site_is_function_entry(const struct site *site)
{
	return site->symbol &&
	       (site->address == site->symbol->address || site->is_after_stack_check);
}

// What to look for. It needs a function or a file; the texts that are not wanted are NULL.
struct source_query {
	const char *function; // a name or a glob
	const char *file;     // a path, or its last components
	const char *pattern;  // a glob for the text of a line, without its blanks
	uint64_t line;	      // counts from the function's first line, if there is a function
};

// Appends the entry of each inlined copy of the query's function.
void debug_sites_add_inlined(struct debug_info *debug, const struct source_query *query,
			     struct sites *sites);
// Appends a site for each copy of the query's line, or of each line that matches its pattern. A
// line without code gives way to the next one that has some, with a notice. Fails if there is no
// site.
int debug_sites_add_lines(struct debug_info *debug, const struct source_query *query,
			  struct sites *sites, struct strings *notices, struct failure *err);
// The source file of the function at that address, or NULL.
const char *debug_sites_file_at(struct debug_info *debug, uint64_t address);
// The first address at which the function's parameters are where the DWARF says. That is the end of
// the prologue in unoptimised code, and otherwise the entry itself.
uint64_t debug_sites_after_prologue(struct debug_info *debug, const struct symbol *function);

// True if `wanted` is the path, or its last components. `path` may be NULL.
static inline bool source_matches(const char *wanted, const char *path)
{
	if (!path || strlen(path) < strlen(wanted))
		return false;
	const char *tail = path + strlen(path) - strlen(wanted);
	return text_equal(tail, wanted) && (tail == path || tail[-1] == '/');
}
