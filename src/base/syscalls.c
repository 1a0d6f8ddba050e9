#include "base/syscalls.h"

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
