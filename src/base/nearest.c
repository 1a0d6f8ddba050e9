#include "base/nearest.h"

#include <ctype.h>
#include <string.h>

#include "base/macros.h"

enum {
	MAX_COMPARED = 127
};

// The Levenshtein distance, computed with one row of its matrix at a time.
static size_t edit_distance(const char *a, const char *b)
{
	size_t a_size = strnlen(a, MAX_COMPARED), b_size = strnlen(b, MAX_COMPARED);
	unsigned row[MAX_COMPARED + 1];
	for (unsigned j = 0; j <= b_size; j++)
		row[j] = j;
	for (unsigned i = 1; i <= a_size; i++) {
		unsigned diagonal = row[0];
		row[0] = i;
		for (size_t j = 1; j <= b_size; j++) {
			unsigned differ = tolower((unsigned char)a[i - 1]) !=
					  tolower((unsigned char)b[j - 1]);
			unsigned replace = diagonal + differ, skip = MIN(row[j], row[j - 1]) + 1;
			diagonal = row[j];
			row[j] = MIN(replace, skip);
		}
	}
	return row[b_size];
}

void nearest_consider(struct nearest *nearest, const char *candidate)
{
	size_t distance = edit_distance(nearest->wanted, candidate);
	if (!nearest->best || distance < nearest->distance) {
		nearest->best = candidate;
		nearest->distance = distance;
	}
}
