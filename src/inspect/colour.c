#include "inspect/colour.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

static bool is_on;

void colour_follow_terminal(void)
{
	is_on = isatty(STDOUT_FILENO) && !*or_empty(getenv("NO_COLOR")) &&
		!text_equal(or_empty(getenv("TERM")), "dumb");
}

void colour_append_line(struct buffer *out, enum colour colour, const char *format, ...)
{
	if (is_on && colour)
		buffer_printf(out, "\033[%dm", (int)colour);
	va_list arguments;
	va_start(arguments, format);
	text_append_vline(out, format, arguments);
	va_end(arguments);
	if (!is_on || !colour)
		return;
	out->size--; // the newline
	buffer_printf(out, "\033[m\n");
}
