#include "cli/table.h"

#include <stdio.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/text.h"

static void print_object(const struct table *table, const char *const *cells)
{
	AUTO(buffer_deinit) struct buffer object = { 0 };
	json_open(&object, NULL, '{');
	for (size_t i = 0; table->keys[i]; i++)
		json_string(&object, table->keys[i], cells[i]);
	printf("%s%s}", table->row_count ? ",\n" : "[", buffer_text(&object));
}

static void print_line(const struct table *table, const char *const *cells)
{
	AUTO(buffer_deinit) struct buffer line = { 0 };
	for (size_t i = 0; table->keys[i]; i++) {
		if (table->shown_count && i == table->shown_count)
			break;
		if (!cells[i])
			continue;
		if (line.size)
			buffer_append(&line, "\t", 1);
		text_append_printable(&line, cells[i], strlen(cells[i]));
	}
	puts(buffer_text(&line));
}

void table_print_row(struct table *table, const char *const *cells)
{
	if (table->as_json)
		print_object(table, cells);
	else
		print_line(table, cells);
	table->row_count++;
}

void table_finish(struct table *table)
{
	if (table->as_json)
		puts(table->row_count ? "]" : "[]");
}
