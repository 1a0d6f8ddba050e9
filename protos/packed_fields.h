// protobuf-c describes each field in 72 bytes, nearly all zeros, which would be a twentieth of a
// board's program. tools/codegen/pack_fields.py stores 12, and the tables are filled at the start.
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

struct field_table {
	ProtobufCFieldDescriptor *fields; // NULL ends a list of tables
	size_t count;
};

struct packed_field {
	uint16_t id;
	uint8_t label, type;
	uint16_t quantifier_offset, offset;
	uint8_t flags;
	bool has_descriptor, has_default; // each takes the next of the pointers
};

static inline void unpack_fields(const struct field_table *table, const struct packed_field *packed,
				 const void *const *pointers)
{
	for (; table->fields; table++) {
		for (size_t i = 0; i < table->count; i++, packed++) {
			ProtobufCFieldDescriptor *field = &table->fields[i];
			field->id = packed->id;
			field->label = packed->label;
			field->type = packed->type;
			field->quantifier_offset = packed->quantifier_offset;
			field->offset = packed->offset;
			field->flags = packed->flags;
			field->descriptor = packed->has_descriptor ? *pointers++ : NULL;
			field->default_value = packed->has_default ? *pointers++ : NULL;
		}
	}
}
