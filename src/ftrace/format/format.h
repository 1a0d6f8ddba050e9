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
#include "ftrace/format/event_format.h"

// Fails if the text has no ID, no fields, too many, or one without a usable offset and size. There
// is then nothing to free. The format keeps no pointer to the arguments.
int format_parse(struct event_format *format, const char *group, const char *name, const char *text,
		 struct failure *err);
void format_deinit(struct event_format *format);

bool format_is(const struct event_format *format, const char *group, const char *name);

// NULL if there is no such field.
const struct field_format *format_field(const struct event_format *format, const char *name);

// Returns `wanted`, or else the first of WANTED_2, WANTED_3 and so on that no field has. The caller
// frees it.
char *format_unused_name(const struct event_format *format, const char *wanted);

// Reads the number after the first `attribute`, such as "size:", in the text. Returns false if
// there is none, or if it is above PAGE_MAX_SIZE.
bool format_attribute(const char *text, const char *attribute, uint32_t *value);
