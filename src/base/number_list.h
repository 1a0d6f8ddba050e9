// A list of numbers, such as those of CPUs or threads.
#pragma once

#include <stddef.h>
#include <stdint.h>

// A zeroed struct is empty.
struct numbers {
	uint32_t *items;
	size_t count;
};

void numbers_deinit(struct numbers *list);
void numbers_sort(struct numbers *list);
