// SDT markers: the notes that <sys/sdt.h> leaves in a binary.
#pragma once

#include "base/string_list.h"
#include "options.pb-c.h"
#include "probe/target.h"

// Its texts last for the visit.
struct marker {
	const char *provider, *name;
	const char *arguments;	     // in the assembler's syntax
	uint64_t address, semaphore; // the second is 0 if there is none
};

// Stops at, and returns, the first result that is not 0.
int markers_visit(const struct elf_file *elf,
		  int (*visit)(void *context, const struct marker *marker), void *context);
// Adds the marker's arguments as arg1 and so on. One that a probe cannot read goes into the
// notices.
void marker_add_arguments(const struct target *target, const struct marker *marker,
			  Pb__Probe *probe, struct strings *notices);
