#include "reader/threads.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"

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

void threads_fill_in(struct threads *threads, uint64_t tid, uint64_t pid, struct span name)
{
	if (!tid || tid > INT32_MAX)
		return;
	struct thread *thread = threads_get(threads, (uint32_t)tid, 0);
	if (!thread)
		return;
	if (!thread->pid && pid <= INT32_MAX)
		thread->pid = (uint32_t)pid;
	if (!thread->name.size)
		set_name(thread, name);
}

void threads_name_process(struct threads *threads, uint64_t pid, struct span name)
{
	threads_fill_in(threads, pid, pid, NO_BYTES);
	struct thread *leader =
		pid && pid <= INT32_MAX ? map_get_pointer(&threads->by_id, pid) : NULL;
	if (!leader || !name.size)
		return;
	free(leader->process_name);
	leader->process_name = xstrndup(name.data, MIN(name.size, MAX_PROCESS_NAME));
}

// `operand` is a thread's id, and the next operand is its name. Sets that name and returns the
// thread, or NULL if the event lacks the id.
static ALWAYS_INLINE struct thread *follow_name(struct threads *threads, const struct event *event,
						int operand)
{
	const struct value *tid = event_operand(event, operand, false);
	const struct value *name = event_operand(event, operand + 1, true);
	struct thread *thread =
		tid ? threads_get(threads, (uint32_t)tid->number, event->cpu) : NULL;
	if (thread && name)
		set_name(thread, name->text);
	return thread;
}

static void follow_switch(struct threads *threads, struct event *event)
{
	struct thread *before = follow_name(threads, event, 0);
	int index = event->type->operands[1]; // prev_comm, which a compact switch lacks
	if (before && index >= 0 && !event->values[index].kind) {
		event->values[index].kind = VALUE_TEXT;
		event->values[index].text = (struct span){ before->name.text, before->name.size };
	}
	follow_name(threads, event, 2);
}

static void follow_new_task(struct threads *threads, const struct event *event)
{
	const struct value *tid = event_operand(event, 0, false);
	const struct value *flags = event_operand(event, 2, false);
	const struct thread *old = tid ? map_get_pointer(&threads->by_id, tid->number) : NULL;
	if (old && old->tid && old->was_seen)
		threads_add(threads, old->tid, 0); // the kernel has reused the id for a new thread
	struct thread *thread = follow_name(threads, event, 0);
	if (!thread || !flags)
		return;
	if (!(flags->number & KERNEL_CLONE_THREAD))
		thread->pid = thread->tid;
	else if (event->thread && event->thread->pid)
		thread->pid = event->thread->pid;
}

// Newer kernels leave the id out of task_rename. The renamed thread is then the running one.
static void follow_rename(struct threads *threads, const struct event *event)
{
	if (follow_name(threads, event, 0))
		return;
	const struct value *name = event_operand(event, 1, true);
	if (event->thread && name)
		set_name(event->thread, name->text);
}

void threads_follow(struct threads *threads, struct event *event)
{
	switch (event->type->role) {
	case ROLE_SWITCH:
		follow_switch(threads, event);
		break;
	case ROLE_NEW_TASK:
		follow_new_task(threads, event);
		break;
	case ROLE_RENAME:
		follow_rename(threads, event);
		break;
	default:
		break;
	}
}
