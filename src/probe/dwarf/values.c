#include "probe/dwarf/values.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/definition.h"
#include "wire/message.h"

#define SHOWN(how) PB__PROBE__ARGUMENT__SHOWN__##how

enum {
	MAX_ARRAY = 64 // the kernel's
};

void value_take_type_of(struct value *value, Dwarf_Die *die)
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

static uint64_t size_of(struct frame *frame, struct value *value)
{
	Dwarf_Word size = 0;
	if (value_tag(value) == DW_TAG_pointer_type)
		return frame->target->elf.is_64 ? 8 : 4;
	return value->is_void || dw.aggregate_size(&value->type, &size) != 0 ? 0 : size;
}

// Of the array's current dimension; 0 if it is open. `inner` gets the product of those after it, or
// 0.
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

int value_take_element(struct frame *frame, struct value *value, uint64_t index,
		       struct failure *err)
{
	uint64_t inner = 0,
		 length = value_tag(value) == DW_TAG_array_type ? length_of(value, &inner) : 0;
	if (value_tag(value) != DW_TAG_array_type && value_tag(value) != DW_TAG_pointer_type)
		return refuse(err, "it is neither a pointer nor an array");
	if (length && index >= length)
		return refuse(err, "the array has only %" PRIu64 " elements", length);
	if (value_tag(value) == DW_TAG_pointer_type &&
	    location_follow(frame, &value->location, err) < 0)
		return -EINVAL;
	struct value element = *value;
	value_take_type_of(&element, &value->type);
	element.location.offset += (int64_t)(index * MAX(inner, 1) * size_of(frame, &element));
	if (inner) {
		value->location = element.location;
		value->dimension++;
	} else {
		*value = element;
	}
	return value->is_void ? refuse(err, "it points at void") : 0;
}

// False for a static member, and for a virtual base, which has no fixed place.
static bool enter_member(struct frame *frame, struct value *value, Dwarf_Die *member)
{
	Dwarf_Word offset = 0, bit_offset = 0, from_top, size;
	Dwarf_Op *steps;
	size_t count;
	if ((dw.tag(member) != DW_TAG_member && dw.tag(member) != DW_TAG_inheritance) ||
	    dw.hasattr(member, DW_AT_declaration))
		return false;
	if (dw.hasattr(member, DW_AT_data_member_location) &&
	    !die_number(member, DW_AT_data_member_location, &offset)) {
		if (dw.getlocation(
			    dw.attr(member, DW_AT_data_member_location, &(Dwarf_Attribute){ 0 }),
			    &steps, &count) != 0 ||
		    count != 1 || steps->atom != DW_OP_plus_uconst)
			return false;
		offset = steps->number;
	}
	value_take_type_of(value, member);
	if (die_number(member, DW_AT_bit_size, &value->bits)) {
		// No integer is wider than 16 bytes, whatever a damaged file says.
		size = size_of(frame, value);
		if (size < 1 || size > 16)
			size = 1;
		// Before DWARF 5 the offset counts from the most significant bit of a unit.
		if (!die_number(member, DW_AT_data_bit_offset, &bit_offset) &&
		    die_number(member, DW_AT_bit_offset, &from_top))
			bit_offset = 8 * offset + (frame->target->elf.big_endian
							   ? from_top
							   : 8 * size - from_top - value->bits);
		offset = bit_offset / 8 / size * size;
		if (bit_offset + value->bits > 8 * (offset + size)) // in a packed structure
			offset = bit_offset / 8;
		value->bit_offset = bit_offset - 8 * offset;
	}
	value->location.offset += (int64_t)offset;
	return true;
}

bool value_take_member(struct frame *frame, struct value *value, const char *name, int depth)
{
	for (int pass = 0;
	     pass < 2 && depth < MAX_DEPTH / 4 && value_tag(value) == DW_TAG_structure_type;
	     pass++) {
		FOR_EACH_CHILD(member, &value->type) {
			struct value inner = *value;
			if ((pass ? !dw.diename(member) : die_is_named(member, name)) &&
			    enter_member(frame, &inner, member) &&
			    (!pass || value_take_member(frame, &inner, name, depth + 1))) {
				*value = inner;
				return true;
			}
		}
	}
	return false;
}

Dwarf_Word value_encoding(struct value *value)
{
	struct value base = *value;
	Dwarf_Word encoding = 0;
	if (value_tag(value) == DW_TAG_enumeration_type)
		value_take_type_of(&base, &value->type);
	if (!base.is_void)
		die_number(&base.type, DW_AT_encoding, &encoding);
	return encoding;
}

static bool is_signed(struct value *value)
{
	return value_encoding(value) == DW_ATE_signed ||
	       value_encoding(value) == DW_ATE_signed_char;
}

static void choose_shown(struct value *value, Pb__Probe__Argument *argument, uint64_t size)
{
	if (value_tag(value) == DW_TAG_pointer_type)
		PB_SET(argument, shown, SHOWN(POINTER));
	else if (value_encoding(value) == DW_ATE_boolean)
		PB_SET(argument, shown, SHOWN(BOOL));
	else if (value_encoding(value) == DW_ATE_float)
		PB_SET(argument, shown, size == 4 ? SHOWN(FLOAT) : SHOWN(DOUBLE));
}

