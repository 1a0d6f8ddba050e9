// From a definition's location to places in the code, each of them the start of an instruction.
#pragma once

#include "probe/definition.h"
#include "probe/target.h"
#include "symbols/debug_sites.h"

// Fills an empty list with the sites of a definition, which must not name an SDT marker. Fails if
// there are none. Whatever the outcome, the caller frees sites->items.
int sites_find(struct target *target, const struct definition *definition, struct sites *sites,
	       struct strings *notices, struct failure *err);
