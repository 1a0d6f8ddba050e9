// What DWARF tells of a binary: inlined functions, lines and variables. libdw is loaded on first
// use.
#pragma once

#include "base/string_list.h"
#include "options.pb-c.h"
#include "probe/definition.h"
#include "symbols/symbol_table.h"

struct debug_info;
struct target;

// Both files are borrowed; the second, which has the DWARF if the first does not, may be NULL.
int debug_info_open(struct debug_info **out, const struct elf_file *elf,
		    const struct elf_file *debug_elf, struct failure *err);
void debug_info_close(struct debug_info *debug); // accepts NULL
void debug_info_add_symbols(struct debug_info *debug, struct symbols *symbols);

// A place in the code. Its texts live as long as the target.
struct site {
	uint64_t address;
	const struct symbol *symbol; // if it is that function's entry, or counts from there
	const char *function;	     // the innermost one, if it is not that
	const char *file;
	unsigned line;
	bool is_inlined_entry;
};

struct sites {
	struct site *items;
	size_t count;
};

// Adds the entries of the inlined copies of the definition's function.
void debug_info_add_inlined(struct debug_info *debug, const struct definition *definition,
			    struct sites *sites);
// Adds one site for each copy of the definition's line, or of the first after it that has code, or
// of each line that its pattern matches.
int debug_info_add_lines(struct debug_info *debug, const struct definition *definition,
			 struct sites *sites, struct strings *notices, struct failure *err);
// The file of the function at that address, or NULL.
const char *debug_info_file_at(struct debug_info *debug, uint64_t address);
// In unoptimised code, where the parameters have been stored. Otherwise the entry itself.
uint64_t debug_info_after_prologue(struct debug_info *debug, const struct symbol *function);

// Adds to the probe what a variable, $params, $vars or $retval stands for at the site. What is left
// out of a list goes into the notices.
int debug_info_add_argument(struct target *target, const struct site *site,
			    const struct argument_definition *argument, Pb__Probe *probe,
			    struct strings *notices, struct failure *err);
// Adds "NAME\tTYPE" for each variable that can be read at the site.
void debug_info_list_variables(struct target *target, const struct site *site, struct strings *out);

// True if `wanted` is the path, or its last parts.
static inline bool source_matches(const char *wanted, const char *path)
{
	size_t size = strlen(wanted), path_size = path ? strlen(path) : 0;
	return path && path_size >= size && strcmp(path + path_size - size, wanted) == 0 &&
	       (path_size == size || path[path_size - size - 1] == '/');
}
