// A list of owned strings. A zeroed struct is an empty list.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/macros.h"

struct strings {
	char **items;
	size_t count;
};

void strings_deinit(struct strings *list);

PRINTF_LIKE(2, 3) void strings_addf(struct strings *list, const char *format, ...);
void strings_add(struct strings *list, const char *text);
bool strings_contain(const struct strings *list, const char *text);

// Sorts bytewise and removes repeats.
void strings_sort(struct strings *list);

// The items with `separator` between them. The caller frees the result.
char *strings_join(const struct strings *list, const char *separator);
