// Parses an event's format file, events/GROUP/NAME/format:
//
//   ID: 316
//   format:
//           field:int common_pid;           offset:4;  size:4;  signed:1;
//           field:__data_loc char[] name;   offset:8;  size:4;  signed:0;
//
//   print fmt: "name=%s", __get_str(name)
//
// The parser records what is declared. translate/field_types.h decides what a field means.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/failure.h"
#include "base/string_list.h"

enum {
	FORMAT_MAX_FIELDS = 1024,
	FORMAT_MAX_NAME = 255
};

// Where a field's data is.
enum field_location {
	LOCATION_INLINE,
	LOCATION_DATA_LOC, // the field holds a length and an offset from the start of the record
	LOCATION_REL_LOC,  // the same, but the offset counts from the end of the field
};

struct field_format {
	char *name;
	char *type; // of one element: no location, attributes or brackets; pointers end in " *"
	enum field_location location;
	uint32_t offset, size;
	bool is_signed;
	uint32_t dimensions;   // pairs of brackets
	uint32_t bounds[2];    // of the first two; 0 where it is not a plain number
	bool printed_as_mask;  // the print format treats the field as a bitmap
	bool printed_as_array; // the print format uses its bytes, and never as a string
};

struct event_format {
	char *group, *name;
	uint16_t id;
	struct field_format *fields;
	size_t field_count;
	struct strings unreadable; // declarations that name no field
};

// Fails if the text has no ID, no fields, too many, or one without a usable offset and size. There
// is then nothing to free. The format keeps no pointer to the arguments.
int format_parse(struct event_format *format, const char *group, const char *name, const char *text,
		 struct failure *err);
void format_deinit(struct event_format *format);

bool format_is(const struct event_format *format, const char *group, const char *name);

// NULL if there is no such field.
const struct field_format *format_field(const struct event_format *format, const char *name);

// True for the fields that every event starts with.
bool field_is_common(const struct field_format *field);

// Reads the number after the first `attribute`, such as "size:", in the text. Returns false if
// there is none, or if it is above PAGE_MAX_SIZE.
bool format_attribute(const char *text, const char *attribute, uint32_t *value);
