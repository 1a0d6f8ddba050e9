#include "probe/values/value.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"

struct value value_of_variable(const struct variable_scope *scope, const struct variable *variable)
{
	return (struct value){ .scope = scope,
			       .place = variable->place,
			       .type = type_bare(variable->type) };
}

int value_select_element(struct value *value, uint64_t index, struct failure *err)
{
	if (value->type.kind == TYPE_ARRAY) {
		if (value->type.size && index >= value->type.size)
			return refuse(err, "the array has only %" PRIu64 " elements",
				      value->type.size);
	} else if (!type_is_pointer(&value->type)) {
		return refuse(err, "it is neither a pointer nor an array");
	} else if (place_follow(&value->place, value->scope->word_size, err) < 0) {
		return -EINVAL;
	}
	value->type = type_bare(type_inner(&value->type));
	value->place.offset =
		(int64_t)((uint64_t)value->place.offset + index * type_size(value->type));
	return value->type.kind == TYPE_VOID ? refuse(err, "it points at void") : 0;
}

// A bitfield is read as part of a unit, an integer of the member's type:
//
//   structure          unit             field
//   |<- `unit` bytes ->|<- bit_offset ->|<- bits ->|      |
void value_enter_member(struct value *value, const struct type_member *member)
{
	value->type = type_bare(member->type);
	value->bits = member->bits;
	// No integer is wider than 16 bytes, whatever a damaged file says.
	uint64_t size = member->bits && value->type.size <= 16 ? MAX(value->type.size, 1) : 1;
	uint64_t unit = member->number / 8 / size * size;
	// In a packed structure a field can cross the end of an aligned unit.
	if (member->number + member->bits > 8 * (unit + size))
		unit = member->number / 8;
	value->bit_offset = member->number - 8 * unit;
	value->place.offset = (int64_t)((uint64_t)value->place.offset + unit);
}

static bool select_member(struct value *value, const char *name, int depth)
{
	if (depth >= MAX_DEPTH / 4 || !type_has_members(&value->type))
		return false;
	AUTO(type_members_deinit) struct type_members members = type_members(&value->type);
	FOR_EACH(member, members.items, members.count) {
		if (member->name && text_equal(member->name, name)) {
			value_enter_member(value, member);
			return true;
		}
	}
	// Base classes and anonymous structures and unions have no name.
	FOR_EACH(member, members.items, members.count) {
		struct value inner = *value;
		value_enter_member(&inner, member);
		if (!member->name && select_member(&inner, name, depth + 1)) {
			*value = inner;
			return true;
		}
	}
	return false;
}

bool value_select_member(struct value *value, const char *name)
{
	return select_member(value, name, 0);
}
