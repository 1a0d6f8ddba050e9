// Reads CTF folders with libbabeltrace2, and merges their streams by time. The library's own muxer
// does not serve: it refuses clocks that differ, and ends all streams at the first error in one.
//
// This code runs in a child process that exits when it returns (see convert/ctf/import.h), so
// neither it nor the modules below it free their long-lived state.
#pragma once

#include "reader/conversion.h"

// If a trace is damaged, the folder `scratch` is created; the caller removes it. Fails only if no
// trace can be opened.
int ctf_read_streams(struct conversion *conversion, const struct boot *boot,
		     const struct strings *folders, const char *scratch, struct failure *err);
