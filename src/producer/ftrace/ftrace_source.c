#include "producer/ftrace/ftrace_source.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "config/options.h"
#include "ftrace/control/dynamic_events.h"
#include "ipc/trace_writer.h"
#include "producer/ftrace/session_events.h"
#include "producer/ftrace/session_instance.h"
#include "producer/ftrace/session_timeline.h"
#include "wire/message.h"

static struct ftrace_metadata *before_pass(struct subscriber *subscriber)
{
	struct ftrace_session *session = (struct ftrace_session *)subscriber;
	ftrace_timeline_begin_pass(session);
	return source_has_observers(session->source) ? &session->metadata : NULL;
}

static void after_pass(struct subscriber *subscriber)
{
	struct ftrace_session *session = (struct ftrace_session *)subscriber;
	ftrace_timeline_end_pass(session, false);
	trace_writer_publish(session->source->writer);
	if (!session->metadata.count)
		return;
	source_share_metadata(session->source, &session->metadata);
	ftrace_metadata_clear(&session->metadata);
}

static void on_pages(struct subscriber *subscriber, uint32_t cpu, const struct page_batch *batch)
{
	ftrace_timeline_add_pages((struct ftrace_session *)subscriber, cpu, batch);
}

// Releases everything that the session holds in the kernel. The call may be repeated.
static void leave_instance(struct ftrace_session *session)
{
	FOR_EACH(trigger, session->triggers, ARRAY_SIZE(session->triggers))
		kernel_trigger_destroy(TAKE_PTR(*trigger));
	ftrace_timeline_destroy(session);
	undo_refs_release(&session->holds);
	atrace_leave(&session->controller->atrace, session->config);
	if (session->instance)
		ftrace_instance_remove(TAKE_PTR(session->instance), &session->subscriber);
	ftrace_controller_release_unused(session->controller);
	session->symbols = NULL;
}

// The protocol has no way to refuse a session, so the session goes on without an instance, and its
// report tells the trace why.
static void refuse_session(struct ftrace_session *session, const struct failure *why)
{
	log_error("linux.ftrace records nothing: %s", why->message);
	if (!session->report.exclusive_error)
		strings_addf(&session->report.failures, "linux.ftrace (%s)", why->message);
	leave_instance(session);
}

static void load_symbols(struct ftrace_session *session)
{
	bool retain = session->config->ksyms_mem_policy ==
		      PB__FTRACE_CONFIG__KSYMS_MEM_POLICY__KSYMS_RETAIN;
	struct failure err;
	if (session->instance->control.read_only)
		strings_add(
			&session->report.failures,
			"symbolize_ksyms (the buffer is from another boot, with other addresses)");
	else if (ftrace_controller_load_symbols(session->controller, retain, &err) < 0)
		strings_addf(&session->report.failures, "symbolize_ksyms (%s)", err.message);
	else
		session->symbols = session->controller->symbols;
}

static struct translator *create_translator(const struct ftrace_session *session)
{
	const Pb__FtraceConfig *config = session->config;
	// Compact sched and the denser encoding are both on unless the config switches them off.
	bool disables_compact_sched = config->compact_sched && config->compact_sched->has_enabled &&
				      !config->compact_sched->enabled;
	const struct translator_options options = {
		.layout = session->instance->control.layout,
		.symbols = session->symbols,
		.compact_sched = !disables_compact_sched,
		.old_generic = config->has_denser_generic_event_encoding &&
			       !config->denser_generic_event_encoding,
		.keep_pointers = session->options->keep_pointers,
		.copy_bad_pages = config->debug_ftrace_abi,
	};
	return translator_create(&options, session->source->sink);
}

// Triggers are watched from the setup on, since one of them may be what starts the session.
static void watch_triggers(struct ftrace_session *session)
{
	for (size_t i = 0; i < session->options->n_trigger; i++) {
		const Pb__Options__Trigger *rule = session->options->trigger[i];
		struct failure err;
		if (kernel_trigger_create(&session->triggers[i], session->source,
					  &session->controller->top, rule, &err) < 0)
			strings_addf(&session->report.failures, "trigger on %.300s (%s)",
				     rule->event, err.message);
	}
}

// This must run before the events are enabled, since an old atrace disables all events but its own.
static void start_atrace(struct ftrace_session *session)
{
	struct buffer *errors = &session->report.atrace_errors;
	bool is_alone = !session->instance->subscribers->next;
	atrace_join(&session->controller->atrace, session->config, is_alone, errors);
	if (errors->size)
		log_warning("atrace: %s", buffer_text(errors));
}

// Notes the circumstances that will leave something out of the trace.
static void report_limitations(struct ftrace_session *session)
{
	if (session->source->has_foreign_pids)
		strings_add(&session->report.failures,
			    "process names from /proc (the producer is inside a pid namespace, and "
			    "the kernel's events have the host's pids)");
	if (source_session_was_interrupted(session->source))
		strings_add(&session->report.failures,
			    "an unbroken recording (the link to this machine broke, and its events "
			    "from then until now are lost)");
}

static void log_report(const struct setup_report *report)
{
	FOR_EACH(event, report->unknown_events.items, report->unknown_events.count)
		log_warning("this kernel has no %s", *event);
	FOR_EACH(failure, report->failures.items, report->failures.count)
		log_warning("cannot honour %s", *failure);
}

