#include "analysis/filter.h"

#include <fnmatch.h>

#include "analysis/thread_choice.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "reader/threads.h"

enum {
	MAX_NUMBERS = 4096
};

enum type_match {
	MATCH_UNKNOWN,
	MATCH_NO,
	MATCH_YES
};

void event_filter_deinit(struct event_filter *filter)
{
	strings_deinit(&filter->patterns);
	strings_deinit(&filter->names);
	strings_deinit(&filter->matched_names);
	numbers_deinit(&filter->pids);
	numbers_deinit(&filter->cpus);
	buffer_deinit(&filter->matches);
	buffer_deinit(&filter->name);
}

// Takes a number off the front of the text. Returns false unless it has from 1 to `most` digits.
static bool take_number(const char **text, size_t most, uint64_t *number)
{
	size_t digits = strspn(*text, TEXT_DIGITS);
	*number = text_leading_u64(*text);
	*text += digits;
	return digits && digits <= most;
}

bool time_bound_parse(struct time_bound *bound, const char *text)
{
	*bound = (struct time_bound){ .is_set = true, .is_relative = *text == '+' };
	if (bound->is_relative)
		text++;
	uint64_t seconds, fraction = 0;
	if (!take_number(&text, 10, &seconds))
		return false;
	if (*text == '.') {
		const char *start = ++text;
		if (!take_number(&text, 9, &fraction))
			return false;
		for (ptrdiff_t digits = text - start; digits < 9; digits++)
			fraction *= 10;
	}
	bound->time = seconds * NS_PER_S + fraction;
	return !*text;
}

bool numbers_parse(struct numbers *numbers, const char *text)
{
	for (;; text++) {
		uint64_t first;
		if (!take_number(&text, 9, &first))
			return false;
		uint64_t last = first;
		if (*text == '-') {
			text++;
			if (!take_number(&text, 9, &last) || last < first)
				return false;
		}
		for (uint64_t number = first; number <= last; number++) {
			if (numbers->count >= MAX_NUMBERS)
				return false;
			*APPEND(numbers->items, numbers->count) = (uint32_t)number;
		}
		if (*text != ',')
			return !*text;
	}
}

bool event_filter_add_pids(struct event_filter *filter, const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	for (char *cursor = copy, *item; (item = strsep(&cursor, ","));) {
		if (!text_only_has(item, TEXT_DIGITS "-") && *item)
			strings_add(&filter->names, item);
		else if (!numbers_parse(&filter->pids, item))
			return false;
	}
	return true;
}

static bool has_number(const struct numbers *numbers, uint32_t wanted)
{
	FOR_EACH(number, numbers->items, numbers->count)
		if (*number == wanted)
			return true;
	return false;
}

static bool matches(const struct event_filter *filter, const char *group, const char *name)
{
	// selection_matches would split a pattern at a colon, but LTTng's names contain one. So the
	// whole pattern is also tried against the name.
	FOR_EACH(pattern, filter->patterns.items, filter->patterns.count)
		if (fnmatch(*pattern, name, 0) == 0 || selection_matches(*pattern, group, name))
			return true;
	return false;
}

bool event_filter_wants_name(struct event_filter *filter, const char *group, struct span name)
{
	if (!filter->patterns.count)
		return true;
	filter->name.size = 0;
	buffer_append(&filter->name, name.data, name.size);
	return matches(filter, group, buffer_text(&filter->name));
}

static bool has_wanted_name(struct event_filter *filter, const struct event *event)
{
	if (!event->type)
		return event_filter_wants_name(filter, "", event->name);
	while (filter->matches.size <= event->type->index)
		buffer_append(&filter->matches, &(uint8_t){ MATCH_UNKNOWN }, 1);
	uint8_t *match = &filter->matches.data[event->type->index];
	if (*match == MATCH_UNKNOWN)
		*match = matches(filter, event->type->group, event->type->name) ? MATCH_YES
										: MATCH_NO;
	return *match == MATCH_YES;
}

uint64_t event_filter_time(const struct event_filter *filter, const struct time_bound *bound,
			   uint64_t otherwise)
{
	return bound->is_set ? bound->time + (bound->is_relative ? filter->start : 0) : otherwise;
}

