#include "wire/schema.h"

#include "base/text.h"
#include "wire/packed_table.h"
#include "wire/varint.h"

#include "schema_tables.inc"

static struct schema_type types[TYPE_COUNT];
static struct schema_member members[MEMBER_COUNT];

// The generator lists each type, followed by its members, in two tables that are read in step:
//
//             names    numbers, as varints
//   a type    name     member count
//   a member  name     its number less the previous member's
//                      2 * its index into `kinds`, plus 1 if it is repeated
//                      the index of its type
static void unpack(void)
{
	const char *name = (const char *)packed_table_open(&names);
	const uint8_t *number = packed_table_open(&numbers);
	struct schema_member *member = members;
	FOR_EACH(type, types, TYPE_COUNT) {
		type->name = packed_take_name(&name);
		type->members = member;
		type->member_count = (size_t)varint_take_trusted(&number);
		uint32_t last = 0;
		for (; member < type->members + type->member_count; member++) {
			member->name = packed_take_name(&name);
			last += (uint32_t)varint_take_trusted(&number);
			member->number = (int32_t)last;
			uint64_t form = varint_take_trusted(&number);
			member->kind = kinds[form / 2];
			member->repeated = form % 2;
			member->type = (uint16_t)varint_take_trusted(&number);
		}
	}
}

const struct schema_type *schema_find(const char *name)
{
	if (!types->name)
		unpack();
	FOR_EACH(type, types, TYPE_COUNT)
		if (text_equal(type->name, name))
			return type;
	return NULL;
}

const struct schema_member *schema_member_numbered(const struct schema_type *type, uint64_t number)
{
	FOR_EACH(member, type->members, type->member_count)
		if ((uint64_t)member->number == number)
			return member;
	return NULL;
}

struct nearest schema_nearest_member(const struct schema_type *type, const char *name)
{
	struct nearest nearest = { .wanted = name };
	FOR_EACH(member, type->members, type->member_count)
		nearest_consider(&nearest, member->name);
	return nearest;
}

const struct schema_type *schema_type_of(const struct schema_member *field)
{
	return types + field->type;
}
