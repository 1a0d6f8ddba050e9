#include "base/syscall_names.h"

#include <fnmatch.h>

#include "base/macros.h"

static const struct {
	char name[30];
	int16_t numbers[5];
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

const char *syscall_name(struct syscall_names *table, const char *machine, uint64_t number)
{
	if (!table->is_loaded && machine) {
		int column = column_of(machine);
		FOR_EACH(call, calls, ARRAY_SIZE(calls))
			if (column >= 0 && (size_t)call->numbers[column] < ARRAY_SIZE(table->names))
				table->names[call->numbers[column]] = call->name;
		table->is_loaded = true;
	}
	return number < ARRAY_SIZE(table->names) ? table->names[number] : NULL;
}
