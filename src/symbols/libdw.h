// What every reader of DWARF shares: libdw's functions, and helpers for walking debugging
// information entries (DIEs).
//
// libdw is loaded at run time, so that only a process that reads DWARF pays for it. Call dwarf_NAME
// as dw.NAME, and dwfl_NAME as dwfl.NAME. Only a build with libdw can include this header.
#pragma once

#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include "base/library.h"
#include "symbols/elf_file.h"
#include "symbols/type.h"

// clang-format off
#define DWARF_FUNCTIONS(X, P) \
	X(P, attr) X(P, attr_integrate) X(P, cfi_addrframe) X(P, child) X(P, cu_die) \
	X(P, decl_line) X(P, filesrc) X(P, getsrcfiles) X(P, diename) X(P, dieoffset) \
	X(P, entrypc) X(P, formflag) X(P, formref_die) X(P, formsdata) X(P, formstring) \
	X(P, formudata) X(P, frame_cfa) X(P, get_units) X(P, getlocation) X(P, getlocation_addr) \
	X(P, getlocation_attr) X(P, getsrclines) X(P, getsrc_die) X(P, hasattr) X(P, haspc) \
	X(P, lineaddr) X(P, linebeginstatement) X(P, lineendsequence) X(P, lineno) \
	X(P, lineprologueend) X(P, linesrc) X(P, onesrcline) X(P, ranges) X(P, siblingof) \
	X(P, tag)
#define DWFL_FUNCTIONS(X, P) \
	X(P, begin) X(P, end) X(P, errmsg) X(P, module_dwarf_cfi) X(P, module_eh_cfi) \
	X(P, module_getdwarf) X(P, module_getsym_info) X(P, module_getsymtab) X(P, module_info) \
	X(P, offline_section_address) X(P, report_elf) X(P, report_end) X(P, report_offline) \
	X(P, version)
// clang-format on

extern struct dwarf_functions {
	DWARF_FUNCTIONS(LIBRARY_MEMBER, dwarf_)
} dw;
extern struct dwfl_functions {
	DWFL_FUNCTIONS(LIBRARY_MEMBER, dwfl_)
} dwfl;

// Fills in the two tables. debug_info_open calls it.
int libdw_load(struct failure *err);

struct debug_info {
	Dwfl *session;
	Dwfl_Module *module;
	Dwarf *dwarf;
	const struct elf_file *elf;
	const struct elf_file *debug_elf; // NULL once libdw has asked for it
};

// NOLINTBEGIN(bugprone-macro-parentheses): `child` is a name being declared
#define FOR_EACH_CHILD(child, parent)                                                      \
	for (Dwarf_Die child##_die, *child = die_first_child(parent, &child##_die); child; \
	     child = dw.siblingof(child, child) ? NULL : child)
// NOLINTEND(bugprone-macro-parentheses)

static inline Dwarf_Die *die_first_child(Dwarf_Die *parent, Dwarf_Die *out)
{
	return dw.child(parent, out) ? NULL : out;
}

// These two read an attribute, also from the DIE's abstract origin or specification. False if there
// is no such attribute.
bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out);
bool die_number(Dwarf_Die *die, unsigned attribute, Dwarf_Word *out);
// False if the DIE has no value that is an integer constant.
bool die_constant(Dwarf_Die *die, int64_t *value);
// The source file that declares it, or NULL.
const char *die_file(Dwarf_Die *die);

bool die_is_named(Dwarf_Die *die, const char *name);
bool die_is_function(Dwarf_Die *die); // true for an inlined copy too

// Steps through the compilation units, starting from a cursor of NULL. With split DWARF, `skeleton`
// has the addresses and the line table, and `unit` has the DIEs. Otherwise the two are the same.
bool debug_next_unit(struct debug_info *debug, Dwarf_CU **cursor, Dwarf_Die *skeleton,
		     Dwarf_Die *unit);

// The functions, inlined copies and lexical blocks that enclose an address, the outermost first.
struct scopes {
	Dwarf_Die skeleton, unit;
	Dwarf_Die items[MAX_DEPTH];
	size_t count;
};

// False if no function holds the address.
bool scopes_find(struct debug_info *debug, uint64_t address, struct scopes *scopes);
// The same, but it searches only scopes->unit, which the caller has set.
bool scopes_find_in_unit(uint64_t address, struct scopes *scopes);
// The index of the innermost function or inlined copy.
size_t scopes_function(const struct scopes *scopes);
