#include "producer/ftrace/session_account.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/control/dynamic_events.h"
#include "producer/ftrace/on_demand.h"
#include "producer/ftrace/session_timeline.h"

// Outcomes are removed by their name, so this must be one that no event or probe can have.
#define HIDDEN_MARKERS "programs' markers"

static void count_subscriber(const struct subscriber *subscriber, struct checkpoint *checkpoint)
{
	if (!subscriber->has_ever_started)
		return;
	struct translator_counts counts = translator_counts(subscriber->translator);
	checkpoint->passed_on.events += counts.written;
	losses_add(&checkpoint->losses, &subscriber->losses);
	checkpoint->losses.by[LOSS_SHARED_MEMORY].items.events += counts.dropped;
	checkpoint->losses.by[LOSS_MALFORMED].items.events += counts.bad_events;
	checkpoint->is_checked &= subscriber->is_checked;
}

void ftrace_account_count(const struct source *source, struct checkpoint *checkpoint)
{
	const struct ftrace_session *session = source->state;
	checkpoint->is_checked = true;
	count_subscriber(&session->main, checkpoint);
	count_subscriber(&session->markers, checkpoint);
	checkpoint->losses.by[LOSS_MISSED_PROBE].items.events =
		session->kprobe_misses - session->kprobe_misses_at_start;
	ftrace_timeline_count(session, checkpoint);
}

void ftrace_account_update_markers(struct ftrace_session *session)
{
	const struct subscriber *subscriber = ftrace_session_marker_reader(session);
	if (!subscriber->wants_markers || !subscriber->instance)
		return;
	const char *obstacle = subscriber->instance->check.marker_obstacle;
	outcomes_remove(&session->source->outcomes, HIDDEN_MARKERS);
	if (obstacle)
		outcomes_add(&session->source->outcomes, OUTCOME_EVENT, OUTCOME_LIMITED,
			     HIDDEN_MARKERS, "%s", obstacle);
}

void ftrace_account_note_unread(struct ftrace_session *session)
{
	struct activity *activity = &session->source->activity;
	const struct ftrace_instance *instances[] = { session->main.instance,
						      session->markers.instance };
	activity->is_in_kernel = instances[0]->on_demand;
	activity->unread_events = activity->complete_since = 0;
	FOR_EACH(instance, instances, ARRAY_SIZE(instances)) {
		if (!*instance || !(*instance)->on_demand)
			continue;
		struct unread_events unread = on_demand_unread(*instance);
		activity->unread_events += unread.count;
		activity->complete_since = MAX(activity->complete_since, unread.complete_since);
	}
}

// Perfetto has no counter for the events that a producer drops. They are added to the kernel's
// dropped_events, which means the same to a user.
static void read_cpus(const struct subscriber *subscriber, struct ftrace_stats *stats)
{
	ftrace_stats_init(stats, &subscriber->instance->control.fs);
	FOR_EACH(cpu, stats->cpus, stats->cpu_count) {
		cpu->dropped_by_producer = translator_dropped_on(subscriber->translator, cpu->cpu);
		cpu->dropped_events += cpu->dropped_by_producer;
	}
}

// Perfetto knows one buffer for each CPU.
static void add_marker_buffer(const struct subscriber *markers, struct ftrace_stats *stats)
{
	AUTO(ftrace_stats_deinit) struct ftrace_stats more;
	read_cpus(markers, &more);
	for (size_t i = 0; i < MIN(stats->cpu_count, more.cpu_count); i++) {
		struct cpu_stats *sum = &stats->cpus[i];
		const struct cpu_stats *cpu = &more.cpus[i];
		sum->entries += cpu->entries;
		sum->overrun += cpu->overrun;
		sum->commit_overrun += cpu->commit_overrun;
		sum->bytes += cpu->bytes;
		sum->dropped_events += cpu->dropped_events;
		sum->dropped_by_producer += cpu->dropped_by_producer;
		sum->read_events += cpu->read_events;
	}
}

static void read_stats(struct ftrace_session *session, struct ftrace_stats *stats)
{
	const struct control *control = &session->main.instance->control;
	uint64_t page_kb = (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
	read_cpus(&session->main, stats);
	if (session->markers.instance)
		add_marker_buffer(&session->markers, stats);

	stats->buffer_pages = control_buffer_kb(control) / page_kb;
	stats->requested_buffer_pages = control->requested_kb / page_kb;
	if (session->pointers.symbols) {
		stats->symbol_count = kallsyms_count(session->pointers.symbols);
		stats->symbol_bytes = kallsyms_bytes(session->pointers.symbols);
	}
	ftrace_timeline_add_stats(session, stats);

	stats->has_kprobes = session->kprobes.count > 0;
	if (stats->has_kprobes) {
		kprobe_read_totals(&session->controller->top, &session->kprobes,
				   &stats->kprobe_hits, &stats->kprobe_misses);
		session->kprobe_misses = MAX(session->kprobe_misses, stats->kprobe_misses);
	}
}

void ftrace_account_begin(struct ftrace_session *session)
{
	read_stats(session, &session->start_stats);
	session->kprobe_misses_at_start = session->kprobe_misses;
}

void ftrace_account_write_start(struct ftrace_session *session)
{
	ftrace_stats_write(&session->start_stats, &session->report, &session->source->packet);
	sink_send(session->source->sink, &session->source->packet);
}

void ftrace_account_write_now(struct ftrace_session *session)
{
	ftrace_account_write_start(session);
	AUTO(ftrace_stats_deinit) struct ftrace_stats now;
	read_stats(session, &now);
	ftrace_stats_write(&now, NULL, &session->source->packet);
	sink_send(session->source->sink, &session->source->packet);
}
