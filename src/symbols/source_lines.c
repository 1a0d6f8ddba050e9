#include "symbols/source_lines.h"

#include "base/cleanup.h"
#include "symbols/libdw.h"

static const char *linker_name(Dwarf_Die *function)
{
	Dwarf_Attribute attribute;
	if (dw.attr_integrate(function, DW_AT_linkage_name, &attribute) ||
	    dw.attr_integrate(function, DW_AT_MIPS_linkage_name, &attribute))
		return dw.formstring(&attribute);
	return dw.diename(function);
}

// Where an inlined copy was called.
static struct source_line call_site(struct scopes *scopes, Dwarf_Die *copy)
{
	struct source_line site = { 0 };
	Dwarf_Word file, line;
	Dwarf_Files *files;
	if (die_number(copy, DW_AT_call_file, &file) && die_number(copy, DW_AT_call_line, &line) &&
	    dw.getsrcfiles(&scopes->unit, &files, NULL) == 0)
		site = (struct source_line){ .file = dw.filesrc(files, (size_t)file, NULL, NULL),
					     .line = line };
	return site;
}

size_t source_lines_at(struct debug_info *debug, uint64_t address, struct source_line *lines,
		       size_t capacity)
{
	AUTO_FREE struct scopes *scopes = xmalloc(sizeof(*scopes));
	if (!scopes_find(debug, address, scopes))
		return 0;
	struct source_line place = { 0 };
	Dwarf_Line *row = dw.getsrc_die(&scopes->skeleton, address);
	int number;
	if (row && dw.lineno(row, &number) == 0)
		place = (struct source_line){ .file = dw.linesrc(row, NULL, NULL),
					      .line = (uint64_t)number };
	size_t count = 0;
	for (size_t i = scopes->count; i-- && count < capacity;) {
		Dwarf_Die *scope = &scopes->items[i];
		if (!die_is_function(scope))
			continue;
		place.function = linker_name(scope);
		lines[count++] = place;
		if (dw.tag(scope) != DW_TAG_inlined_subroutine)
			break;
		place = call_site(scopes, scope);
	}
	return count;
}
