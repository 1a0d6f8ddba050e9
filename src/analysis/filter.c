#include "analysis/filter.h"

#include <fnmatch.h>

#include "base/clock.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "reader/threads.h"

enum {
	MAX_NUMBERS = 4096
};

void event_filter_deinit(struct event_filter *filter)
{
	strings_deinit(&filter->patterns);
	numbers_deinit(&filter->pids);
	numbers_deinit(&filter->cpus);
	buffer_deinit(&filter->verdicts);
	buffer_deinit(&filter->name);
}

// False unless it has from 1 to `most` digits.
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
	text += bound->is_relative;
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
	do {
		uint64_t first, last;
		if (!take_number(&text, 9, &first))
			return false;
		last = first;
		if (*text == '-' && (text++, !take_number(&text, 9, &last) || last < first))
			return false;
		while (first <= last && numbers->count < MAX_NUMBERS)
			*APPEND(numbers->items, numbers->count) = (uint32_t)first++;
		if (first <= last)
			return false;
	} while (*text++ == ',');
	return !text[-1];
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
	// LTTng's names have a colon of their own.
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
	while (filter->verdicts.size <= event->type->index)
		buffer_append(&filter->verdicts, "", 1);
	uint8_t *verdict = &filter->verdicts.data[event->type->index];
	if (!*verdict)
		*verdict = matches(filter, event->type->group, event->type->name) ? 2 : 1;
	return *verdict == 2;
}

static uint64_t time_of(const struct event_filter *filter, const struct time_bound *bound)
{
	return bound->time + (bound->is_relative ? filter->start : 0);
}

enum filter_verdict event_filter_judge(struct event_filter *filter, const struct event *event)
{
	if (!filter->has_start)
		filter->start = event->time;
	filter->has_start |= event->kind != EVENT_LOSS;
	if (filter->to.is_set && event->time > time_of(filter, &filter->to))
		return FILTER_STOP;
	if (event->time < time_of(filter, &filter->from))
		return FILTER_SKIP;
	if (filter->cpus.count && !has_number(&filter->cpus, event->cpu))
		return event->kind == EVENT_LOSS && event->cpu == NO_CPU ? FILTER_HIDDEN_LOSS
									 : FILTER_SKIP;
	if (event->kind == EVENT_LOSS)
		return filter->patterns.count || filter->pids.count ? FILTER_HIDDEN_LOSS
								    : FILTER_KEEP;
	if (filter->pids.count && !has_number(&filter->pids, event->tid) &&
	    !(event->thread && event->thread->pid && has_number(&filter->pids, event->thread->pid)))
		return FILTER_SKIP;
	return !filter->patterns.count || has_wanted_name(filter, event) ? FILTER_KEEP
									 : FILTER_SKIP;
}
