// Converts CTF traces to Perfetto packets.
//
// libbabeltrace2 can abort, crash or loop on bad input, so it runs in a child process, which sends
// the packets through a pipe. If the child dies, or its watchdog ends it, the packets that have
// arrived are kept, and the conversion is marked as damaged with the cause.
#pragma once

#include "reader/conversion.h"

// Each folder must have a metadata file. Fails only if nothing can be converted.
int ctf_import(struct conversion *conversion, const struct boot *boot,
	       const struct strings *folders, struct failure *err);
