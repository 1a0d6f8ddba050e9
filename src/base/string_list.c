#include "base/string_list.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

void strings_deinit(struct strings *list)
{
	FOR_EACH(item, list->items, list->count)
		free(*item);
	free(list->items);
	*list = (struct strings){ 0 };
}

void strings_addf(struct strings *list, const char *format, ...)
{
	struct buffer text = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	*APPEND(list->items, list->count) = buffer_text(&text);
}

void strings_add(struct strings *list, const char *text)
{
	*APPEND(list->items, list->count) = xstrdup(text);
}

bool strings_contain(const struct strings *list, const char *text)
{
	FOR_EACH(item, list->items, list->count)
		if (strcmp(*item, text) == 0)
			return true;
	return false;
}

static int compare(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
	if (!list->count)
		return;
	qsort(list->items, list->count, sizeof(*list->items), compare);
	size_t kept = 1;
	for (size_t i = 1; i < list->count; i++) {
		if (strcmp(list->items[i], list->items[kept - 1]) == 0)
			free(list->items[i]);
		else
			list->items[kept++] = list->items[i];
	}
	list->count = kept;
}

char *strings_join(const struct strings *list, const char *separator)
{
	struct buffer text = { 0 };
	for (size_t i = 0; i < list->count; i++)
		buffer_printf(&text, "%s%s", i ? separator : "", list->items[i]);
	return buffer_text(&text);
}
