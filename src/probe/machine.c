#include "probe/machine.h"

#include <elf.h>

#include "base/bytes.h"
#include "probe/x86.h"

static const struct machine machines[] = {
	{ EM_X86_64, 8, 7, 0, 8, true, 16, "ax dx cx bx si di bp sp", "r", "541289" },
	{ EM_386, 4, 4, 0, 4, true, 0, "ax cx dx bx sp bp si di", "", "" },
	{ EM_AARCH64, 8, 31, 0, 0, false, 30, "", "x", "01234567" },
	{ EM_ARM, 4, 13, 0, 0, false, 0, "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc", "",
	  "0123" },
	{ EM_S390, 8, 15, 2, 160, false, 16, "", "r", "23456" },
	{ EM_RISCV, 8, 2, 10, 0, false, 0,
	  "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 "
	  "t3 t4 t5 t6",
	  "", ":;<=>?@A" },
};

const struct machine *machine_find(uint16_t elf_machine, bool is_64)
{
	FOR_EACH(machine, machines, ARRAY_SIZE(machines))
		if (machine->elf_machine == elf_machine && (machine->word_size == 8) == is_64)
			return machine;
	return NULL;
}

const struct machine *machine_of_this_program(void)
{
	extern const unsigned char __ehdr_start[]; // from the linker
	return machine_find(
		load_u16(__ehdr_start + offsetof(Elf32_Ehdr, e_machine), HOST_IS_BIG_ENDIAN),
		sizeof(long) == 8);
}

char *machine_register(const struct machine *machine, unsigned number)
{
	if (!machine)
		return NULL;
	const char *name = machine->names;
	for (unsigned i = 0; i < number && *name; i++)
		name += strcspn(name, " "), name += *name == ' ';
	if (*name)
		return xasprintf("%%%.*s", (int)strcspn(name, " "), name);
	if (machine->elf_machine == EM_AARCH64 && (number == 30 || number == 31))
		return xstrdup(number == 30 ? "%lr" : "%sp");
	return number < machine->numbered ? xasprintf("%%%s%u", machine->prefix, number) : NULL;
}

char *machine_argument(const struct machine *machine, unsigned number)
{
	if (!machine || !number)
		return NULL;
	size_t in_registers = strlen(machine->arguments);
	if (number <= in_registers)
		return machine_register(machine, (unsigned)(machine->arguments[number - 1] - '0'));
	char *stack = machine_register(machine, machine->stack_pointer);
	char *fetch = xasprintf(
		"+%zu(%s)",
		machine->first_on_stack + (number - 1 - in_registers) * machine->word_size, stack);
	free(stack);
	return fetch;
}

size_t machine_instruction_size(const struct machine *machine, bool is_thumb, struct span code)
{
	const uint8_t *bytes = code.data;
	if (!machine || !code.size)
		return 0;
	switch (machine->elf_machine) {
	case EM_X86_64:
	case EM_386:
		return x86_instruction_size(code, machine->word_size == 8);
	case EM_ARM:
		return is_thumb && code.size > 1 && bytes[1] < 0xe8 ? 2 : 4;
	case EM_S390:
		return bytes[0] < 0x40 ? 2 : bytes[0] < 0xc0 ? 4 : 6;
	case EM_RISCV:
		return (bytes[0] & 3) == 3 ? 4 : 2;
	default:
		return 4;
	}
}

bool machine_is_return(const struct machine *machine, struct span instruction)
{
	if (machine->call_pushes_address)
		return span_equal(instruction, (struct span){ "\xc3", 1 }) ||
		       span_equal(instruction, (struct span){ "\xf3\xc3", 2 });
	return machine->elf_machine == EM_AARCH64 &&
	       span_equal(instruction, (struct span){ "\xc0\x03\x5f\xd6", 4 });
}
