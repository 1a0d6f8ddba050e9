#include "base/syscalls.h"

#include <fnmatch.h>

#include "base/macros.h"
#include "base/name_table.h"
#include "base/system.h"
#include "base/text.h"

#include "syscalls.inc"

// The columns of protos/syscalls.tsv. arm64 has the kernel's generic numbers, as do newer machines.
enum {
	X86_64,
	X86,
	ARM64,
	ARM,
	S390X
};

// Returns the machine's column, or -1.
static int column_of(const char *machine)
{
	static const struct {
		const char *pattern;
		int column;
	} machines[] = { { "x86_64", X86_64 }, { "i?86", X86 },		 { "aarch64*", ARM64 },
			 { "riscv64", ARM64 }, { "loongarch64", ARM64 }, { "armv*", ARM },
			 { "s390x", S390X } };
	FOR_EACH(known, machines, ARRAY_SIZE(machines))
		if (fnmatch(known->pattern, machine, 0) == 0)
			return known->column;
	return -1;
}

// A 32-bit build may run on a 64-bit kernel, whose events and filters go by its own numbers.
// Returns that kernel's column, or -1 if the build's numbers hold.
static int column_of_wider_kernel(void)
{
	struct utsname system;
	if (sizeof(long) == 8 || !system_uname(&system) || !strstr(system.machine, "64"))
		return -1;
	return column_of(system.machine);
}

int32_t syscall_number(const char *name)
{
	const char *bare = text_after(name, "sys_");
	if (bare)
		name = bare;
	uint64_t number;
	if (text_to_u64(name, &number))
		return number <= INT32_MAX ? (int32_t)number : -1;
	int column = column_of_wider_kernel();
	if (column < 0)
		return name_table_find(&syscalls, name);
	for (size_t row = 0; row < syscalls.count; row++)
		if (text_equal(name, syscalls.names + syscalls.entries[row].name))
			return syscalls_by_machine[row][column];
	return -1;
}

bool syscall_returns_descriptor(uint64_t number)
{
	static bool is_loaded, returns_one[SYSCALLS_MAX];
	if (UNLIKELY(!is_loaded)) {
		static const char *const names[] = { "open", "openat", "socket",
						     "dup",  "dup2",   "dup3" };
		FOR_EACH(name, names, ARRAY_SIZE(names)) {
			int32_t found = syscall_number(*name);
			if (found >= 0 && found < SYSCALLS_MAX)
				returns_one[found] = true;
		}
		is_loaded = true;
	}
	return number < SYSCALLS_MAX && returns_one[number];
}

static void load_names(const char **names, int column)
{
	for (size_t row = 0; column >= 0 && row < syscalls.count; row++) {
		int number = syscalls_by_machine[row][column];
		if (number >= 0 && number < SYSCALLS_MAX)
			names[number] = syscalls.names + syscalls.entries[row].name;
	}
}

static const char *machine_for_32_bits(const char *machine)
{
	if (text_equal(machine, "x86_64"))
		return "i686";
	if (text_after(machine, "aarch64"))
		return "armv7l";
	// The table has no column for the 32-bit programs of the other 64-bit machines.
	return strstr(machine, "64") || text_equal(machine, "s390x") ? "" : machine;
}

const char *syscall_name(struct syscall_names *table, const char *machine, bool is_32_bit,
			 uint64_t number)
{
	if (!table->is_loaded && machine) {
		load_names(table->names[false], column_of(machine));
		load_names(table->names[true], column_of(machine_for_32_bits(machine)));
		table->is_loaded = true;
	}
	return number < SYSCALLS_MAX ? table->names[is_32_bit][number] : NULL;
}
