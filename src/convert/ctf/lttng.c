#include "convert/ctf/lttng.h"

#include "base/alloc.h"
#include "base/text.h"
#include "reader/task_states.h"

enum {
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

uint64_t compass_state_of(uint64_t reported)
{
	if (reported & (REPORTED_DEAD | REPORTED_ZOMBIE))
		return COMPASS_DEAD;
	if (reported & REPORTED_BLOCKED)
		return REPORTED_BLOCKED;
	// Any other state is a sleep, except that a preempted task is runnable.
	return reported & (REPORTED_PREEMPTED - 1) ? REPORTED_SLEEPING : 0;
}
