#include "symbols/dwarf_types.h"

#include "base/text.h"

static const struct type_reader reader;

static Dwarf_Die die_of(const struct type *type)
{
	return (Dwarf_Die){ .addr = type->entry, .cu = type->unit };
}

static enum type_kind kind_of_base_type(Dwarf_Word encoding)
{
	if (encoding == DW_ATE_boolean)
		return TYPE_BOOL;
	if (encoding == DW_ATE_complex_float)
		return TYPE_OTHER;
	return encoding == DW_ATE_float ? TYPE_REAL : TYPE_INTEGER;
}

static enum type_kind kind_of_tag(int tag)
{
	switch (tag) {
	case DW_TAG_enumeration_type:
		return TYPE_ENUM;
	case DW_TAG_pointer_type:
		return TYPE_POINTER;
	case DW_TAG_reference_type:
	case DW_TAG_rvalue_reference_type:
		return TYPE_REFERENCE;
	case DW_TAG_array_type:
		return TYPE_ARRAY;
	case DW_TAG_structure_type:
	case DW_TAG_class_type:
		return TYPE_STRUCT;
	case DW_TAG_union_type:
		return TYPE_UNION;
	case DW_TAG_subroutine_type:
		return TYPE_FUNCTION;
	case DW_TAG_typedef:
		return TYPE_ALIAS;
	case DW_TAG_const_type:
		return TYPE_CONST;
	case DW_TAG_volatile_type:
	case DW_TAG_restrict_type:
	case DW_TAG_atomic_type:
		return TYPE_QUALIFIED;
	default:
		return TYPE_OTHER;
	}
}

// DWARF has one type for all dimensions of an array, with a child for each. False if there is no
// such dimension.
static bool read_length(Dwarf_Die *array, unsigned dimension, uint64_t *length)
{
	FOR_EACH_CHILD(range, array) {
		if (dimension--)
			continue;
		*length = 0;
		if (!die_number(range, DW_AT_count, length) &&
		    die_number(range, DW_AT_upper_bound, length))
			++*length;
		return true;
	}
	return false;
}

static bool is_signed(Dwarf_Die die)
{
	// An enum has the encoding of the type below it, unless it gives one itself.
	Dwarf_Word encoding = 0;
	for (int depth = 0; depth < MAX_DEPTH; depth++)
		if (die_number(&die, DW_AT_encoding, &encoding) ||
		    !die_reference(&die, DW_AT_type, &die))
			break;
	return encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
}

struct type dwarf_type_of(struct debug_info *debug, Dwarf_Die *owner)
{
	Dwarf_Die die, in_type_unit;
	if (!die_reference(owner, DW_AT_type, &die))
		return (struct type){ 0 };
	if (die_reference(&die, DW_AT_signature, &in_type_unit))
		die = in_type_unit;
	struct type type = { .kind = kind_of_tag(dw.tag(&die)),
			     .name = dw.diename(&die),
			     .reader = &reader,
			     .source = debug,
			     .unit = die.cu,
			     .entry = die.addr };
	Dwarf_Word encoding = 0;
	if (dw.tag(&die) == DW_TAG_base_type && die_number(&die, DW_AT_encoding, &encoding))
		type.kind = kind_of_base_type(encoding);
	if (type.kind == TYPE_POINTER && type.name &&
	    *type.name == '&') // Rust names its references so
		type.kind = TYPE_REFERENCE;
	if (type.kind == TYPE_INTEGER || type.kind == TYPE_ENUM)
		type.is_signed = is_signed(die);
	if (type_is_pointer(&type))
		type.size = debug->elf->is_64 ? 8 : 4;
	else if (type.kind == TYPE_ARRAY)
		read_length(&die, 0, &type.size);
	else
		die_number(&die, DW_AT_byte_size, &type.size);
	return type;
}

