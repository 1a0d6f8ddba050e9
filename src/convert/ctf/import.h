// Converts CTF traces, which libbabeltrace2 reads in a process of its own: it can abort on bad
// input.
#pragma once

#include "reader/conversion.h"

// Each folder has a metadata file. Fails only if nothing can be converted.
int ctf_import(struct conversion *conversion, const struct strings *folders, struct failure *err);
