#include "probe/dwarf/values.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/definition.h"
#include "wire/message.h"

#define SHOWN(how) PB__PROBE__ARGUMENT__SHOWN__##how

enum {
	MAX_ARRAY_LENGTH = 64,		  // the kernel's limit
	MAX_MEMBER_DEPTH = MAX_DEPTH / 4, // of structures within structures
};

void value_set_type_of(struct value *value, Dwarf_Die *die)
{
	value->dimension = 0;
	value->is_void = !die_reference(die, DW_AT_type, &value->type);
	for (int depth = 0; !value->is_void && depth < MAX_DEPTH; depth++) {
		int tag = dw.tag(&value->type);
		if (tag != DW_TAG_typedef && tag != DW_TAG_const_type &&
		    tag != DW_TAG_volatile_type && tag != DW_TAG_restrict_type &&
		    tag != DW_TAG_atomic_type)
			break;
		value->is_void = !die_reference(&value->type, DW_AT_type, &value->type);
	}
}

int value_tag(struct value *value)
{
	int tag = value->is_void ? 0 : dw.tag(&value->type);
	if (tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type)
		return DW_TAG_pointer_type;
	return tag == DW_TAG_class_type || tag == DW_TAG_union_type ? DW_TAG_structure_type : tag;
}

// 0 if the size is unknown.
static uint64_t size_of(struct frame *frame, struct value *value)
{
	if (value_tag(value) == DW_TAG_pointer_type)
		return frame_word_size(frame);
	Dwarf_Word size;
	if (value->is_void || dw.aggregate_size(&value->type, &size) != 0)
		return 0;
	return size;
}

// The length of the array's first dimension that has not been indexed, or 0 if it has no bound.
// `inner` gets the product of the lengths of the later dimensions, or 0 if there are none.
static uint64_t length_of(struct value *value, uint64_t *inner)
{
	uint64_t length = 0;
	unsigned dimension = 0;
	*inner = 0;
	FOR_EACH_CHILD(range, &value->type) {
		Dwarf_Word count = 0;
		if (!die_number(range, DW_AT_count, &count) &&
		    die_number(range, DW_AT_upper_bound, &count))
			count++;
		if (dimension == value->dimension)
			length = count;
		else if (dimension > value->dimension)
			*inner = MAX(*inner, 1) * count;
		dimension++;
	}
	return length;
}

int value_select_element(struct frame *frame, struct value *value, uint64_t index,
			 struct failure *err)
{
	uint64_t inner = 0;
	if (value_tag(value) == DW_TAG_array_type) {
		uint64_t length = length_of(value, &inner);
		if (length && index >= length)
			return refuse(err, "the array has only %" PRIu64 " elements", length);
	} else if (value_tag(value) != DW_TAG_pointer_type) {
		return refuse(err, "it is neither a pointer nor an array");
	} else if (location_dereference(frame, &value->location, err) < 0) {
		return -EINVAL;
	}
	struct value element = *value;
	value_set_type_of(&element, &value->type);
	element.location.offset += (int64_t)(index * MAX(inner, 1) * size_of(frame, &element));
	if (inner) { // the element is an array too, and DWARF has one type for all dimensions
		value->location = element.location;
		value->dimension++;
	} else {
		*value = element;
	}
	return value->is_void ? refuse(err, "it points at void") : 0;
}

// False if the offset is not a constant.
static bool member_offset(Dwarf_Die *member, Dwarf_Word *offset)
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

// A bitfield is read as part of a unit, an integer of the member's type. This sets the value's
// bit_offset, and returns the unit's offset in the structure.
//
//   structure                unit             field
//   |<-- the result, bytes ->|<- bit_offset ->|<- bits ->|      |
static Dwarf_Word locate_bitfield(struct frame *frame, struct value *value, Dwarf_Die *member,
				  Dwarf_Word offset)
{
	// No integer is wider than 16 bytes, whatever a damaged file says.
	Dwarf_Word size = size_of(frame, value);
	if (size < 1 || size > 16)
		size = 1;
	// DWARF 5 counts bits from the start of the structure. Before it, they count from the most
	// significant bit of the unit at `offset`.
	Dwarf_Word first_bit = 0, from_top;
	if (!die_number(member, DW_AT_data_bit_offset, &first_bit) &&
	    die_number(member, DW_AT_bit_offset, &from_top)) {
		first_bit = 8 * offset;
		first_bit += frame->target->elf.big_endian ? from_top
							   : 8 * size - from_top - value->bits;
	}
	Dwarf_Word unit = first_bit / 8 / size * size;
	// In a packed structure a field can cross the end of an aligned unit.
	if (first_bit + value->bits > 8 * (unit + size))
		unit = first_bit / 8;
	value->bit_offset = first_bit - 8 * unit;
	return unit;
}

