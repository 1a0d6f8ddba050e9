#include "inspect/figures.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/macros.h"

// The limits are those at which rounding would add a digit.
struct phrase figure_duration(uint64_t ns, bool counts_ticks)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	static const char *const tick_units[] = { "t", "kt", "Mt", "Gt" };
	double value = (double)ns;
	size_t unit = 0;
	for (; value >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
		value /= 1000;
	struct phrase phrase;
	int decimals = 2;
	if (!unit || value >= 99.95)
		decimals = 0;
	else if (value >= 9.995)
		decimals = 1;
	snprintf(phrase.text, sizeof(phrase.text), "%.*f %s", decimals, value,
		 (counts_ticks ? tick_units : units)[unit]);
	return phrase;
}

struct phrase figure_timestamp(uint64_t ns, bool counts_ticks)
{
	struct phrase phrase;
	if (counts_ticks)
		snprintf(phrase.text, sizeof(phrase.text), "%" PRIu64, ns);
	else
		snprintf(phrase.text, sizeof(phrase.text), "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S,
			 ns % NS_PER_S);
	return phrase;
}

struct phrase figure_priority(int16_t priority)
{
	struct phrase phrase = { "priority unknown" };
	if (priority < 0)
		return (struct phrase){ "deadline" };
	if (priority < FIRST_FAIR_PRIORITY)
		snprintf(phrase.text, sizeof(phrase.text), "real-time %d",
			 FIRST_FAIR_PRIORITY - 1 - priority);
	else if (priority != NO_PRIORITY)
		snprintf(phrase.text, sizeof(phrase.text), "nice %d", priority - DEFAULT_PRIORITY);
	return phrase;
}

struct thread_phrase figure_thread(const struct thread *thread)
{
	struct thread_phrase phrase = { "-" };
	const char *name = thread_label(thread);
	if (thread && !thread->tid)
		return (struct thread_phrase){ "<idle>" };
	if (thread)
		snprintf(phrase.text, sizeof(phrase.text), "%.*s-%" PRIu32, THREAD_NAME_MAX,
			 *name ? name : "<...>", thread->tid);
	return phrase;
}

void figure_json_thread(struct buffer *out, const char *key, const struct thread *thread)
{
	if (!thread) {
		json_string(out, key, NULL);
		return;
	}
	json_open(out, key, '{');
	json_uint(out, "tid", thread->tid);
	json_uint_or_null(out, "pid", thread->pid ? thread->pid : JSON_NULL);
	json_string(out, "name", thread_label(thread));
	json_close(out, '}');
}

void figure_json_priority(struct buffer *out, int16_t priority)
{
	json_key(out, "priority");
	if (priority == NO_PRIORITY)
		buffer_printf(out, "null");
	else
		buffer_printf(out, "%d", priority);
}
