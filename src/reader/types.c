#include "reader/types.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/hash.h"
#include "base/text.h"
#include "ftrace/translate/field_types.h"
#include "ftrace/translate/known_events.h"
#include "trace_numbers.h"
#include "wire/reader.h"

enum {
	MAX_BYTES = 64 << 20,
	// Perfetto's messages have no field for the name of a function that they point at. We add
	// one, with this number plus that of the pointer's field.
	FIRST_SYMBOL_NUMBER = 256,
	MAX_NAME_TRIES = 10, // suffixes for a repeated name; then they leap, to bound the work
};

void event_types_deinit(struct event_types *types)
{
	FOR_EACH(place, types->items, types->count) {
		struct event_type *type = *place;
		FOR_EACH(field, type->fields, type->field_count)
			free(field->name);
		free(type->fields);
		free(type->blank);
		free(type->by_number);
		free(type->group);
		free(type->name);
		free(type->state_letters);
		buffer_deinit(&type->descriptor);
		free(type);
	}
	free(types->items);
	map_deinit(&types->by_hash);
}

// Takes ownership of both names.
static struct event_type *add_type(struct event_types *types, char *group, char *name)
{
	struct event_type *type = xcalloc(1, sizeof(*type));
	type->group = group;
	type->name = name;
	type->name_size = strlen(name);
	type->index = (uint32_t)types->count;
	*APPEND(types->items, types->count) = type;
	return type;
}

static int16_t index_of(const struct event_type *type, const char *name)
{
	FOR_EACH(field, type->fields, type->field_count)
		if (name && text_equal(field->name, name))
			return (int16_t)(field - type->fields);
	return -1;
}

// Takes ownership of the field's name. `size` is that of its integers in bytes, or 0 if it is
// unknown. A field whose number is too high or already in use is left out.
static void add_field(struct event_type *type, struct type_field field, uint64_t size)
{
	if (field.number > TYPE_MAX_FIELDS || type_field_numbered(type, field.number)) {
		free(field.name);
		return;
	}
	// A kernel's format can have a name twice, and other producers keep both. The second
	// becomes NAME_2.
	AUTO_FREE char *wanted = index_of(type, field.name) < 0 ? NULL : TAKE_PTR(field.name);
	for (size_t number = 2; wanted && (!field.name || index_of(type, field.name) >= 0);
	     number += number < MAX_NAME_TRIES ? 1 : type->field_count) {
		free(field.name);
		field.name = xasprintf("%s_%zu", wanted, number);
	}
	type->has_symbols |= field.symbol_number != 0;
	size_t count = type->field_count;
	*APPEND(type->blank, count) =
		(struct value){ .name = span_of_text(field.name),
				.has_plain_name = text_only_has(field.name, TEXT_IDENTIFIER),
				.size = size == 1 || size == 2 || size == 4 ? (uint8_t)size : 8 };
	*APPEND(type->fields, type->field_count) = field;
	while (type->number_count <= field.number)
		*APPEND(type->by_number, type->number_count) = 0;
	type->by_number[field.number] = (uint16_t)type->field_count;
}

static void assign_role(struct event_type *type)
{
#define AS_ROW(id, group, name, ...) { ROLE_##id, group, name, { __VA_ARGS__ } },
	static const struct {
		enum event_role role;
		const char *group, *name, *operands[ROLE_MAX_OPERANDS];
	} roles[] = { EVENT_ROLES(AS_ROW) };
	FOR_EACH(row, roles, ARRAY_SIZE(roles)) {
		// Without a group, a glob could match the event of another.
		if (*type->group ? !text_equal(row->group, type->group) ||
					   fnmatch(row->name, type->name, 0) != 0
				 : !text_equal(row->name, type->name))
			continue;
		type->role = row->role;
		for (int i = 0; i < ROLE_MAX_OPERANDS; i++)
			type->operands[i] = index_of(type, row->operands[i]);
	}
}

