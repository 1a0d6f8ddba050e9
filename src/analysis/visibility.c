#include "analysis/visibility.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/text.h"

// Takes a term such as `prev_pid == 7` or `next_comm ~ "app*"`, and ignores any other.
static void add_term(struct visibility *v, char *term)
{
	term += strspn(term, TEXT_SPACE "(");
	struct chosen_tasks *side = text_after(term, "prev_") ? &v->previous : &v->next;
	if (side == &v->next && !text_after(term, "next_"))
		return;
	const char *field = term + strlen("next_");
	char *value = term + strspn(term, TEXT_IDENTIFIER);
	value += strspn(value, TEXT_SPACE);
	bool is_glob = *value == '~';
	if (!is_glob && !text_after(value, "=="))
		return;
	value += strspn(value, "=~" TEXT_SPACE);
	bool is_quoted = *value == '"' || *value == '\'';
	value += is_quoted;
	value[strcspn(value, is_quoted ? "\"'" : TEXT_SPACE ")")] = '\0';
	uint64_t tid;
	if (text_after(field, "pid") && text_to_u64(value, &tid) && *value != '0')
		map_set(&side->tids, tid, true);
	else if (text_after(field, "comm") && (is_glob || !strpbrk(value, "*?[\\")))
		strings_add(&side->names, value);
}

// Only a filter of the form A || B || ... is understood. There each term lets its tasks through,
// whatever the other terms are.
static void read_filter(struct visibility *v)
{
	if (strstr(v->filter, "&&") || strchr(v->filter, '!'))
		return;
	AUTO_FREE char *copy = xstrdup(v->filter);
	for (char *cursor = copy, *term; (term = strsep(&cursor, "|"));)
		add_term(v, term);
}

void visibility_init(struct visibility *v, const struct scope *scope)
{
	*v = (struct visibility){ .scope = scope,
				  .filter = scope_filter_of(scope, "sched", "sched_switch") };
	v->hides_switches = v->filter || scope->tids.count;
	if (v->filter)
		read_filter(v);
}

static void chosen_deinit(struct chosen_tasks *side)
{
	map_deinit(&side->tids);
	strings_deinit(&side->names);
}

void visibility_deinit(struct visibility *v)
{
	free(v->filter);
	chosen_deinit(&v->previous);
	chosen_deinit(&v->next);
	map_deinit(&v->followed);
}

static bool is_traced(const struct visibility *v, const struct thread *thread)
{
	return map_get(&v->followed, thread->index) || map_get(&v->scope->tids, thread->tid);
}

void visibility_follow(struct visibility *v, const struct event *event)
{
	enum event_role role = event->type->role;
	const struct thread *traced = NULL;
	if (!v->scope->follows_forks || !event->next)
		return;
	// The kernel records a new task only if its parent is traced, and a switch only if one of
	// its two tasks is.
	if (role == ROLE_NEW_TASK || role == ROLE_FORK)
		traced = event->next;
	else if (role == ROLE_SWITCH && event->previous && !map_get(&v->scope->tids, 0) &&
		 (!event->previous->tid || !event->next->tid))
		traced = event->next->tid ? event->next : event->previous;
	if (traced)
		map_set(&v->followed, traced->index, true);
}

static bool is_chosen(const struct chosen_tasks *side, const struct thread *thread)
{
	FOR_EACH(name, side->names.items, side->names.count)
		if (fnmatch(*name, thread->name.text, 0) == 0)
			return true;
	return map_get(&side->tids, thread->tid);
}

bool visibility_has_all_switches(const struct visibility *v, const struct thread *thread)
{
	if (v->scope->tids.count && !is_traced(v, thread))
		return false;
	return !v->filter || (is_chosen(&v->previous, thread) && is_chosen(&v->next, thread));
}
