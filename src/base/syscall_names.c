#include "base/syscall_names.h"

#include <fnmatch.h>

#include "base/macros.h"

static const struct {
	char name[30];
	int16_t numbers[5]; // one column for each architecture; -1 where it lacks the call
} calls[] = {
#include "base/syscall_table.inc"
};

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
	FOR_EACH(call, calls, ARRAY_SIZE(calls)) {
		int number = call->numbers[column];
		if (number >= 0 && number < (int)ARRAY_SIZE(table->names))
			table->names[number] = call->name;
	}
}

const char *syscall_name(struct syscall_names *table, const char *machine, uint64_t number)
{
	if (!table->is_loaded && machine)
		load_names(table, machine);
	return number < ARRAY_SIZE(table->names) ? table->names[number] : NULL;
}
