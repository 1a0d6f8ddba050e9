#include "base/syscalls.h"

#include <fnmatch.h>

#include "base/macros.h"
#include "base/name_table.h"
#include "base/text.h"

#include "syscalls.inc"

int32_t syscall_number(const char *name)
{
	const char *bare = text_after(name, "sys_");
	if (bare)
		name = bare;
	uint64_t number;
	if (text_to_u64(name, &number))
		return number <= INT32_MAX ? (int32_t)number : -1;
	return name_table_find(&syscalls, name);
}

bool syscall_returns_descriptor(uint64_t number)
{
	switch (number) {
#ifdef __NR_open // newer architectures have only openat and dup3
	case __NR_open:
	case __NR_dup2:
#endif
	case __NR_openat:
	case __NR_socket:
	case __NR_dup:
	case __NR_dup3:
		return true;
	default:
		return false;
	}
}

// Returns the machine's column of protos/syscalls.tsv, or -1.
static int column_of(const char *machine)
{
	static const struct {
		const char *pattern;
		int column;
	} machines[] = { { "x86_64", 0 },      { "i?86", 1 },  { "aarch64*", 2 }, { "riscv64", 2 },
			 { "loongarch64", 2 }, { "armv*", 3 }, { "s390x", 4 } };
	FOR_EACH(known, machines, ARRAY_SIZE(machines))
		if (fnmatch(known->pattern, machine, 0) == 0)
			return known->column;
	return -1;
}

static void load_names(struct syscall_names *table, const char *machine)
{
	table->is_loaded = true;
	int column = column_of(machine);
	if (column < 0)
		return;
	for (size_t row = 0; row < syscalls.count; row++) {
		int number = syscalls_by_machine[row][column];
		if (number >= 0 && (size_t)number < ARRAY_SIZE(table->names))
			table->names[number] = syscalls.names + syscalls.entries[row].name;
	}
}

const char *syscall_name(struct syscall_names *table, const char *machine, uint64_t number)
{
	if (!table->is_loaded && machine)
		load_names(table, machine);
	return number < ARRAY_SIZE(table->names) ? table->names[number] : NULL;
}
