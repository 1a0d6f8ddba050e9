#include "reader/threads.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "reader/task_states.h"

enum {
	KERNEL_CLONE_THREAD = 0x10000,
	MAX_PROCESS_NAME = 255,
};

void threads_deinit(struct threads *threads)
{
	FOR_EACH(thread, threads->items, threads->count) {
		free((*thread)->process_name);
		free(*thread);
	}
	free(threads->items);
	map_deinit(&threads->by_id);
}

struct thread *threads_add(struct threads *threads, uint32_t tid, uint32_t cpu)
{
	threads->is_full = threads->count == THREADS_MAX;
	if (threads->is_full)
		return NULL;
	struct thread *thread = xmalloc(sizeof(*thread));
	*thread = (struct thread){ .tid = tid, .index = (uint32_t)threads->count };
	if (!tid)
		thread->name.size = (uint8_t)snprintf(thread->name.text, sizeof(thread->name.text),
						      "swapper/%" PRIu32, cpu);
	map_set(&threads->by_id, thread_key(tid, cpu), (uintptr_t)thread);
	*APPEND(threads->items, threads->count) = thread;
	return thread;
}

static void set_name(struct thread *thread, struct span name)
{
	if (!name.size)
		return;
	thread->name.size = (uint8_t)MIN(name.size, THREAD_NAME_MAX);
	// The name may be the thread's own, as in a compact switch.
	memmove(thread->name.text, name.data, thread->name.size);
	thread->name.text[thread->name.size] = '\0';
}

struct thread *threads_find(struct threads *threads, uint64_t tid)
{
	if (!tid || tid > INT32_MAX)
		return NULL;
	struct thread *thread = map_get_pointer(&threads->by_id, tid);
	return thread ? thread : threads_add(threads, (uint32_t)tid, 0);
}

void threads_set_process(struct threads *threads, struct thread *thread, uint64_t pid)
{
	if (!pid || pid > INT32_MAX || pid == thread->pid)
		return;
	thread->pid = (uint32_t)pid;
	thread->leader = pid == thread->tid ? thread : threads_find(threads, pid);
}

void thread_describe_name(struct thread *thread, struct span name)
{
	if (!thread->has_event_name)
		set_name(thread, name);
}

static ALWAYS_INLINE void name_by_event(struct thread *thread, struct span name)
{
	set_name(thread, name);
	thread->has_event_name = true;
}

void thread_rename(struct thread *thread, struct span name)
{
	name_by_event(thread, name);
	free(TAKE_PTR(thread->process_name));
}

void threads_fill_in(struct threads *threads, uint64_t tid, uint64_t pid, struct span name)
{
	struct thread *thread = threads_find(threads, tid);
	if (!thread)
		return;
	if (!thread->pid)
		threads_set_process(threads, thread, pid);
	if (!thread->name.size)
		set_name(thread, name);
}

void threads_name_process(struct threads *threads, uint64_t pid, struct span name)
{
	threads_fill_in(threads, pid, pid, NO_BYTES);
	struct thread *leader = threads_find(threads, pid);
	if (!leader || !name.size)
		return;
	free(leader->process_name);
	leader->process_name = xstrndup(name.data, MIN(name.size, MAX_PROCESS_NAME));
}

// Returns the thread whose id is that operand, or NULL if the event lacks it.
static ALWAYS_INLINE struct thread *thread_in(struct threads *threads, const struct event *event,
					      int operand)
{
	const struct value *tid = event_operand(event, operand, false);
	struct thread *thread =
		tid ? threads_get(threads, (uint32_t)tid->number, event->cpu) : NULL;
	if (thread)
		thread->was_seen = true;
	return thread;
}

// The same, and gives it the name that is the next operand.
static ALWAYS_INLINE struct thread *follow_name(struct threads *threads, const struct event *event,
						int operand)
{
	struct thread *thread = thread_in(threads, event, operand);
	const struct value *name = event_operand(event, operand + 1, true);
	if (thread && name)
		name_by_event(thread, name->text);
	return thread;
}

static void follow_switch(struct threads *threads, struct event *event)
{
	struct thread *before = event->previous = follow_name(threads, event, OPERAND_PREV_PID);
	int index = event->type->operands[OPERAND_PREV_COMM]; // a compact switch lacks it
	if (before && index >= 0 && !event->values[index].kind) {
		// Our own traces, which can be told by their state_letters, have a compact switch
		// only if the name is still that of the switch in. The thread's latest name may be
		// too new, since task_rename comes before the change.
		const struct thread_name *name =
			event->type->state_letters && before->name_at_switch.size
				? &before->name_at_switch
				: &before->name;
		event->values[index].kind = VALUE_TEXT;
		event->values[index].text = (struct span){ name->text, name->size };
	}
	event->next = follow_name(threads, event, OPERAND_NEXT_PID);
	if (event->next)
		event->next->name_at_switch = event->next->name;

	// In no kernel is a dead state below REPORTED_DEAD, so most switches need no conversion.
	const struct value *state = event_operand(event, OPERAND_PREV_STATE, false);
	if (UNLIKELY(state && state->number >= REPORTED_DEAD && before && before->tid))
		before->is_dead =
			reported_state_of_switch(state->number, event->type->state_letters,
						 threads->kernel_version) &
			(REPORTED_DEAD | REPORTED_ZOMBIE);
}

