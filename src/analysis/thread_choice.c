#include "analysis/thread_choice.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/text.h"

enum {
	MAX_NEAREST = 3,
	MAX_LISTED = 12,
};

void chosen_threads_deinit(struct chosen_threads *chosen)
{
	free(chosen->items);
}

bool thread_has_name(const struct thread *thread, const char *name)
{
	size_t size = thread->name.size;
	return size && strncmp(thread->name.text, name, size) == 0 &&
	       (!name[size] || size == THREAD_COMM_MAX);
}

bool process_has_name(const struct thread *thread, const char *name)
{
	const struct thread *leader = thread->leader ? thread->leader : thread;
	const char *path = or_empty(leader->process_name), *slash = strrchr(path, '/');
	return thread_has_name(leader, name) || text_equal(path, name) ||
	       (slash && text_equal(slash + 1, name));
}

// How well the thread fits: 0 for not at all. To be in an event counts for more than whether the
// name is the thread's own or its process's.
static int fit_of(const struct thread *thread, const char *wanted)
{
	uint64_t tid;
	if (!thread->tid)
		return 0;
	if (text_to_u64(wanted, &tid) ? tid == thread->tid : thread_has_name(thread, wanted))
		return thread->was_seen ? 4 : 2;
	if (thread->tid == thread->pid && process_has_name(thread, wanted))
		return thread->was_seen ? 3 : 1;
	return 0;
}

static int refuse_unknown(const struct trace_facts *facts, const char *wanted, struct failure *err)
{
	if (text_only_has(wanted, TEXT_DIGITS))
		return refuse(err,
			      "no thread has the id %.100s; `traceferry report` lists the threads",
			      wanted);
	AUTO(strings_deinit) struct strings names = { 0 };
	while (names.count < MAX_NEAREST) {
		struct nearest nearest = { .wanted = wanted };
		FOR_EACH(machine, facts->machines, facts->machine_count)
			FOR_EACH(thread, (*machine)->threads.items, (*machine)->threads.count)
				if ((*thread)->tid && (*thread)->name.size &&
				    !strings_contain(&names, (*thread)->name.text))
					nearest_consider(&nearest, (*thread)->name.text);
		if (!nearest.best)
			break;
		strings_add(&names, nearest.best);
	}
	AUTO_FREE char *list = strings_join(&names, ", ");
	return refuse(err, "no thread is named \"%.100s\"%s%s", wanted,
		      names.count ? "; the nearest names are: " : "", list);
}

int threads_choose(const struct trace_facts *facts, const char *wanted, struct chosen_threads *out,
		   struct failure *err)
{
	int best = 1;
	FOR_EACH(machine, facts->machines, facts->machine_count) {
		FOR_EACH(thread, (*machine)->threads.items, (*machine)->threads.count) {
			int fit = fit_of(*thread, wanted);
			if (fit > best)
				out->count = 0;
			best = MAX(best, fit);
			if (fit == best)
				*APPEND(out->items, out->count) =
					(struct chosen_thread){ *machine, *thread };
		}
	}
	return out->count ? 0 : refuse_unknown(facts, wanted, err);
}

int threads_require_one(const struct chosen_threads *chosen, const char *wanted,
			struct failure *err)
{
	if (chosen->count < 2)
		return 0;
	AUTO(buffer_deinit) struct buffer list = { 0 };
	FOR_EACH(one, chosen->items, MIN(chosen->count, MAX_LISTED)) {
		const struct thread *thread = one->thread;
		buffer_printf(&list, "%s%s-%" PRIu32, list.size ? ", " : "", thread_label(thread),
			      thread->tid);
		if (thread->pid && thread->pid != thread->tid)
			buffer_printf(&list, " in process %" PRIu32, thread->pid);
		if (one->machine->label)
			buffer_printf(&list, " on %.40s", one->machine->label);
	}
	return refuse(err, "\"%.100s\" means %zu threads; %s: %s%s", wanted, chosen->count,
		      text_only_has(wanted, TEXT_DIGITS) ? "give a name, or --from and --to"
							 : "give the id of one",
		      buffer_text(&list), chosen->count > MAX_LISTED ? ", and more" : "");
}
