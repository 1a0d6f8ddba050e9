#include "base/number_list.h"

#include <stdlib.h>

void numbers_deinit(struct numbers *list)
{
	free(list->items);
	*list = (struct numbers){ 0 };
}

static int compare_numbers(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	return (left > right) - (left < right);
}

void numbers_sort(struct numbers *list)
{
	if (list->count)
		qsort(list->items, list->count, sizeof(*list->items), compare_numbers);
}
