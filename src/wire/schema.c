#include "wire/schema.h"

#include "base/text.h"

#include "schema_tables.inc"

const struct schema_type *schema_find(const char *name)
{
	FOR_EACH(type, types, ARRAY_SIZE(types))
		if (text_equal(schema_name(type->name), name))
			return type;
	return NULL;
}

const char *schema_name(uint32_t name)
{
	return names + name;
}

const struct schema_member *schema_members(const struct schema_type *type)
{
	return members + type->first_member;
}

const struct schema_type *schema_type_of(const struct schema_member *field)
{
	return types + field->type;
}
