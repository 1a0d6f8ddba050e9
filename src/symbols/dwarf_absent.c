// For a build without libdw. Only debug_info_open and debug_info_close are ever called.
#include "symbols/debug_info.h"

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

void debug_info_add_symbols(struct debug_info *debug, struct symbols *symbols)
{
}

void debug_info_add_inlined(struct debug_info *debug, const struct definition *definition,
			    struct sites *sites)
{
}

int debug_info_add_lines(struct debug_info *debug, const struct definition *definition,
			 struct sites *sites, struct strings *notices, struct failure *err)
{
	return -ENOSYS;
}

const char *debug_info_file_at(struct debug_info *debug, uint64_t address)
{
	return NULL;
}

uint64_t debug_info_after_prologue(struct debug_info *debug, const struct symbol *function)
{
	return function->address;
}

int debug_info_add_argument(struct target *target, const struct site *site,
			    const struct argument_definition *argument, Pb__Probe *probe,
			    struct strings *notices, struct failure *err)
{
	return -ENOSYS;
}

void debug_info_list_variables(struct target *target, const struct site *site, struct strings *out)
{
}
// NOLINTEND(misc-unused-parameters)
