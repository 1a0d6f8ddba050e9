// Reads the markers for statically defined tracing (SDT) that <sys/sdt.h> leaves in a binary's
// notes, and turns their arguments into the kernel's fetch arguments.
#pragma once

#include "base/string_list.h"
#include "options.pb-c.h"
#include "probe/definition.h"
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

struct marker_operand {
	char *text;  // as the note has it
	char *fetch; // without a type; NULL if a probe cannot read it
	unsigned bits;
	bool is_signed, is_real;
};

struct marker_operands {
	struct marker_operand *items;
	size_t count;
};

struct marker_operands marker_operands_read(const struct target *target,
					    const struct marker *marker);
void marker_operands_deinit(struct marker_operands *operands);
// Adds an operand that can be read, with its own type.
void marker_operand_add(const struct marker_operand *operand, const char *name, Pb__Probe *probe);

// Appends a probe without arguments, as probe_place does, with the marker's title and semaphore.
// NULL on failure.
Pb__Probe *marker_place(const struct target *target, const struct definition *definition,
			const struct marker *marker, Pb__Probes *probes, struct strings *notices,
			struct failure *err);