// Links each integer field NAME to the text field NAME_symbol, if the type has both.
static void link_symbol_fields(struct event_type *type)
{
	FOR_EACH(symbol, type->fields, type->field_count) {
		if (symbol->kind != VALUE_TEXT || !text_ends_with(symbol->name, "_symbol"))
			continue;
		AUTO_FREE char *name =
			xstrndup(symbol->name, strlen(symbol->name) - strlen("_symbol"));
		int index = index_of(type, name);
		if (index >= 0 && type->fields[index].kind == VALUE_UNSIGNED) {
			type->fields[index].symbol_number = symbol->number;
			type->has_symbols = true;
		}
	}
}

static struct event_type *finish_type(struct event_types *types, struct event_type *type)
{
	assign_role(type);
	// An estimate of the type's memory, for the limit.
	types->bytes += sizeof(*type) + 2 * type->descriptor.size + 2 * type->number_count +
			type->field_count * (sizeof(struct value) + sizeof(struct type_field));
	return type;
}

static bool has_room(const struct event_types *types)
{
	return types->count < TYPES_MAX && types->bytes < MAX_BYTES;
}

static void add_known_field(struct event_type *type, const struct known_field *known)
{
	struct type_field field = { .name = xstrdup(known->name),
				    .number = known->number,
				    .kind = VALUE_UNSIGNED,
				    .form = FORM_PLAIN };
	uint64_t size = known->target & (TO_INT32 | TO_UINT32) ? 4 : 8;
	if (known->target == TO_STRING) {
		field.kind = VALUE_TEXT;
	} else if (known->target == TO_BYTES) {
		field.form = FORM_BYTES;
		size = 1;
	} else if (known->target == TO_REPEATED) {
		field.form = FORM_REPEATED;
	} else if (known->target & (TO_INT32 | TO_INT64)) {
		field.kind = VALUE_SIGNED;
	}
	add_field(type, field, size);
}

// Takes a FieldDescriptorProto. All but its name, number and type are our own additions.
static void add_described_field(struct event_type *type, struct span described)
{
#define GET(name) wire_get_uint(described, FIELD_DESCRIPTOR_PROTO_##name)
	struct type_field field = { .name = wire_get_string(described, FIELD_DESCRIPTOR_PROTO_NAME),
				    .number = (uint32_t)MIN(GET(NUMBER), UINT32_MAX),
				    .fixed_length = (uint32_t)GET(FIXED_LENGTH),
				    .symbol_number =
					    (uint32_t)MIN(GET(SYMBOL_FIELD), TYPE_MAX_FIELDS) };
	uint64_t wire = GET(TYPE), shape = GET(SHAPE), size = GET(INTEGER_SIZE);
#undef GET
	if (wire == FIELD_DESCRIPTOR_PROTO_TYPE_BYTES) {
		field.kind = VALUE_UNSIGNED;
		field.form = FORM_BYTES;
		size = 1;
	} else if (wire == FIELD_DESCRIPTOR_PROTO_TYPE_STRING) {
		if (shape == FIELD_DESCRIPTOR_PROTO_SHAPE_UNSIGNED_LIST)
			field.kind = VALUE_UNSIGNED;
		else if (shape == FIELD_DESCRIPTOR_PROTO_SHAPE_SIGNED_LIST)
			field.kind = VALUE_SIGNED;
		else
			field.kind = VALUE_TEXT;
		field.form = shape ? FORM_TEXT_LIST : FORM_PLAIN;
	} else if (wire == FIELD_DESCRIPTOR_PROTO_TYPE_INT64 ||
		   wire == FIELD_DESCRIPTOR_PROTO_TYPE_SINT64) {
		field.kind = VALUE_SIGNED;
		field.form = wire == FIELD_DESCRIPTOR_PROTO_TYPE_SINT64 ? FORM_ZIGZAG : FORM_PLAIN;
	} else {
		field.kind = shape ? VALUE_ADDRESS : VALUE_UNSIGNED;
	}
	struct span letters = wire_get_bytes(described, FIELD_DESCRIPTOR_PROTO_STATE_LETTERS);
	if (letters.size && !type->state_letters)
		type->state_letters = xstrndup(letters.data, MIN(letters.size, FORMAT_MAX_STATES));
	type->has_success |= text_equal(field.name, "success");
	add_field(type, field, size);
}

