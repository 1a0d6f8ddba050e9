#include "symbols/libdw.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/library.h"
#include "base/text.h"

struct dwarf_functions dw;
struct dwfl_functions dwfl;

static int load_library(struct failure *err)
{
#define DWARF_ENTRY(name) { "dwarf_" #name, &dw.name },
#define DWFL_ENTRY(name) { "dwfl_" #name, &dwfl.name },
	static const struct library_function functions[] = { DWARF_FUNCTIONS(DWARF_ENTRY)
								     DWFL_FUNCTIONS(DWFL_ENTRY) };
	const char *problem = library_load("libdw.so.1", functions, ARRAY_SIZE(functions));
	if (problem)
		return refuse(err, "reading DWARF needs libdw (Debian's libdw1): %s", problem);
	return 0;
}

// Only the file that we have checked, and so never a download.
static int give_debug_file(Dwfl_Module *module, void **context, const char *name, Dwarf_Addr base,
			   const char *file, const char *link, GElf_Word sum, char **path)
{
	(void)module, (void)name, (void)base, (void)file, (void)link, (void)sum;
	const struct elf_file *elf = TAKE_PTR(((struct debug_info *)*context)->debug_elf);
	if (!elf)
		return -1;
	*path = xstrdup(elf->path);
	return fcntl(elf->fd, F_DUPFD_CLOEXEC, 0);
}

int debug_info_open(struct debug_info **out, const struct elf_file *elf,
		    const struct elf_file *debug_elf, struct failure *err)
{
	static Dwfl_Callbacks callbacks = { .find_debuginfo = give_debug_file };
	if (load_library(err) < 0)
		return -ENOSYS;
	callbacks.section_address = dwfl.offline_section_address;
	struct debug_info *debug = xmalloc(sizeof(*debug));
	*debug = (struct debug_info){ .session = dwfl.begin(&callbacks), .debug_elf = debug_elf };
	int fd = fcntl(elf->fd, F_DUPFD_CLOEXEC, 0);
	debug->module = elf->type == ET_REL
				? dwfl.report_offline(debug->session, "", elf->path, fd)
				: dwfl.report_elf(debug->session, "", elf->path, fd, 0, true);
	if (debug->module) {
		void **context;
		dwfl.module_info(debug->module, &context, NULL, NULL, NULL, NULL, NULL, NULL);
		*context = debug;
		dwfl.report_end(debug->session, NULL, NULL);
		debug->dwarf = dwfl.module_getdwarf(debug->module, &(Dwarf_Addr){ 0 });
	} else {
		close_fd(&fd);
	}
	if (!debug->dwarf) {
		failure_set(err, 0, "cannot read the DWARF of %s: %s", elf->path, dwfl.errmsg(-1));
		debug_info_close(debug);
		return -EINVAL;
	}
	*out = debug;
	return 0;
}

void debug_info_close(struct debug_info *debug)
{
	if (debug)
		dwfl.end(debug->session);
	free(debug);
}

void debug_info_add_symbols(struct debug_info *debug, struct symbols *symbols)
{
	for (int i = 1, count = dwfl.module_getsymtab(debug->module); i < count; i++) {
		GElf_Sym entry;
		GElf_Addr address;
		const char *name = dwfl.module_getsym_info(debug->module, i, &entry, &address, NULL,
							   NULL, NULL);
		if (name && *name && entry.st_shndx != SHN_UNDEF)
			*APPEND(symbols->items, symbols->count) =
				(struct symbol){ .name = name,
						 .address = address,
						 .size = entry.st_size,
						 .type = GELF_ST_TYPE(entry.st_info) };
	}
}

bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out)
{
	return dw.formref_die(dw.attr_integrate(die, attribute, &(Dwarf_Attribute){ 0 }), out);
}

bool die_number(Dwarf_Die *die, unsigned attribute, Dwarf_Word *out)
{
	return dw.formudata(dw.attr_integrate(die, attribute, &(Dwarf_Attribute){ 0 }), out) == 0;
}

bool die_is_named(Dwarf_Die *die, const char *name)
{
	const char *own = dw.diename(die);
	return own && name && text_equal(own, name);
}

bool die_is_function(Dwarf_Die *die)
{
	return dw.tag(die) == DW_TAG_subprogram || dw.tag(die) == DW_TAG_inlined_subroutine;
}

bool debug_next_unit(struct debug_info *debug, Dwarf_CU **cursor, Dwarf_Die *skeleton,
		     Dwarf_Die *unit)
{
	uint8_t type;
	while (dw.get_units(debug->dwarf, *cursor, cursor, NULL, &type, skeleton, unit) == 0) {
		if (type != DW_UT_skeleton || !unit->addr)
			*unit = *skeleton;
		if (type == DW_UT_compile || type == DW_UT_skeleton)
			return true;
	}
	return false;
}

static bool descend(Dwarf_Die *parent, uint64_t address, struct scopes *scopes, int depth)
{
	FOR_EACH_CHILD(child, parent) {
		int tag = dw.tag(child);
		if (depth == MAX_DEPTH)
			break;
		if ((die_is_function(child) || tag == DW_TAG_lexical_block) &&
		    dw.haspc(child, address) > 0) {
			scopes->items[scopes->count++] = *child;
			descend(child, address, scopes, depth + 1);
			return true;
		}
		if ((tag == DW_TAG_namespace || tag == DW_TAG_module) &&
		    descend(child, address, scopes, depth + 1))
			return true;
	}
	return false;
}

bool scopes_find_in_unit(uint64_t address, struct scopes *scopes)
{
	scopes->count = 0;
	return descend(&scopes->unit, address, scopes, 0);
}

// Clang writes no table of addresses, so each unit is asked.
bool scopes_find(struct debug_info *debug, uint64_t address, struct scopes *scopes)
{
	for (Dwarf_CU *cursor = NULL;
	     debug_next_unit(debug, &cursor, &scopes->skeleton, &scopes->unit);)
		if (dw.haspc(&scopes->skeleton, address) > 0 &&
		    scopes_find_in_unit(address, scopes))
			return true;
	return false;
}

size_t scopes_function(const struct scopes *scopes)
{
	size_t at = scopes->count - 1;
	while (at && !die_is_function((Dwarf_Die *)&scopes->items[at]))
		at--;
	return at;
}
