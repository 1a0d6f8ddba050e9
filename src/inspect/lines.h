// Appends an event as one line. No bytes of a trace can end the line or act on a terminal.
#pragma once

#include "reader/event.h"

enum {
	LINES_JSON_VERSION = 1
};

// In the manner of the kernel's trace file: task, CPU, time, name, and each field as field=value.
void line_of_text(struct buffer *out, const struct event *event, bool shows_context);
// As one JSON object.
void line_of_json(struct buffer *out, const struct event *event);
// Appends just a counter's value, which is a signed integer or a real.
void line_add_number(struct buffer *out, const struct value *value, bool is_json);
