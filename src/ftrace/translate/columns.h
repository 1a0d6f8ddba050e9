// The columns of an event are its own fields, and after them those that we add to explain a field:
//
//   FIELD_symbol   the function that it points at, or for a stack a list of them
//   FIELD_bytes    its bytes, where its text leaves some out
//
// If the event has a field of such a name itself, ours gets a number, as in FIELD_symbol_2.
#pragma once

#include "ftrace/translate/plan_builder.h"

struct column {
	struct field_access access;
	char *name;
	const struct field_format *field; // that it is or explains
	uint32_t number;		  // in the event's message; the plan chooses it
};

// A zeroed struct is empty.
struct columns {
	struct column *items;
	size_t count;
};

void columns_deinit(struct columns *columns);
// Adds the event's own fields.
void columns_add_own(struct columns *columns, const struct builder *b);
// Adds a column that writes the field of items[index] as `type`, and is named with the suffix.
void columns_add_explanation(struct columns *columns, const struct builder *b, size_t index,
			     enum field_type type, const char *suffix);
// Adds FIELD_symbol, if items[index] may hold code, and FIELD_bytes, if it may be binary.
void columns_add_symbol(struct columns *columns, const struct builder *b, size_t index);
void columns_add_bytes(struct columns *columns, const struct builder *b, size_t index);

// The column with the function's name for a pointer, or NULL.
const struct column *columns_symbol_of(const struct columns *columns, const struct column *pointer);

// Appends the fields of the column's FieldDescriptorProto.
void column_describe(const struct column *column, const struct builder *b, struct buffer *out);
