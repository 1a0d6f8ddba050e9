// The lines of `dump` and `watch`.
#pragma once

#include "inspect/field_names.h"

enum line_style {
	LINES_NAMED,
	LINES_RAW,
	LINES_JSON
};

// Set the style, and zero the rest.
struct printer {
	enum line_style style;
	struct field_names names;
	struct buffer text; // the owner writes it out
};

void printer_deinit(struct printer *printer);
void printer_add(struct printer *printer, struct machine *machine, struct event *event);
