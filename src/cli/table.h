// Prints results that are a list of rows to standard output: either as lines with tabs between the
// cells, or as a JSON array of objects.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The caller sets all but row_count, which starts at 0.
struct table {
	const char *const *keys; // the columns' names in JSON; ends with NULL
	bool as_json;
	size_t shown_count; // how many of the first columns a line shows; 0 for all
	size_t row_count;
};

// `cells` has one entry for each key. A line leaves out a cell that is NULL.
void table_print_row(struct table *table, const char *const *cells);

// Must follow the last row, even if there was none.
void table_finish(struct table *table);
