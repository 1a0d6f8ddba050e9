// The messages and enums that can be written in text format, generated from protos/.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/nearest.h"

enum schema_kind {
	SCHEMA_BOOL,
	SCHEMA_INT32,
	SCHEMA_INT64,
	SCHEMA_UINT32,
	SCHEMA_UINT64,
	SCHEMA_SINT32,
	SCHEMA_SINT64,
	SCHEMA_FIXED32,
	SCHEMA_FIXED64,
	SCHEMA_SFIXED32,
	SCHEMA_SFIXED64,
	SCHEMA_FLOAT,
	SCHEMA_DOUBLE,
	SCHEMA_STRING,
	SCHEMA_BYTES,
	SCHEMA_ENUM,
	SCHEMA_MESSAGE,
};

// A message or an enum.
struct schema_type {
	const char *name;
	const struct schema_member *members;
	size_t member_count;
};

// A field of a message, or a value of an enum, which has only a name and a number.
struct schema_member {
	const char *name;
	int32_t number;
	uint16_t type; // for schema_type_of
	uint8_t kind;  // enum schema_kind
	bool repeated;
};

// Finds a type by a name such as "TraceConfig", or returns NULL. Types last as long as the program.
const struct schema_type *schema_find(const char *name);

// The field or enum value of that number, or NULL.
const struct schema_member *schema_member_numbered(const struct schema_type *type, uint64_t number);

// The field or enum value whose name is nearest to a misspelt one.
struct nearest schema_nearest_member(const struct schema_type *type, const char *name);

// The type of a message or enum field.
const struct schema_type *schema_type_of(const struct schema_member *field);
