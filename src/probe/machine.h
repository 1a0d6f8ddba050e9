// What differs between instruction sets: the kernel's names for registers, where arguments are
// passed, and how long instructions are.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

// Registers are given by their DWARF numbers.
struct machine {
	uint16_t elf_machine;
	uint8_t word_size;
	uint8_t stack_pointer;
	uint8_t result; // the register in which a function returns an integer

	// The first integer arguments are in these registers. At a function's entry, the others
	// start `first_on_stack` bytes above the stack pointer.
	uint8_t arguments[8];
	uint8_t argument_count;
	uint8_t first_on_stack;
	bool call_pushes_address;

	// `names` has the kernel's names for the registers from 0 up, with spaces between them. A
	// further register below `prefixed_count` is named by `prefix` and its number.
	char prefix;
	uint8_t prefixed_count;
	const char *names;
};

// Both give NULL for an architecture that we do not know.
const struct machine *machine_find(uint16_t elf_machine, bool is_64);
const struct machine *machine_of_this_program(void);

// Each gives a fetch argument, such as "%di" or "+8(%sp)", for the caller to free. NULL if there is
// none, or if `machine` is NULL.
char *machine_register(const struct machine *machine, unsigned dwarf_number);
// Where a function's integer argument is at its entry. The first has the number 1.
char *machine_argument(const struct machine *machine, unsigned number);

// The size of the instruction that starts `code`, or 0 if that is unknown.
size_t machine_instruction_size(const struct machine *machine, bool is_thumb, struct span code);
// Recognises only the plain return instructions of x86 and arm64.
bool machine_is_return(const struct machine *machine, struct span instruction);
