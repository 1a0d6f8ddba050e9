#include "account/reported.h"

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"

void reported_deinit(struct reported *reported)
{
	outcomes_deinit(&reported->outcomes);
	*reported = (struct reported){ 0 };
}

static void add_outcome(struct outcomes *outcomes, const struct wire_field *field)
{
	if (!field->bytes.size)
		return;
	AUTO_FREE char *text = span_to_text(field->bytes);
	if (field->number == FTRACE_STATS_UNKNOWN_FTRACE_EVENTS)
		outcomes_add(outcomes, OUTCOME_EVENT, OUTCOME_ABSENT, text, "this kernel has none");
	else if (field->number == FTRACE_STATS_FAILED_FTRACE_EVENTS)
		outcomes_add(outcomes, OUTCOME_EVENT, OUTCOME_FAILED, text, "%s", "");
	else if (field->number == FTRACE_STATS_ATRACE_ERRORS)
		outcomes_add(outcomes, OUTCOME_ATRACE, OUTCOME_FAILED, "atrace", "%s", text);
	else if (field->number == FTRACE_STATS_EXCLUSIVE_FEATURE_ERROR)
		outcomes_add(outcomes, OUTCOME_SOURCE, OUTCOME_FAILED, "linux.ftrace", "%s", text);
}

// The counters in an FtraceStats are cumulative, so the latest ones count.
static void add_stats(struct reported *reported, struct span stats)
{
	uint64_t lost = 0, dropped = 0;
	reported->has_stats = true;
	FOR_EACH_FIELD(field, stats) {
		if (field->number != FTRACE_STATS_CPU_STATS) {
			add_outcome(&reported->outcomes, field);
			continue;
		}
		dropped += wire_get_uint(field->bytes, FTRACE_CPU_STATS_DROPPED_BY_PRODUCER);
		lost += wire_get_uint(field->bytes, FTRACE_CPU_STATS_OVERRUN) +
			wire_get_uint(field->bytes, FTRACE_CPU_STATS_COMMIT_OVERRUN) +
			wire_get_uint(field->bytes, FTRACE_CPU_STATS_DROPPED_EVENTS);
	}
	if (wire_get_uint(stats, FTRACE_STATS_PHASE) == FTRACE_STATS_START_OF_TRACE) {
		reported->counted_at_start = lost;
	} else {
		reported->counted = lost - MIN(lost, reported->counted_at_start);
		reported->dropped_by_producer = dropped;
	}
}

void reported_add(struct reported *reported, const struct packet_contents *contents)
{
	if (contents->ftrace_stats.data)
		add_stats(reported, contents->ftrace_stats);
	reported->elsewhere.gaps += contents->follows_loss;
	reported->has_bad_pages |= contents->has_bad_page;
	if (!contents->marks_loss)
		return;
	if (contents->has_bundle) {
		reported->marked_events += contents->marked_events;
		reported->uncounted_marks += !contents->marked_events;
	} else {
		reported->elsewhere.items.events += contents->marked_events;
		reported->elsewhere.gaps += !contents->marked_events;
	}
}

void reported_sum(const struct reported *reported, struct losses *losses)
{
	struct losses own = { .by[LOSS_UNKNOWN] = reported->elsewhere };
	uint64_t events = MAX(reported->marked_events, reported->counted);
	uint64_t dropped = MIN(reported->dropped_by_producer, events);
	own.by[LOSS_SHARED_MEMORY].items.events = dropped;

	bool is_damage = reported->has_bad_pages && !reported->counted;
	struct loss_count *rest = &own.by[is_damage ? LOSS_MALFORMED : LOSS_KERNEL_BUFFER];
	rest->items.events = events - dropped;
	// The kernel's counters also cover the gaps whose size no page gives.
	if (reported->counted <= reported->marked_events)
		rest->gaps = reported->uncounted_marks;
	losses_add(losses, &own);
}
