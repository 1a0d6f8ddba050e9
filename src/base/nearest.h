// Picks the candidate that a misspelt name most likely meant.
#pragma once

#include <stddef.h>

struct nearest {
	const char *wanted; // set this and zero the rest
	const char *best;   // one of the candidates, borrowed; NULL until one is offered
	size_t distance;    // edits between the two, ignoring letter case
};

void nearest_offer(struct nearest *nearest, const char *candidate);