static void setup(struct source *source)
{
	static const Pb__FtraceConfig empty_config = PB__FTRACE_CONFIG__INIT;
	struct ftrace_session *session = source->state;
	session->subscriber = (struct subscriber){ .before_pass = before_pass,
						   .after_pass = after_pass,
						   .on_pages = on_pages };
	session->source = source;
	session->controller = source->shared_state;
	session->config =
		source->config->ftrace_config ? source->config->ftrace_config : &empty_config;

	struct failure err;
	int result = options_parse(source->config->legacy_config, &session->options, &err);
	if (result == 0 && source->type == &libraries_source) {
		session->options->libraries = true;
		session->options->own_instance = true;
	}
	if (result < 0 || ftrace_session_join(session, &err) < 0) {
		refuse_session(session, &err);
		return;
	}
	source->has_foreign_pids = tracefs_has_foreign_pids(&session->controller->top);
	report_limitations(session);
	start_atrace(session);
	if (session->config->symbolize_ksyms)
		load_symbols(session);
	session->subscriber.translator = create_translator(session);
	ftrace_session_add_events(session);
	ftrace_timeline_setup(session);
	watch_triggers(session);

	log_report(&session->report);
	translator_log_left_out(session->subscriber.translator, false);
}

static void read_stats(const struct ftrace_session *session, struct ftrace_stats *stats)
{
	const struct control *control = &session->instance->control;
	uint64_t page_kb = (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
	ftrace_stats_init(stats, &control->fs);
	// Perfetto has no counter for the events that a producer drops. They are added to the
	// kernel's dropped_events, which means the same to a user.
	FOR_EACH(cpu, stats->cpus, stats->cpu_count) {
		cpu->dropped_by_producer =
			translator_dropped_on(session->subscriber.translator, cpu->cpu);
		cpu->dropped_events += cpu->dropped_by_producer;
	}
	stats->buffer_pages = control_buffer_kb(control) / page_kb;
	stats->requested_buffer_pages = control->requested_kb / page_kb;
	if (session->symbols) {
		stats->symbol_count = kallsyms_count(session->symbols);
		stats->symbol_bytes = kallsyms_bytes(session->symbols);
	}
	ftrace_timeline_add_stats(session, stats);
	stats->has_kprobes = session->has_kprobes;
	if (session->has_kprobes)
		kprobe_read_totals(&session->controller->top, &stats->kprobe_hits,
				   &stats->kprobe_misses);
}

static void write_start_stats(struct ftrace_session *session)
{
	ftrace_stats_write(&session->start_stats, &session->report, &session->source->packet);
	sink_send(session->source->sink, &session->source->packet);
}

// The events that the kernel has lost without marking any page. That happens when overwriting is
// off, or when interrupts nest too deeply.
static uint64_t unmarked_losses(const struct ftrace_stats *stats)
{
	uint64_t count = 0;
	FOR_EACH(cpu, stats->cpus, stats->cpu_count)
		count += cpu->dropped_events - cpu->dropped_by_producer + cpu->commit_overrun;
	return count;
}

// Writes the current stats, and returns their unmarked losses. The stats from the start are written
// again, since the service's ring buffer may have overwritten them.
static uint64_t write_stats(struct ftrace_session *session)
{
	write_start_stats(session);
	AUTO(ftrace_stats_deinit) struct ftrace_stats now;
	read_stats(session, &now);
	ftrace_stats_write(&now, NULL, &session->source->packet);
	sink_send(session->source->sink, &session->source->packet);
	return unmarked_losses(&now);
}

static void start(struct source *source)
{
	struct ftrace_session *session = source->state;
	struct failure err;
	if (session->instance) {
		read_stats(session, &session->start_stats);
		if (ftrace_instance_start(session->instance, &session->subscriber, &err) < 0)
			refuse_session(session, &err);
	}
	ftrace_timeline_start(session);
	write_start_stats(session);
}

static void flush(struct source *source)
{
	struct ftrace_session *session = source->state;
	if (!session->instance) {
		write_start_stats(session);
		return;
	}
	ftrace_instance_flush(session->instance);
	write_stats(session);
}

static void finish_recording(struct ftrace_session *session)
{
	const struct translator *translator = session->subscriber.translator;
	FOR_EACH(trigger, session->triggers, ARRAY_SIZE(session->triggers))
		kernel_trigger_check(*trigger);
	ftrace_instance_stop(session->instance, &session->subscriber);
	ftrace_timeline_end_pass(session, true);
	uint64_t total = write_stats(session);
	uint64_t before_start = unmarked_losses(&session->start_stats);
	translator_log_losses(translator);
	if (total > before_start)
		log_warning("the kernel found no room for %" PRIu64 " events; raise buffer_size_kb",
			    total - before_start);
}

static void stop(struct source *source)
{
	struct ftrace_session *session = source->state;
	if (session->subscriber.started)
		finish_recording(session);
	translator_destroy(session->subscriber.translator);
	leave_instance(session);
	message_free(session->options);
	setup_report_deinit(&session->report);
	ftrace_stats_deinit(&session->start_stats);
	ftrace_metadata_deinit(&session->metadata);
	map_deinit(&session->syscalls);
	free(session->print_rules);
}

static void *create_controller(const struct source_host *host)
{
	return ftrace_controller_create(host->loop, host->settings.tracefs_path);
}

static void destroy_controller(void *controller)
{
	ftrace_controller_destroy(controller);
}

static const struct shared_state_type controller_type = {
	.create = create_controller,
	.destroy = destroy_controller,
};

// There is no `clear`, because no packet depends on one from an earlier read pass.
const struct source_type ftrace_source = {
	.name = "linux.ftrace",
	.state_size = sizeof(struct ftrace_session),
	.shared_state_type = &controller_type,
	.describe = atrace_describe,
	.setup = setup,
	.start = start,
	.flush = flush,
	.stop = stop,
};

const struct source_type libraries_source = {
	.name = "traceferry.libraries",
	.state_size = sizeof(struct ftrace_session),
	.shared_state_type = &controller_type,
	.setup = setup,
	.start = start,
	.flush = flush,
	.stop = stop,
};
