// Appends an event as one line. No bytes of a trace can end the line or act on a terminal.
#pragma once

#include "reader/event.h"

enum {
	LINES_JSON_VERSION = 1
};

void line_of_text(struct buffer *out, const struct event *event);
void line_of_json(struct buffer *out, const struct event *event);
