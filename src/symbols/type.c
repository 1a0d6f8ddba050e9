#include "symbols/type.h"

#include <stdlib.h>

void type_members_deinit(struct type_members *members)
{
	free(members->items);
}

struct type_members type_members(const struct type *type)
{
	struct type_members members = { 0 };
	if (type->reader)
		type->reader->list_members(type, &members);
	return members;
}

struct type type_inner(const struct type *type)
{
	return type->reader ? type->reader->inner(type) : (struct type){ 0 };
}

struct type type_bare(struct type type)
{
	for (int depth = 0; type.kind >= TYPE_ALIAS; depth++)
		type = depth < MAX_DEPTH ? type_inner(&type) : (struct type){ 0 };
	return type;
}

uint64_t type_size(struct type type)
{
	uint64_t count = 1;
	for (int depth = 0; (type = type_bare(type)).kind == TYPE_ARRAY && depth < MAX_DEPTH;
	     depth++) {
		count *= type.size;
		type = type_inner(&type);
	}
	return count * type.size;
}

static void spell(struct type type, int depth, struct buffer *out)
{
	static const char *const prefixes[TYPE_QUALIFIED + 1] = { [TYPE_CONST] = "const ",
								  [TYPE_STRUCT] = "struct ",
								  [TYPE_UNION] = "union ",
								  [TYPE_ENUM] = "enum " };
	static const char *const suffixes[TYPE_QUALIFIED + 1] = { [TYPE_POINTER] = " *",
								  [TYPE_REFERENCE] = " &",
								  [TYPE_ARRAY] = "[]",
								  [TYPE_FUNCTION] = " ()" };
	if (prefixes[type.kind])
		buffer_printf(out, "%s", prefixes[type.kind]);
	if (type.name || type.kind == TYPE_VOID || depth == MAX_DEPTH) {
		buffer_printf(out, "%s", type.name ? type.name : "void");
		return;
	}
	if (!type_has_members(&type) && type.kind != TYPE_ENUM)
		spell(type_inner(&type), depth + 1, out);
	if (suffixes[type.kind])
		buffer_printf(out, "%s", suffixes[type.kind]);
}

void type_spell(struct type type, struct buffer *out)
{
	spell(type, 0, out);
}
