// The types of the kernel events that a trace has: Perfetto's own messages, and self-described
// ones.
#pragma once

#include "base/map.h"
#include "reader/event.h"

enum {
	TYPES_MAX = 1 << 16,
	TYPE_MAX_FIELDS = 2047
};

enum field_form {
	FORM_PLAIN,	// one number or text
	FORM_TEXT_LIST, // a list, written as a string: {7,8,9} or {"a","b"}
	FORM_BYTES,	// a list of bytes
	FORM_REPEATED,	// a list, as a repeated field
	FORM_ZIGZAG,	// one signed number, as a sint64
};

struct type_field {
	char *name;
	uint32_t number;
	uint8_t kind;	       // enum value_kind; of the elements, unless the form is plain
	uint8_t form;	       // enum field_form
	uint32_t fixed_length; // of a list that is an array in the kernel; else 0
	// If the value may be the id of an interned function, the number of the field for its name.
	uint32_t symbol_number;
};

// A zeroed struct is empty.
struct event_types {
	struct event_type **items;
	size_t count, bytes;
	struct map by_hash; // of the number or the group, and the descriptor
};

void event_types_deinit(struct event_types *types);

// These find a type, or make it, and return NULL past the limits. The first takes a field number of
// FtraceEvent and the DescriptorProto of its extra fields, which may be empty; an unknown number
// gets a type with no other fields. The second takes the DescriptorProto of a self-described event.
struct event_type *event_types_numbered(struct event_types *types, uint32_t number,
					struct span extras);
struct event_type *event_types_described(struct event_types *types, struct span group,
					 struct span descriptor);

// The index of the field of that number plus 1, or 0 if there is no such field.
static inline size_t type_field_place(const struct event_type *type, uint64_t number)
{
	return number < type->number_count ? type->by_number[number] : 0;
}

static inline const struct type_field *type_field_numbered(const struct event_type *type,
							   uint64_t number)
{
	size_t place = type_field_place(type, number);
	return place ? &type->fields[place - 1] : NULL;
}
