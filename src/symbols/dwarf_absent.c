// Stands in for debug_info.c, debug_sites.c and source_lines.c in a build without libdw. Since
// debug_info_open fails, no other function but debug_info_close is ever called.
#include "symbols/debug_info.h"
#include "symbols/debug_sites.h"
#include "symbols/source_lines.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

int debug_info_open(struct debug_info **out, const struct elf_file *elf,
		    const struct elf_file *debug_elf, struct failure *err)
{
	return refuse(err, "this traceferry was built without DWARF; resolve the probe elsewhere "
			   "with `traceferry probe --save`");
}

void debug_info_close(struct debug_info *debug)
{
}

void debug_info_explain_gaps(struct debug_info *debug, struct failure *err)
{
}

void debug_info_add_symbols(struct debug_info *debug, struct symbols *symbols)
{
}

void debug_sites_add_inlined(struct debug_info *debug, const struct source_query *query,
			     struct sites *sites)
{
}

int debug_sites_add_lines(struct debug_info *debug, const struct source_query *query,
			  struct sites *sites, struct strings *notices, struct failure *err)
{
	return -ENOSYS;
}

const char *debug_sites_file_at(struct debug_info *debug, uint64_t address)
{
	return NULL;
}

uint64_t debug_sites_after_prologue(struct debug_info *debug, const struct symbol *function)
{
	return function->address;
}

size_t source_lines_at(struct debug_info *debug, uint64_t address, struct source_line *lines,
		       size_t capacity)
{
	return 0;
}

// NOLINTEND(misc-unused-parameters)
