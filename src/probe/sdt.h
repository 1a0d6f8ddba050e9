// Reads the markers for statically defined tracing (SDT) that <sys/sdt.h> leaves in a binary's
// notes, and turns their arguments into the kernel's fetch arguments.
#pragma once

#include "base/string_list.h"
#include "options.pb-c.h"
#include "probe/target.h"

// The texts are valid only during the visit.
struct marker {
	const char *provider, *name;
	const char *arguments; // operands in the assembler's syntax, as in "-4@%esi 8@(%rdi)"
	uint64_t address;
	uint64_t semaphore; // the address of a counter of attached probes, or 0
};

// Visits each marker, until `visit` gives a result that is not 0. Returns that result, or 0.
int markers_visit(const struct elf_file *elf,
		  int (*visit)(void *context, const struct marker *marker), void *context);
// Adds the marker's arguments as arg1, arg2 and so on. One that a probe cannot read is left out,
// with a notice.
void marker_add_arguments(const struct target *target, const struct marker *marker,
			  Pb__Probe *probe, struct strings *notices);
