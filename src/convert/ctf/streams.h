// Has libbabeltrace2 read CTF folders, and merges their streams by time. Its own muxer would refuse
// clocks that differ, and end all streams at the first error in one.
//
// This runs in a process that ends with it, so neither it nor the mapper frees what it keeps.
#pragma once

#include "reader/conversion.h"

// Repaired copies go under `scratch`, which the caller removes. Fails only if no trace can be
// opened.
int ctf_read_streams(struct conversion *conversion, const struct strings *folders,
		     const char *scratch, struct failure *err);