static bool is_the_thread(struct event_filter *filter, const struct thread *thread)
{
	uint64_t tid;
	if (!filter->thread || !thread)
		return false;
	if (text_to_u64(filter->thread, &tid))
		return tid == thread->tid;
	bool has_name = thread_has_name(thread, filter->thread);
	filter->has_met_thread |= has_name;
	return has_name;
}

static bool is_in_list(struct event_filter *filter, const struct thread *thread)
{
	if (!thread)
		return false;
	FOR_EACH(name, filter->names.items, filter->names.count) {
		if (!thread_has_name(thread, *name) && !process_has_name(thread, *name))
			continue;
		if (!strings_contain(&filter->matched_names, *name))
			strings_add(&filter->matched_names, *name);
		return true;
	}
	return has_number(&filter->pids, thread->tid) ||
	       (thread->pid && has_number(&filter->pids, thread->pid));
}

bool event_filter_wants(struct event_filter *filter, const struct thread *thread, uint32_t cpu)
{
	if (filter->cpus.count && !has_number(&filter->cpus, cpu))
		return false;
	return !event_filter_chooses_threads(filter) || is_in_list(filter, thread) ||
	       is_the_thread(filter, thread);
}

static bool has_wanted_thread(struct event_filter *filter, const struct event *event)
{
	return is_in_list(filter, event->thread) || has_number(&filter->pids, event->tid) ||
	       is_the_thread(filter, event->thread) || is_the_thread(filter, event->next) ||
	       is_the_thread(filter, event->previous);
}

int event_filter_check(const struct event_filter *filter, const struct trace_facts *facts,
		       struct failure *err)
{
	if (filter->lacks_times)
		return refuse(err, "--from and --to take seconds, and the events have only ticks");
	FOR_EACH(name, filter->names.items, filter->names.count) {
		AUTO(chosen_threads_deinit) struct chosen_threads chosen = { 0 };
		if (!strings_contain(&filter->matched_names, *name) &&
		    threads_choose(facts, *name, &chosen, err) < 0)
			return -EINVAL;
	}
	if (!filter->thread)
		return 0;
	AUTO(chosen_threads_deinit) struct chosen_threads chosen = { 0 };
	if (threads_choose(facts, filter->thread, &chosen, err) < 0)
		return filter->has_met_thread ? 0 : -EINVAL;
	return text_only_has(filter->thread, TEXT_DIGITS)
		       ? 0
		       : threads_require_one(&chosen, filter->thread, err);
}

// A loss has no name or thread, and may have no CPU, so those filters cannot say whether it
// matters.
static enum filter_verdict apply_to_loss(const struct event_filter *filter,
					 const struct event *loss)
{
	if (filter->cpus.count && !has_number(&filter->cpus, loss->cpu))
		return loss->cpu == NO_CPU ? FILTER_HIDDEN_LOSS : FILTER_SKIP;
	if (filter->patterns.count || event_filter_chooses_threads(filter))
		return FILTER_HIDDEN_LOSS;
	return FILTER_KEEP;
}

enum filter_verdict event_filter_apply(struct event_filter *filter, const struct machine *machine,
				       const struct event *event)
{
	if (UNLIKELY(machine->timeline != filter->timeline)) {
		filter->timeline = machine->timeline;
		filter->has_start = false;
		filter->lacks_times |=
			machine->counts_ticks && (filter->from.is_set || filter->to.is_set);
	}
	if (UNLIKELY(filter->lacks_times))
		return FILTER_STOP;
	if (!filter->has_start) {
		filter->start = event->time;
		filter->has_start = event->kind != EVENT_LOSS;
	}
	if (event->time > event_filter_time(filter, &filter->to, UINT64_MAX))
		return FILTER_STOP;
	if (event->time < event_filter_time(filter, &filter->from, 0))
		return FILTER_SKIP;
	if (event->kind == EVENT_LOSS)
		return apply_to_loss(filter, event);
	if (filter->cpus.count && !has_number(&filter->cpus, event->cpu))
		return FILTER_SKIP;
	if (event_filter_chooses_threads(filter) && !has_wanted_thread(filter, event))
		return FILTER_SKIP;
	if (filter->patterns.count && !has_wanted_name(filter, event))
		return FILTER_SKIP;
	return FILTER_KEEP;
}