int value_add_scalar(struct frame *frame, struct value value, const char *name, const char *cast,
		     Pb__Probe *probe, struct failure *err)
{
	uint64_t size = size_of(frame, &value), word = frame->target->elf.is_64 ? 8 : 4;
	if (!size || size > 8 || (size & (size - 1)) ||
	    (size > word && value.location.kind == IN_VALUE))
		return refuse(err,
			      "its type has %" PRIu64
			      " bytes, which is no number that a probe can read",
			      size);
	if (location_settle(frame, &value.location, size, err) < 0)
		return -EINVAL;
	// A part of a structure that is in a register.
	if (value.location.kind == IN_VALUE && value.location.offset) {
		value.bit_offset += 8 * (uint64_t)value.location.offset;
		value.bits = value.bits ? value.bits : 8 * size;
		size = word;
	}
	if (value.bits && value.bit_offset + value.bits > 8 * size)
		size = 8;

	AUTO_FREE char *place = location_fetch(&value.location);
	char letter = (char)(cast && !cast[1]			      ? *cast
			     : is_signed(&value)		      ? 's'
			     : value_encoding(&value) == DW_ATE_float ? 'x'
								      : 'u');
	uint64_t shift = frame->target->elf.big_endian ? 8 * size - value.bit_offset - value.bits
						       : value.bit_offset;
	Pb__Probe__Argument *argument = probe_add_argument(
		probe, name,
		value.bits ? xasprintf("%s:b%" PRIu64 "@%" PRIu64 "/%" PRIu64, place, value.bits,
				       shift, 8 * size)
		: cast && cast[1] ? xasprintf("%s:%s", place, cast)
				  : xasprintf("%s:%c%" PRIu64, place, letter, 8 * size));
	if (value.bits && letter == 's')
		PB_SET(argument, signed_bits, (uint32_t)value.bits);
	if (!cast)
		choose_shown(&value, argument, size_of(frame, &value));
	return 0;
}

// Strings and arrays are read from memory, which a pointer first has to be followed to.
static int add_run(struct frame *frame, struct value value, const char *name, const char *cast,
		   Pb__Probe *probe, struct failure *err)
{
	if (value_tag(&value) != DW_TAG_array_type && value_tag(&value) != DW_TAG_pointer_type)
		return refuse(err, "only a pointer or an array can be read as %s", cast);
	if (value_tag(&value) == DW_TAG_pointer_type &&
	    location_follow(frame, &value.location, err) < 0)
		return -EINVAL;
	if (value.location.kind != IN_MEMORY && value.location.kind != IN_GLOBAL)
		return refuse(err, "the array is in registers; name its elements");
	AUTO_FREE char *place = location_fetch(&value.location);
	probe_add_argument(probe, name, xasprintf("%s:%s", place, cast));
	return 0;
}

static int add_array(struct frame *frame, struct value value, const char *name, Pb__Probe *probe,
		     struct strings *notices, struct failure *err)
{
	uint64_t inner, length = length_of(&value, &inner);
	length *= MAX(inner, 1);
	struct value element = value;
	value_take_type_of(&element, &value.type);
	uint64_t size = size_of(frame, &element);
	if (!element.is_void && die_is_named(&element.type, "char"))
		return add_run(frame, value, name, "string", probe, err);
	if (!length || !size || size > 8 || value_tag(&element) == DW_TAG_structure_type ||
	    value_encoding(&element) == DW_ATE_float)
		return refuse(err, "it is no array of a known number of integers; name an element");
	if (length > MAX_ARRAY)
		strings_addf(notices, "only the first %d elements of %s are read", MAX_ARRAY, name);
	AUTO_FREE char *cast =
		xasprintf("%c%" PRIu64 "[%" PRIu64 "]", is_signed(&element) ? 's' : 'u', 8 * size,
			  MIN(length, MAX_ARRAY));
	return add_run(frame, value, name, cast, probe, err);
}

int value_add(struct frame *frame, struct value value, const char *name, const char *cast,
	      int depth, Pb__Probe *probe, struct strings *notices, struct failure *err)
{
	if (cast && (strchr(cast, '[') || strstr(cast, "string")))
		return add_run(frame, value, name, cast, probe, err);
	if (value_tag(&value) == DW_TAG_array_type && !cast)
		return add_array(frame, value, name, probe, notices, err);
	if (value_tag(&value) != DW_TAG_structure_type || cast)
		return value_add_scalar(frame, value, name, cast, probe, err);

	size_t before = probe->n_argument;
	failure_set(err, 0, "its type has no members that are known here");
	FOR_EACH_CHILD(member, &value.type) {
		struct value inner = value;
		const char *own = dw.diename(member);
		if (depth == MAX_DEPTH / 4 || probe->n_argument > PROBE_MAX_ARGUMENTS ||
		    !enter_member(frame, &inner, member))
			continue;
		AUTO_FREE char *full = own ? xasprintf("%s_%s", name, own) : xstrdup(name);
		if (value_add(frame, inner, full, NULL, depth + 1, probe, notices, err) < 0)
			strings_addf(notices, "%s is left out: %s", full, err->message);
	}
	return probe->n_argument > before ? 0 : -EINVAL;
}
