// Picks the candidate that a misspelt name most likely meant.
#pragma once

#include <stddef.h>

struct nearest {
	const char *wanted; // set this and zero the rest
	const char *best;   // one of the candidates, borrowed; NULL before the first
	size_t distance;    // edits between the two, ignoring letter case
};

// Makes the candidate the best one if it is nearer than every earlier one.
void nearest_consider(struct nearest *nearest, const char *candidate);
