// What differs between architectures: the kernel's names for registers, and where arguments and
// results are passed.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stdint.h>

// Registers are given by their DWARF numbers.
struct probe_machine {
	uint16_t elf_machine;
	uint8_t word_size;
	uint8_t stack_pointer;
	uint8_t result;	       // the register in which a function returns an integer
	uint8_t second_result; // has the second word of a small structure; 0 if that is not known

	// The first integer arguments are in these registers. At a function's entry, the others
	// start `first_on_stack` bytes above the stack pointer.
	uint8_t arguments[8];
	uint8_t argument_count;
	uint8_t first_on_stack;
	bool call_pushes_address;

	// Go passes words in these registers, both ways, and keeps a pointer to the goroutine in
	// another. The count is 0 where that is not so, or not known.
	uint8_t go_arguments[16];
	uint8_t go_argument_count;
	uint8_t goroutine;

	// `names` has the kernel's names for the registers from 0 up, with spaces between them. A
	// further register below `prefixed_count` is named by `prefix` and its number.
	char prefix;
	uint8_t prefixed_count;
	const char *names;
};

// Both give NULL for an architecture that we do not know.
const struct probe_machine *machine_find(uint16_t elf_machine, bool is_64);
const struct probe_machine *machine_of_this_program(void);

static inline bool machine_is_x86(const struct probe_machine *machine)
{
	return machine->elf_machine == EM_X86_64 || machine->elf_machine == EM_386;
}

// Each gives a fetch argument, such as "%di" or "+8(%sp)", for the caller to free. NULL if there is
// none, or if `machine` is NULL.
char *machine_register(const struct probe_machine *machine, unsigned dwarf_number);
// Where a function's integer argument is at its entry. The first has the number 1.
char *machine_argument(const struct probe_machine *machine, unsigned number);
// The same for a word of Go's arguments or results.
char *machine_go_argument(const struct probe_machine *machine, unsigned number);