// Adds the described fields that stand before a field of the message, or in its place. Returns true
// if there is one of the latter.
static bool add_extras_at(struct event_type *type, const struct known_field *known,
			  struct span extras)
{
	bool is_replaced = false;
	FOR_EACH_NUMBERED(extra, extras, DESCRIPTOR_PROTO_FIELD) {
		bool has_name =
			span_equal(wire_get_bytes(extra->bytes, FIELD_DESCRIPTOR_PROTO_NAME),
				   span_of_text(known->name));
		is_replaced |= has_name;
		if (has_name ||
		    wire_get_uint(extra->bytes, FIELD_DESCRIPTOR_PROTO_BEFORE) == known->number)
			add_described_field(type, extra->bytes);
	}
	return is_replaced;
}

// Without a descriptor, the fields that may hold a function's id are known only by their names.
static void add_symbol_fields(struct event_type *type, const struct known_event *known)
{
	FOR_EACH(field, known->fields, known->field_count)
		if (known_field_is_symbol(field))
			add_field(type,
				  (struct type_field){ .name = xasprintf("%s_symbol", field->name),
						       .number = FIRST_SYMBOL_NUMBER +
								 (uint32_t)field->number,
						       .kind = VALUE_TEXT },
				  0);
	link_symbol_fields(type);
}

static struct event_type *make_numbered(struct event_types *types, uint32_t number,
					struct span extras)
{
	size_t count;
	const struct known_event *all = known_events(&count);
	FOR_EACH(known, all, count) {
		if (known->number != number)
			continue;
		struct event_type *type =
			add_type(types, xstrdup(known->group), xstrdup(known->name));
		FOR_EACH(field, known->fields, known->field_count)
			if (!add_extras_at(type, field, extras))
				add_known_field(type, field);
		if (!extras.size)
			add_symbol_fields(type, known);
		return type;
	}
	if (number != FTRACE_EVENT_KPROBE_EVENT)
		return add_type(types, xstrdup(""), xasprintf("unknown_event_%" PRIu32, number));
	struct event_type *type = add_type(types, xstrdup("kprobes"), xstrdup("kprobe_event"));
	add_field(type,
		  (struct type_field){ .name = xstrdup("name"),
				       .number = KPROBE_EVENT_NAME,
				       .kind = VALUE_TEXT },
		  0);
	add_field(type,
		  (struct type_field){ .name = xstrdup("type"),
				       .number = KPROBE_EVENT_TYPE,
				       .kind = VALUE_UNSIGNED },
		  1);
	return type;
}

// A field that the type has already is left out.
static void add_descriptor(struct event_types *types, struct event_type *type, uint64_t hash,
			   struct span descriptor)
{
	buffer_append(&type->descriptor, descriptor.data, descriptor.size);
	FOR_EACH_NUMBERED(field, descriptor, DESCRIPTOR_PROTO_FIELD)
		add_described_field(type, field->bytes);
	map_set(&types->by_hash, hash, (uintptr_t)type);
}

struct event_type *event_types_numbered(struct event_types *types, uint32_t number,
					struct span extras)
{
	uint64_t hash = hash_bytes(number, extras);
	struct event_type *type = map_get_pointer(&types->by_hash, hash);
	if (type && type->number == number && span_equal(span_of(&type->descriptor), extras))
		return type;
	if (!has_room(types))
		return NULL;
	type = make_numbered(types, number, extras);
	type->number = number;
	add_descriptor(types, type, hash, extras);
	return finish_type(types, type);
}

struct event_type *event_types_described(struct event_types *types, struct span group,
					 struct span descriptor)
{
	uint64_t hash = hash_bytes(hash_bytes(0, group), descriptor);
	struct event_type *type = map_get_pointer(&types->by_hash, hash);
	if (type && !type->number && span_equal(span_of(&type->descriptor), descriptor))
		return type;
	if (!has_room(types))
		return NULL;
	type = add_type(types, span_to_text(group),
			wire_get_string(descriptor, DESCRIPTOR_PROTO_NAME));
	types->bytes += group.size;
	add_descriptor(types, type, hash, descriptor);
	if (wire_get_uint(descriptor, DESCRIPTOR_PROTO_VERSION) < DESCRIPTOR_VERSION)
		link_symbol_fields(type);
	return finish_type(types, type);
}