// A task can sleep once more after it has been marked as dead, so a waking revives it. A new task
// with the same id would be woken by sched_wakeup_new.
static void follow_waking(struct threads *threads, struct event *event)
{
	const struct value *tid = event_operand(event, OPERAND_PID, false);
	struct thread *thread = tid ? map_get_pointer(&threads->by_id, tid->number) : NULL;
	if (LIKELY(thread && thread->has_event_name && event->type->role != ROLE_WAKEUP_NEW)) {
		thread->is_dead = false;
		event->next = thread;
	} else {
		event->next = follow_name(threads, event, OPERAND_PID);
	}
}

static void follow_new_task(struct threads *threads, struct event *event)
{
	const struct value *tid = event_operand(event, OPERAND_PID, false);
	const struct value *flags = event_operand(event, OPERAND_CLONE_FLAGS, false);
	const struct thread *old = tid ? map_get_pointer(&threads->by_id, tid->number) : NULL;
	if (old && old->tid && (old->was_seen || old->was_described))
		threads_add(threads, old->tid, 0); // the kernel has reused the id for a new thread
	struct thread *thread = event->next = follow_name(threads, event, OPERAND_PID);
	if (!thread || !flags)
		return;
	thread->is_newborn = true;
	thread->is_32_bit = event->thread && event->thread->is_32_bit;
	free(TAKE_PTR(thread->process_name));
	if (!(flags->number & KERNEL_CLONE_THREAD)) {
		threads_set_process(threads, thread, thread->tid);
	} else if (event->thread && event->thread->pid) {
		thread->pid = event->thread->pid;
		thread->leader = event->thread->leader;
	}
}

// The child's name is its parent's, which an exec may soon change unseen. So any other name is
// better.
static void follow_fork(struct threads *threads, struct event *event)
{
	const struct value *tid = event_operand(event, OPERAND_CHILD_PID, false);
	struct thread *child = tid ? threads_find(threads, tid->number) : NULL;
	if (child && child->was_seen && !child->is_newborn)
		child = threads_add(threads, child->tid, 0);
	if (!child)
		return;
	const struct value *name = event_operand(event, OPERAND_CHILD_COMM, true);
	if (name && !child->name.size)
		set_name(child, name->text);
	child->is_32_bit |= event->thread && event->thread->is_32_bit;
	child->is_newborn = false;
	child->was_seen = true;
	event->next = child;
}

// Newer kernels leave the id out of task_rename. The renamed thread is then the running one.
static void follow_rename(struct threads *threads, const struct event *event)
{
	struct thread *thread = thread_in(threads, event, OPERAND_PID);
	const struct value *name = event_operand(event, OPERAND_COMM, true);
	threads->has_renames = true;
	if (!thread)
		thread = event->thread;
	if (thread && name)
		thread_rename(thread, name->text);
}

// The kernel names a task after the file that it executes.
static void follow_exec(struct threads *threads, const struct event *event)
{
	const struct value *path = event_operand(event, OPERAND_FILENAME, true);
	if (threads->has_renames || !event->thread || !path || !path->text.size)
		return;
	const char *slash = memrchr(path->text.data, '/', path->text.size);
	struct span name = span_from(
		path->text, slash ? (size_t)(slash + 1 - (const char *)path->text.data) : 0);
	name.size = MIN(name.size, THREAD_COMM_MAX);
	thread_rename(event->thread, name);
}

static void follow_exit(struct threads *threads, const struct event *event)
{
	struct thread *thread = follow_name(threads, event, OPERAND_PID);
	if (thread)
		thread->has_exited = true;
}

// The id may be in use again by the time that the old task is freed.
static void follow_free(struct threads *threads, const struct event *event)
{
	const struct value *tid = event_operand(event, OPERAND_PID, false);
	struct thread *thread = tid ? map_get_pointer(&threads->by_id, tid->number) : NULL;
	if (thread && thread->has_exited)
		thread->is_dead = true;
}

// On x86, an execve that succeeds returns under the number that it has for the new program.
static void follow_call(const struct event *event)
{
	enum {
		EXECVE_32 = 11,
		EXECVEAT_32 = 358,
		EXECVE_64 = 59,
		EXECVEAT_64 = 322
	};
	struct thread *thread = event->thread;
	const struct value *id = event_operand(event, OPERAND_SYSCALL, false);
	if (!thread || !id)
		return;
	int32_t entered = thread->open_call - 1;
	thread->open_call = event->type->role == ROLE_SYSCALL_ENTER ? (uint16_t)id->number + 1 : 0;
	if (thread->open_call)
		return;
	if (id->number == EXECVE_32 && (entered == EXECVE_64 || entered == EXECVEAT_64))
		thread->is_32_bit = true;
	else if (id->number == EXECVE_64 && (entered == EXECVE_32 || entered == EXECVEAT_32))
		thread->is_32_bit = false;
}

void threads_follow(struct threads *threads, struct event *event)
{
	enum event_role role = event->type->role;
	if (role == ROLE_SYSCALL_ENTER || role == ROLE_SYSCALL_EXIT)
		follow_call(event);
	else if (role == ROLE_SWITCH)
		follow_switch(threads, event);
	else if (role == ROLE_WAKING || role == ROLE_WAKEUP || role == ROLE_WAKEUP_NEW)
		follow_waking(threads, event);
	else if (role == ROLE_NEW_TASK)
		follow_new_task(threads, event);
	else if (role == ROLE_RENAME)
		follow_rename(threads, event);
	else if (role == ROLE_FORK)
		follow_fork(threads, event);
	else if (role == ROLE_EXEC)
		follow_exec(threads, event);
	else if (role == ROLE_EXIT)
		follow_exit(threads, event);
	else if (role == ROLE_FREE)
		follow_free(threads, event);
}