static struct type read_inner(const struct type *type)
{
	Dwarf_Die die = die_of(type);
	struct type row = *type;
	if (type->kind == TYPE_ARRAY && read_length(&die, ++row.dimension, &row.size))
		return row;
	return dwarf_type_of(type->source, &die);
}

// In bytes. False if it is not a constant.
static bool read_offset(Dwarf_Die *member, Dwarf_Word *offset)
{
	*offset = 0; // a union's members need not give one
	if (!dw.hasattr(member, DW_AT_data_member_location) ||
	    die_number(member, DW_AT_data_member_location, offset))
		return true;
	// DWARF 2 gives an expression, which adds the offset to the structure's address.
	Dwarf_Op *ops;
	size_t count;
	if (dw.getlocation(dw.attr(member, DW_AT_data_member_location, &(Dwarf_Attribute){ 0 }),
			   &ops, &count) != 0 ||
	    count != 1 || ops->atom != DW_OP_plus_uconst)
		return false;
	*offset = ops->number;
	return true;
}

static void add_member(struct debug_info *debug, Dwarf_Die *die, struct type_members *out)
{
	Dwarf_Word offset, bits = 0, from_top;
	if (dw.hasattr(die, DW_AT_declaration) || !read_offset(die, &offset))
		return;
	struct type_member *member = APPEND(out->items, out->count);
	die_number(die, DW_AT_bit_size, &bits);
	*member = (struct type_member){ dw.diename(die), dwarf_type_of(debug, die), 8 * offset,
					(unsigned)bits };
	// DWARF 5 counts a bitfield's place from the start of the structure. Before it, that counts
	// from the most significant bit of an integer at `offset`.
	if (!die_number(die, DW_AT_data_bit_offset, &member->number) &&
	    die_number(die, DW_AT_bit_offset, &from_top))
		member->number += debug->elf->big_endian
					  ? from_top
					  : 8 * type_size(member->type) - from_top - bits;
}

// Counts the structures of that name below `scope`, which is their namespace. They count as one if
// they have the same size, since each unit repeats a definition.
static void find_definitions(Dwarf_Die *scope, const char *name, int depth, Dwarf_Die *found,
			     size_t *count)
{
	FOR_EACH_CHILD(child, scope) {
		Dwarf_Word size = 0, known = 0;
		if (dw.tag(child) == DW_TAG_namespace && depth < MAX_DEPTH)
			find_definitions(child, name, depth + 1, found, count);
		if (kind_of_tag(dw.tag(child)) != TYPE_STRUCT || !die_is_named(child, name) ||
		    !die_number(child, DW_AT_byte_size, &size))
			continue;
		if (!*count || (die_number(found, DW_AT_byte_size, &known) && known != size))
			++*count;
		*found = *child;
	}
}

// A unit may only declare a structure that another defines. Clang does so for most classes.
static void replace_by_definition(struct debug_info *debug, const char *name, Dwarf_Die *die)
{
	Dwarf_Die skeleton, unit, found;
	size_t count = 0;
	for (Dwarf_CU *cursor = NULL; debug_next_unit(debug, &cursor, &skeleton, &unit);)
		find_definitions(&unit, name, 0, &found, &count);
	if (count == 1)
		*die = found;
}

static void list_members(const struct type *type, struct type_members *out)
{
	Dwarf_Die die = die_of(type);
	if (type->kind == TYPE_STRUCT && type->name && dw.hasattr(&die, DW_AT_declaration))
		replace_by_definition(type->source, type->name, &die);
	FOR_EACH_CHILD(child, &die) {
		int64_t value;
		if (dw.tag(child) == DW_TAG_member || dw.tag(child) == DW_TAG_inheritance)
			add_member(type->source, child, out);
		else if (dw.tag(child) == DW_TAG_enumerator && die_constant(child, &value))
			*APPEND(out->items, out->count) =
				(struct type_member){ .name = dw.diename(child),
						      .number = (uint64_t)value };
	}
}

static const struct type_reader reader = { read_inner, list_members };