// Replaces a structure by that member or base class. False for any other child of the type, for a
// static member, and for a virtual base, which has no fixed place.
static bool enter_member(struct frame *frame, struct value *value, Dwarf_Die *member)
{
	if (dw.tag(member) != DW_TAG_member && dw.tag(member) != DW_TAG_inheritance)
		return false;
	Dwarf_Word offset;
	if (dw.hasattr(member, DW_AT_declaration) || !member_offset(member, &offset))
		return false;
	value_set_type_of(value, member);
	if (die_number(member, DW_AT_bit_size, &value->bits))
		offset = locate_bitfield(frame, value, member, offset);
	value->location.offset += (int64_t)offset;
	return true;
}

bool value_select_member(struct frame *frame, struct value *value, const char *name, int depth)
{
	if (depth >= MAX_MEMBER_DEPTH || value_tag(value) != DW_TAG_structure_type)
		return false;
	FOR_EACH_CHILD(member, &value->type)
		if (die_is_named(member, name) && enter_member(frame, value, member))
			return true;
	// Base classes and anonymous structures and unions have no name.
	FOR_EACH_CHILD(member, &value->type) {
		struct value inner = *value;
		if (!dw.diename(member) && enter_member(frame, &inner, member) &&
		    value_select_member(frame, &inner, name, depth + 1)) {
			*value = inner;
			return true;
		}
	}
	return false;
}

Dwarf_Word value_encoding(struct value *value)
{
	struct value base = *value;
	Dwarf_Word encoding = 0;
	if (value_tag(value) == DW_TAG_enumeration_type)
		value_set_type_of(&base, &value->type);
	if (!base.is_void)
		die_number(&base.type, DW_AT_encoding, &encoding);
	return encoding;
}

static bool is_signed(struct value *value)
{
	return value_encoding(value) == DW_ATE_signed ||
	       value_encoding(value) == DW_ATE_signed_char;
}

// The kernel fetches only integers, so the probe notes how the timeline is to show this one.
static void choose_shown(struct value *value, Pb__Probe__Argument *argument, uint64_t size)
{
	if (value_tag(value) == DW_TAG_pointer_type)
		PB_SET(argument, shown, SHOWN(POINTER));
	else if (value_encoding(value) == DW_ATE_boolean)
		PB_SET(argument, shown, SHOWN(BOOL));
	else if (value_encoding(value) == DW_ATE_float)
		PB_SET(argument, shown, size == 4 ? SHOWN(FLOAT) : SHOWN(DOUBLE));
}

// The letter of the kernel's type: signed, unsigned or hexadecimal. A cast of one letter chooses
// it.
static char type_letter(struct value *value, const char *cast)
{
	if (cast && !cast[1])
		return *cast;
	if (is_signed(value))
		return 's';
	return value_encoding(value) == DW_ATE_float ? 'x' : 'u';
}

int value_add_scalar(struct frame *frame, struct value value, const char *name, const char *cast,
		     Pb__Probe *probe, struct failure *err)
{
	uint64_t size = size_of(frame, &value), word = frame_word_size(frame);
	bool is_integer_size = size == 1 || size == 2 || size == 4 || size == 8;
	if (!is_integer_size || (size > word && value.location.kind == IN_VALUE))
		return refuse(err,
			      "its type has %" PRIu64
			      " bytes, which is no number that a probe can read",
			      size);
	if (location_select_piece(frame, &value.location, size, err) < 0)
		return -EINVAL;
	// A member in the middle of a register is cut out of it as a bitfield.
	if (value.location.kind == IN_VALUE && value.location.offset) {
		value.bit_offset += 8 * (uint64_t)value.location.offset;
		if (!value.bits)
			value.bits = 8 * size;
		size = word;
	}
	// A field of a packed structure may need a wider read than its type.
	if (value.bits && value.bit_offset + value.bits > 8 * size)
		size = 8;

	AUTO_FREE char *place = location_fetch(&value.location);
	char letter = type_letter(&value, cast);
	char *fetch;
	if (value.bits) {
		// The kernel's bWIDTH@SHIFT/BITS counts from the least significant bit.
		uint64_t shift = value.bit_offset;
		if (frame->target->elf.big_endian)
			shift = 8 * size - value.bit_offset - value.bits;
		fetch = xasprintf("%s:b%" PRIu64 "@%" PRIu64 "/%" PRIu64, place, value.bits, shift,
				  8 * size);
	} else if (cast && cast[1]) {
		fetch = xasprintf("%s:%s", place, cast);
	} else {
		fetch = xasprintf("%s:%c%" PRIu64, place, letter, 8 * size);
	}
	Pb__Probe__Argument *argument = probe_add_argument(probe, name, fetch);
	if (value.bits && letter == 's')
		PB_SET(argument, signed_bits, (uint32_t)value.bits);
	if (!cast)
		choose_shown(&value, argument, size_of(frame, &value));
	return 0;
}

