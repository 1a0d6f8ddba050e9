#include "convert/ctf/lttng.h"

#include "base/alloc.h"
#include "base/text.h"

enum {
	REPORTED_SLEEPING = 0x1,
	REPORTED_BLOCKED = 0x2,
	REPORTED_DEAD = 0x10,
	REPORTED_ZOMBIE = 0x20,
	REPORTED_PARKED = 0x40,
	REPORTED_IDLE = 0x80,
	REPORTED_PREEMPTED = 0x100,
	RAW_NO_LOAD = 0x400,	   // TASK_NOLOAD
	RAW_UNCHANGED_BITS = 0x3f, // mean the same in every kernel, and in a reported state
	COMPASS_DEAD = 64,
};

char *lttng_event_name(const char *group, const char *name)
{
	static const char *const prefixed[] = { "irq", "kmem", "power", "timer" };
	const char *rest;
	if (text_equal(group, "syscalls") && (rest = text_after(name, "sys_enter_")))
		return xasprintf("syscall_entry_%s", rest);
	if (text_equal(group, "syscalls") && (rest = text_after(name, "sys_exit_")))
		return xasprintf("syscall_exit_%s", rest);
	// LTTng puts the name of these groups before an event's name, unless it is there already.
	FOR_EACH(prefix, prefixed, ARRAY_SIZE(prefixed))
		if (text_equal(group, *prefix) && !text_after(name, group))
			return xasprintf("%s_%s", group, name);
	return xstrdup(name);
}

char *lttng_field_name(const char *group, const char *field)
{
	// What the kernel calls a pid is a thread's id, and LTTng calls it tid.
	char *name = xstrdup(field);
	if (text_equal(group, "sched") &&
	    (text_equal(field, "pid") || text_ends_with(field, "_pid")))
		name[strlen(name) - strlen("pid")] = 't';
	return name;
}

bool lttng_is_priority(const char *group, const char *field)
{
	return text_equal(group, "sched") && text_ends_with(field, "prio");
}

unsigned kernel_version_of(const char *release)
{
	const char *dot = release ? strchr(release, '.') : NULL;
	if (!dot)
		return 0;
	uint64_t major = MIN(text_leading_u64(release), 999);
	uint64_t minor = MIN(text_leading_u64(dot + 1), 99);
	return (unsigned)(major * 100 + minor);
}

uint64_t reported_state_of(uint64_t raw, unsigned version)
{
	bool is_new = version >= KERNEL_REPORTS_STATES;
	// TASK_DEAD and TASK_PARKED moved in Linux 4.14.
	uint64_t dead = is_new ? 0x80 : 0x40;
	uint64_t parked = is_new ? 0x40 : 0x200;
	if ((raw & REPORTED_BLOCKED) && (raw & RAW_NO_LOAD))
		return REPORTED_IDLE;
	if (raw & dead)
		return REPORTED_DEAD;
	if (raw & parked)
		return REPORTED_PARKED;
	if (raw & RAW_UNCHANGED_BITS)
		return raw & RAW_UNCHANGED_BITS;
	// Preemption is the bit above all states, whose place differs from kernel to kernel.
	return raw >= RAW_NO_LOAD ? REPORTED_PREEMPTED : 0;
}

uint64_t compass_state_of(uint64_t reported)
{
	if (reported & (REPORTED_DEAD | REPORTED_ZOMBIE))
		return COMPASS_DEAD;
	if (reported & REPORTED_BLOCKED)
		return REPORTED_BLOCKED;
	// Any other state is a sleep, except that a preempted task is runnable.
	return reported & (REPORTED_PREEMPTED - 1) ? REPORTED_SLEEPING : 0;
}
