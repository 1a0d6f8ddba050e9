// Colour for the reports.
#pragma once

#include "base/buffer.h"
#include "base/macros.h"

enum colour {
	COLOUR_NONE,
	COLOUR_BOLD = 1,
	COLOUR_RED = 31,
	COLOUR_GREEN = 32,
};

// Switches colour on if standard output is a terminal that has it, unless NO_COLOR is set.
void colour_follow_terminal(void);

// As text_append_line, so the only escapes are those of the colour.
PRINTF_LIKE(3, 4)
void colour_append_line(struct buffer *out, enum colour colour, const char *format, ...);