// The kernel reads strings and arrays from memory, so a pointer to one is followed first.
static int add_string_or_array(struct frame *frame, struct value value, const char *name,
			       const char *cast, Pb__Probe *probe, struct failure *err)
{
	if (value_tag(&value) != DW_TAG_array_type && value_tag(&value) != DW_TAG_pointer_type)
		return refuse(err, "only a pointer or an array can be read as %s", cast);
	if (value_tag(&value) == DW_TAG_pointer_type &&
	    location_dereference(frame, &value.location, err) < 0)
		return -EINVAL;
	if (value.location.kind != IN_MEMORY && value.location.kind != IN_GLOBAL)
		return refuse(err, "the array is in registers; name its elements");
	AUTO_FREE char *place = location_fetch(&value.location);
	probe_add_argument(probe, name, xasprintf("%s:%s", place, cast));
	return 0;
}

// An array of char is read as a string. One of several dimensions is read as a flat one.
static int add_array(struct frame *frame, struct value value, const char *name, Pb__Probe *probe,
		     struct strings *notices, struct failure *err)
{
	uint64_t inner, length = length_of(&value, &inner);
	length *= MAX(inner, 1);
	struct value element = value;
	value_set_type_of(&element, &value.type);
	uint64_t size = size_of(frame, &element);
	if (!element.is_void && die_is_named(&element.type, "char"))
		return add_string_or_array(frame, value, name, "string", probe, err);
	if (!length || !size || size > 8 || value_tag(&element) == DW_TAG_structure_type ||
	    value_encoding(&element) == DW_ATE_float)
		return refuse(err, "it is no array of a known number of integers; name an element");
	if (length > MAX_ARRAY_LENGTH)
		strings_addf(notices, "only the first %d elements of %s are read", MAX_ARRAY_LENGTH,
			     name);
	AUTO_FREE char *cast =
		xasprintf("%c%" PRIu64 "[%" PRIu64 "]", is_signed(&element) ? 's' : 'u', 8 * size,
			  MIN(length, MAX_ARRAY_LENGTH));
	return add_string_or_array(frame, value, name, cast, probe, err);
}

int value_add(struct frame *frame, struct value value, const char *name, const char *cast,
	      int depth, Pb__Probe *probe, struct strings *notices, struct failure *err)
{
	if (cast && (strchr(cast, '[') || strstr(cast, "string")))
		return add_string_or_array(frame, value, name, cast, probe, err);
	if (value_tag(&value) == DW_TAG_array_type && !cast)
		return add_array(frame, value, name, probe, notices, err);
	if (value_tag(&value) != DW_TAG_structure_type || cast)
		return value_add_scalar(frame, value, name, cast, probe, err);

	size_t before = probe->n_argument;
	// This message stands if no member is even tried.
	failure_set(err, 0, "its type has no members that are known here");
	FOR_EACH_CHILD(member, &value.type) {
		struct value inner = value;
		const char *member_name = dw.diename(member);
		if (depth == MAX_MEMBER_DEPTH || probe->n_argument > PROBE_MAX_ARGUMENTS ||
		    !enter_member(frame, &inner, member))
			continue;
		AUTO_FREE char *full_name =
			member_name ? xasprintf("%s_%s", name, member_name) : xstrdup(name);
		if (value_add(frame, inner, full_name, NULL, depth + 1, probe, notices, err) < 0)
			strings_addf(notices, "%s is left out: %s", full_name, err->message);
	}
	return probe->n_argument > before ? 0 : -EINVAL;
}
