#include "inspect/csv.h"

#include <ctype.h>
#include <inttypes.h>

#include "analysis/counters.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "inspect/lines.h"

// A spreadsheet runs a cell that starts with one of "=+-@", also in quotes, and turns digits into a
// number or a date. An apostrophe keeps it text. Where the semicolon separates cells, one can begin
// inside our quotes.
static void add_cell(struct buffer *out, const char *text)
{
	buffer_append(out, "\"", 1);
	bool may_begin_cell = true;
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		buffer_append(out, "'",
			      may_begin_cell && *at < 0x80 && !isalpha(*at) && *at != '_');
		buffer_append(out, "\"", *at == '"');
		buffer_append(out, at, 1);
		may_begin_cell = *at == ';';
	}
	buffer_append(out, "\"", 1);
}

bool csv_add_counter(struct buffer *out, const struct event *event, struct buffer *scratch)
{
	struct value value;
	if (!counter_of(event, scratch, &value))
		return false;
	AUTO(buffer_deinit) struct buffer name = { 0 };
	if (event->machine) {
		text_append_printable(&name, event->machine, strlen(event->machine));
		buffer_printf(&name, ": ");
	}
	text_append_printable(&name, (const char *)scratch->data, scratch->size);
	buffer_printf(out, "%" PRIu64 ".%09" PRIu64 ",", event->time / NS_PER_S,
		      event->time % NS_PER_S);
	add_cell(out, buffer_text(&name));
	buffer_append(out, ",", 1);
	line_add_number(out, &value, false);
	buffer_append(out, "\n", 1);
	return true;
}
