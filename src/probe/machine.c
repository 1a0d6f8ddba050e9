#include "probe/machine.h"

#include "base/alloc.h"
#include "base/bytes.h"
#include "base/cleanup.h"

static const struct probe_machine machines[] = {
	{
		.elf_machine = EM_X86_64,
		.word_size = 8,
		.stack_pointer = 7,
		.result = 0,
		.second_result = 1,
		.go_arguments = { 0, 3, 2, 5, 4, 8, 9, 10, 11 },
		.go_argument_count = 9,
		.goroutine = 14,
		.arguments = { 5, 4, 1, 2, 8, 9 },
		.argument_count = 6,
		.first_on_stack = 8,
		.call_pushes_address = true,
		.names = "ax dx cx bx si di bp sp",
		.prefix = 'r',
		.prefixed_count = 16,
	},
	{
		.elf_machine = EM_386,
		.word_size = 4,
		.stack_pointer = 4,
		.result = 0,
		.first_on_stack = 4,
		.call_pushes_address = true,
		.names = "ax cx dx bx sp bp si di",
	},
	{
		.elf_machine = EM_AARCH64,
		.word_size = 8,
		.stack_pointer = 31,
		.result = 0,
		.second_result = 1,
		.go_arguments = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 },
		.go_argument_count = 16,
		.goroutine = 28,
		.arguments = { 0, 1, 2, 3, 4, 5, 6, 7 },
		.argument_count = 8,
		.names = "",
		.prefix = 'x',
		.prefixed_count = 30, // machine_register knows the last two
	},
	{
		.elf_machine = EM_ARM,
		.word_size = 4,
		.stack_pointer = 13,
		.result = 0,
		.arguments = { 0, 1, 2, 3 },
		.argument_count = 4,
		.names = "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 fp ip sp lr pc",
	},
	{
		.elf_machine = EM_S390,
		.word_size = 8,
		.stack_pointer = 15,
		.result = 2,
		.arguments = { 2, 3, 4, 5, 6 },
		.argument_count = 5,
		.first_on_stack = 160, // after the register save area
		.names = "",
		.prefix = 'r',
		.prefixed_count = 16,
	},
	{
		.elf_machine = EM_RISCV,
		.word_size = 8,
		.stack_pointer = 2,
		.result = 10,
		.arguments = { 10, 11, 12, 13, 14, 15, 16, 17 },
		.argument_count = 8,
		.names = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 "
			 "s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6",
	},
};

const struct probe_machine *machine_find(uint16_t elf_machine, bool is_64)
{
	FOR_EACH(machine, machines, ARRAY_SIZE(machines))
		if (machine->elf_machine == elf_machine && (machine->word_size == 8) == is_64)
			return machine;
	return NULL;
}

const struct probe_machine *machine_of_this_program(void)
{
	extern const unsigned char __ehdr_start[]; // our own ELF header, from the linker
	return machine_find(
		load_u16(__ehdr_start + offsetof(Elf32_Ehdr, e_machine), HOST_IS_BIG_ENDIAN),
		sizeof(long) == 8);
}

char *machine_register(const struct probe_machine *machine, unsigned number)
{
	if (!machine)
		return NULL;
	const char *name = machine->names;
	for (unsigned i = 0; i < number && *name; i++) {
		name += strcspn(name, " ");
		name += strspn(name, " ");
	}
	if (*name)
		return xasprintf("%%%.*s", (int)strcspn(name, " "), name);
	if (machine->elf_machine == EM_AARCH64 && (number == 30 || number == 31))
		return xstrdup(number == 30 ? "%lr" : "%sp");
	if (number < machine->prefixed_count)
		return xasprintf("%%%c%u", machine->prefix, number);
	return NULL;
}

char *machine_argument(const struct probe_machine *machine, unsigned number)
{
	if (!machine || !number)
		return NULL;
	if (number <= machine->argument_count)
		return machine_register(machine, machine->arguments[number - 1]);
	size_t slot = number - 1 - machine->argument_count;
	AUTO_FREE char *stack = machine_register(machine, machine->stack_pointer);
	return xasprintf("+%zu(%s)", machine->first_on_stack + slot * machine->word_size, stack);
}

char *machine_go_argument(const struct probe_machine *machine, unsigned number)
{
	if (!machine || !number || number > machine->go_argument_count)
		return NULL;
	return machine_register(machine, machine->go_arguments[number - 1]);
}
