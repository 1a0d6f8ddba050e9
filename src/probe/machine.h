// What differs between instruction sets: the kernel's names for registers, where arguments are
// passed, and how long instructions are.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

struct machine {
	uint16_t elf_machine;
	uint8_t word_size;
	uint8_t stack_pointer, result; // DWARF numbers
	uint8_t first_on_stack;	       // the offset of the first further argument at the entry
	bool call_pushes_address;
	// Registers by DWARF number: a list of names, or a prefix and how many there are.
	uint8_t numbered;
	const char *names, *prefix;
	const char *arguments; // DWARF numbers, as characters from '0' up
};

// NULL for one that we do not know.
const struct machine *machine_find(uint16_t elf_machine, bool is_64);
const struct machine *machine_of_this_program(void);

// Each gives a fetch argument for the caller to free, or NULL if there is none.
char *machine_register(const struct machine *machine, unsigned dwarf_number);
char *machine_argument(const struct machine *machine, unsigned number); // from 1, at the entry

// The size of the instruction that starts `code`, or 0 if that is unknown.
size_t machine_instruction_size(const struct machine *machine, bool is_thumb, struct span code);
bool machine_is_return(const struct machine *machine, struct span instruction);
