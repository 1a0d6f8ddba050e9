#include "account/running.h"

#include "account/service_counters.h"
#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"

// Adds the source's name to `sources` if it keeps an account.
static void add_source(struct span state, struct verdict *verdict, struct strings *sources)
{
	AUTO_FREE char *name = wire_get_string(state, SOURCE_STATE_NAME);
	struct span message = wire_get_bytes(state, SOURCE_STATE_CHECKPOINT);
	struct checkpoint checkpoint;
	if (!message.data || !checkpoint_decode(message, &checkpoint)) {
		verdict_add_doubt(verdict, "%.100s has given no account", name);
		return;
	}
	strings_add(sources, name);
	losses_add(&verdict->losses, &checkpoint.losses);
	outcomes_decode(&verdict->outcomes, message, CHECKPOINT_OUTCOME);
	struct span activity = wire_get_bytes(message, CHECKPOINT_ACTIVITY);
	verdict->kernel_events += checkpoint.passed_on.events +
				  losses_total(&checkpoint.losses).items.events +
				  wire_get_uint(activity, ACTIVITY_UNREAD_EVENTS);
	struct history *history = &verdict->history;
	uint64_t since = wire_get_uint(activity, ACTIVITY_COMPLETE_SINCE);
	if (history->since && since > history->since) {
		history->length -= MIN(history->length, since - history->since);
		history->since = since;
	}
	bool is_late = wire_get_uint(state, SOURCE_STATE_IS_LATE);
	verdict->is_stalled |= is_late;
	if (is_late)
		verdict_add_doubt(verdict, "%.100s is stalled: it does not answer a flush", name);
	else if (!checkpoint.is_checked)
		verdict_add_doubt(verdict, "the last events of %.100s could not be checked", name);
}

// Takes from the files' account what was lost after the producer. For the other causes, the
// service's copies of the checkpoints are newer than the files.
static void add_written(const struct account *written, const struct service_counters *service,
			struct verdict *verdict)
{
	static const int later_causes[] = { LOSS_SERVICE_BUFFER, LOSS_DISK, LOSS_QUOTA, LOSS_BUDGET,
					    LOSS_UNKNOWN };
	AUTO(verdict_deinit) struct verdict files = account_judge_so_far(written);
	FOR_EACH(cause, later_causes, ARRAY_SIZE(later_causes))
		verdict->losses.by[*cause] = files.losses.by[*cause];
	verdict->marks = files.marks;

	// The files have not yet come to the place where the buffer was full.
	struct loss_count *in_service = &verdict->losses.by[LOSS_SERVICE_BUFFER];
	if (!in_service->items.packets &&
	    (service->overwritten_chunks || service->discarded_chunks))
		in_service->gaps++;
}

struct verdict running_judge(const struct running_session *session)
{
	struct service_counters service = service_counters_read(session->stats);
	struct verdict verdict = { .history = service.history };
	AUTO(strings_deinit) struct strings sources = { 0 };
	FOR_EACH_NUMBERED(state, session->stats, TRACE_STATS_SOURCE)
		add_source(state->bytes, &verdict, &sources);
	account_doubt_missing_sources(session->config, &sources, &verdict);

	if (session->written) {
		add_written(session->written, &service, &verdict);
	} else {
		// The sources have counted the packets that they gave up.
		if (!verdict.doubts.count)
			service.abandoned_packets = 0;
		service_counters_add_gaps(&service, session->is_flight_recorder, &verdict.losses);
	}
	items_add(&verdict.losses.by[LOSS_BUDGET].items, session->withheld);
	verdict.is_proved = sources.count && (session->is_flight_recorder || session->written);
	return verdict;
}
