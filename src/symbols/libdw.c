#include "symbols/libdw.h"

#include "base/library.h"
#include "base/text.h"

struct dwarf_functions dw;
struct dwfl_functions dwfl;

LIBRARY_DEFINE_LOADER(dw, "libdw.so.1", DWARF_FUNCTIONS, dwarf_)
LIBRARY_DEFINE_LOADER(dwfl, "libdw.so.1", DWFL_FUNCTIONS, dwfl_)

int libdw_load(struct failure *err)
{
	const char *problem = load_dw();
	if (!problem)
		problem = load_dwfl();
	if (problem)
		return refuse(err, "reading DWARF needs libdw (Debian's libdw1): %s", problem);
	return 0;
}

bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out)
{
	return dw.formref_die(dw.attr_integrate(die, attribute, &(Dwarf_Attribute){ 0 }), out);
}

bool die_number(Dwarf_Die *die, unsigned attribute, Dwarf_Word *out)
{
	return dw.formudata(dw.attr_integrate(die, attribute, &(Dwarf_Attribute){ 0 }), out) == 0;
}

bool die_constant(Dwarf_Die *die, int64_t *value)
{
	Dwarf_Attribute attribute;
	if (!dw.attr_integrate(die, DW_AT_const_value, &attribute))
		return false;
	// GCC writes a negative constant as DW_FORM_sdata, and any other in the fewest bytes. The
	// top bit of those is therefore no sign.
	if (attribute.form == DW_FORM_sdata || attribute.form == DW_FORM_implicit_const)
		return dw.formsdata(&attribute, value) == 0;
	return dw.formudata(&attribute, (Dwarf_Word *)value) == 0;
}

// Before elfutils 0.189, dwarf_decl_file does not know DWARF 5's file 0, and aborts on split DWARF.
const char *die_file(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	Dwarf_Word index;
	Dwarf_Half version;
	Dwarf_Die unit;
	Dwarf_Files *files;
	if (dw.formudata(dw.attr_integrate(die, DW_AT_decl_file, &attribute), &index) != 0 ||
	    !dw.cu_die(attribute.cu, &unit, &version, NULL, NULL, NULL, NULL, NULL) ||
	    (!index && version < 5) || dw.getsrcfiles(&unit, &files, NULL) != 0)
		return NULL;
	return dw.filesrc(files, index, NULL, NULL);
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

// Appends the scopes below `parent` that hold the address. False if there are none. A namespace or
// module has no addresses of its own, so each one is searched. With `everywhere`, so are types and
// other functions, in which some compilers put methods and lambdas.
static bool descend(Dwarf_Die *parent, uint64_t address, struct scopes *scopes, int depth,
		    bool everywhere)
{
	FOR_EACH_CHILD(child, parent) {
		int tag = dw.tag(child);
		if (depth == MAX_DEPTH)
			break;
		if ((die_is_function(child) || tag == DW_TAG_lexical_block) &&
		    dw.haspc(child, address) > 0) {
			scopes->items[scopes->count++] = *child;
			descend(child, address, scopes, depth + 1, false);
			return true;
		}
		if ((everywhere || tag == DW_TAG_namespace || tag == DW_TAG_module) &&
		    descend(child, address, scopes, depth + 1, everywhere))
			return true;
	}
	return false;
}

bool scopes_find_in_unit(uint64_t address, struct scopes *scopes)
{
	scopes->count = 0;
	return descend(&scopes->unit, address, scopes, 0, false) ||
	       descend(&scopes->unit, address, scopes, 0, true);
}

// Clang writes no .debug_aranges, so each unit is asked whether it holds the address.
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
