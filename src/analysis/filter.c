#include "analysis/filter.h"

#include <fnmatch.h>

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

static bool has_wanted_name(struct event_filter *filter, const struct event *event)
{
	if (!event->type) {
		filter->name.size = 0;
		buffer_append(&filter->name, event->name.data, event->name.size);
		return matches(filter, "", buffer_text(&filter->name));
	}
	while (filter->matches.size <= event->type->index)
		buffer_append(&filter->matches, &(uint8_t){ MATCH_UNKNOWN }, 1);
	uint8_t *match = &filter->matches.data[event->type->index];
	if (*match == MATCH_UNKNOWN)
		*match = matches(filter, event->type->group, event->type->name) ? MATCH_YES
										: MATCH_NO;
	return *match == MATCH_YES;
}

static uint64_t time_of(const struct event_filter *filter, const struct time_bound *bound)
{
	return bound->time + (bound->is_relative ? filter->start : 0);
}

static bool has_wanted_thread(const struct event_filter *filter, const struct event *event)
{
	if (has_number(&filter->pids, event->tid))
		return true;
	return event->thread && event->thread->pid && has_number(&filter->pids, event->thread->pid);
}

// A loss has no name or thread, and may have no CPU, so those filters cannot say whether it
// matters.
static enum filter_verdict apply_to_loss(const struct event_filter *filter,
					 const struct event *loss)
{
	if (filter->cpus.count && !has_number(&filter->cpus, loss->cpu))
		return loss->cpu == NO_CPU ? FILTER_HIDDEN_LOSS : FILTER_SKIP;
	if (filter->patterns.count || filter->pids.count)
		return FILTER_HIDDEN_LOSS;
	return FILTER_KEEP;
}

enum filter_verdict event_filter_apply(struct event_filter *filter, const struct event *event)
{
	if (!filter->has_start) {
		filter->start = event->time;
		filter->has_start = event->kind != EVENT_LOSS;
	}
	if (filter->to.is_set && event->time > time_of(filter, &filter->to))
		return FILTER_STOP;
	if (event->time < time_of(filter, &filter->from))
		return FILTER_SKIP;
	if (event->kind == EVENT_LOSS)
		return apply_to_loss(filter, event);
	if (filter->cpus.count && !has_number(&filter->cpus, event->cpu))
		return FILTER_SKIP;
	if (filter->pids.count && !has_wanted_thread(filter, event))
		return FILTER_SKIP;
	if (filter->patterns.count && !has_wanted_name(filter, event))
		return FILTER_SKIP;
	return FILTER_KEEP;
}
