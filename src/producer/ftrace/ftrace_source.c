#include "producer/ftrace/ftrace_source.h"

#include "account/packet_contents.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "config/options.h"
#include "ipc/trace_writer.h"
#include "producer/ftrace/on_demand.h"
#include "producer/ftrace/session_account.h"
#include "producer/ftrace/session_events.h"
#include "producer/ftrace/session_instance.h"
#include "producer/ftrace/session_timeline.h"
#include "producer/source_account.h"
#include "producer/triggers/triggers.h"
#include "wire/message.h"
#include "wire/reader.h"

static struct page_observer *marker_observers_of(const struct subscriber *subscriber)
{
	const struct ftrace_session *session = subscriber->owner;
	return subscriber->wants_markers ? session->marker_observers : NULL;
}

static struct ftrace_metadata *before_pass(struct subscriber *subscriber)
{
	struct ftrace_session *session = subscriber->owner;
	if (subscriber->instance->is_passing_backlog) {
		session->first_chunk = trace_writer_begin_old_data(session->source->writer);
		source_account_repeat(session->source); // a snapshot can begin with any part
	}
	if (subscriber == &session->main) {
		ftrace_timeline_begin_pass(session);
		if (session->task_names)
			task_names_begin_pass(session->task_names,
					      ftrace_instance_to_boot(subscriber->instance));
	}
	subscriber->is_streamed = session->options->is_streamed;
	struct observers observers = source_observers(session->source);
	// With system calls, each thread must still be looked up to see if its program has 32 bits.
	subscriber->knows_all_tasks =
		!observers.exist || (observers.know_all_tasks && session->shows_new_tasks &&
				     !subscriber->wants_syscalls);
	session->metadata.skips_descriptors = !observers.want_descriptors;
	return observers.exist ? &session->metadata : NULL;
}

static void on_page(struct subscriber *subscriber, uint32_t cpu, const uint8_t *page,
		    bool is_behind)
{
	struct ftrace_session *session = subscriber->owner;
	if (subscriber == &session->main)
		ftrace_timeline_add_page(session, cpu, page, is_behind);
	FOR_EACH_LINKED(observer, marker_observers_of(subscriber))
		observer->on_page(observer->context, cpu, page,
				  ftrace_instance_to_boot(subscriber->instance), is_behind);
}

static void share_metadata(struct ftrace_session *session, const struct subscriber *subscriber)
{
	if (session->task_names)
		task_names_end_pass(session->task_names, &session->metadata,
				    subscriber->instance->read_until);
	if (!session->metadata.count && !session->metadata.update_count)
		return;
	source_share_metadata(session->source, &session->metadata);
	ftrace_metadata_clear(&session->metadata);
}

static bool has_backlog(const struct ftrace_session *session)
{
	return on_demand_next_part(session->main.instance) ||
	       (session->markers.instance && on_demand_next_part(session->markers.instance));
}

static void after_pass(struct subscriber *subscriber)
{
	struct ftrace_session *session = subscriber->owner;
	if (subscriber == &session->main)
		ftrace_timeline_end_pass(session, false);
	trace_writer_publish(session->source->writer);
	const struct ftrace_instance *instance = subscriber->instance;
	FOR_EACH_LINKED(observer, marker_observers_of(subscriber))
		observer->on_pass(observer->context, instance->pass_until);
	if (instance->is_passing_backlog)
		trace_writer_end_old_data(session->source->writer, session->first_chunk,
					  instance->pass_until);
	// Tasks can be named only once all renames up to now are known, so at the backlog's end.
	if (has_backlog(session))
		return;
	if (instance->is_passing_backlog) {
		if (session->task_names)
			task_names_expect_old_events(session->task_names,
						     &session->controller->top);
		source_clear_observers(session->source);
	}
	share_metadata(session, subscriber);
	if (session->source->is_draining)
		timer_start(session->drain_timer, 0);
}

static void on_overwritten(struct subscriber *subscriber, uint64_t until)
{
	struct ftrace_session *session = subscriber->owner;
	trace_writer_tell_overwritten(session->source->writer, until);
	if (subscriber == &session->main)
		ftrace_timeline_skip_until(session, until);
	FOR_EACH_LINKED(observer, marker_observers_of(subscriber))
		observer->on_gap(observer->context, until);
}

static void on_counted(struct subscriber *subscriber)
{
	struct ftrace_session *session = subscriber->owner;
	if (subscriber->instance->has_other_formats)
		outcomes_add(
			&session->source->outcomes, OUTCOME_SOURCE, OUTCOME_FAILED,
			session->source->type->name,
			"the earlier boot's events do not have this kernel's formats; a standing "
			"session saves those of each boot");
	source_account_update(session->source);
}

static void init_subscriber(struct ftrace_session *session, struct subscriber *subscriber)
{
	*subscriber = (struct subscriber){ .owner = session,
					   .before_pass = before_pass,
					   .on_page = on_page,
					   .after_pass = after_pass,
					   .on_counted = on_counted,
					   .on_overwritten = on_overwritten };
}

// The protocol has no way to refuse a session, so it goes on and records nothing.
static void refuse_session(struct ftrace_session *session, const struct failure *why)
{
	struct source *source = session->source;
	outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_FAILED, source->type->name, "%s",
		     why->message);
	session->is_refused = true;
}

static void load_symbols(struct ftrace_session *session)
{
	bool retain = session->config->ksyms_mem_policy ==
		      PB__FTRACE_CONFIG__KSYMS_MEM_POLICY__KSYMS_RETAIN;
	struct failure err;
	if (session->main.instance->control.read_only)
		ftrace_session_ignore(session, "symbolize_ksyms",
				      "the buffer is from another boot, with other addresses");
	else if (ftrace_controller_load_symbols(session->controller, retain, &err) < 0)
		ftrace_session_ignore(session, "symbolize_ksyms", err.message);
	else
		session->pointers.symbols = session->controller->symbols.table;
}

static void create_translator(const struct ftrace_session *session, struct subscriber *subscriber)
{
	if (!subscriber->instance)
		return;
	const Pb__FtraceConfig *config = session->config;
	// Compact sched and the denser encoding are both on unless the config switches them off.
	bool disables_compact_sched = config->compact_sched && config->compact_sched->has_enabled &&
				      !config->compact_sched->enabled;
	const struct translator_options options = {
		.layout = subscriber->instance->control.layout,
		.pointers = session->pointers,
		.compact_sched = !disables_compact_sched,
		.old_generic = config->has_denser_generic_event_encoding &&
			       !config->denser_generic_event_encoding,
		.copy_bad_pages = config->debug_ftrace_abi,
	};
	subscriber->translator = translator_create(&options, session->source->sink);
}

// This must run before the events are enabled, since an old atrace disables all events but its own.
// It can take long, so other sessions may be set up meanwhile.
static void start_atrace(struct ftrace_session *session)
{
	struct ftrace_controller *controller = session->controller;
	struct buffer *errors = &session->report.atrace_errors;
	const struct ftrace_instance *instance = ftrace_session_marker_reader(session)->instance;
	bool is_alone = !instance->subscribers->next;
	job_lock_release(&controller->lock);
	atrace_join(&controller->atrace, session->config, is_alone, errors);
	job_lock_take(&controller->lock);
	if (errors->size)
		outcomes_add(&session->source->outcomes, OUTCOME_ATRACE, OUTCOME_FAILED, "atrace",
			     "%.*s", (int)errors->size - (errors->data[errors->size - 1] == '\n'),
			     buffer_text(errors));
}

// Notes the circumstances that will leave something out of the trace.
static void report_limitations(struct ftrace_session *session)
{
	if (session->source->has_foreign_pids)
		ftrace_session_ignore(
			session, "process names from /proc",
			"the producer is inside a pid namespace, and the kernel's events "
			"have the host's pids");
	if (session->source->was_interrupted)
		ftrace_session_ignore(
			session, "an unbroken recording",
			"the link to this machine broke, and its events from then until "
			"now are lost");
}

static void set_up_recording(struct ftrace_session *session)
{
	bool is_trial = session->controller->is_trial;
	session->source->has_foreign_pids = tracefs_has_foreign_pids(&session->controller->top);
	if (!is_trial) {
		report_limitations(session);
		start_atrace(session);
	}
	session->pointers = pointer_policy_make(NULL, session->options->keep_pointers);
	if (session->config->symbolize_ksyms && !is_trial)
		load_symbols(session);
	create_translator(session, &session->main);
	create_translator(session, &session->markers);
	if (session->markers.translator)
		translator_pair(session->main.translator, session->markers.translator);

	ftrace_instance_begin_change(session->main.instance);
	ftrace_instance_begin_change(session->markers.instance);
	ftrace_session_add_events(session);
	ftrace_timeline_setup(session);
	ftrace_instance_end_change(session->main.instance);
	ftrace_instance_end_change(session->markers.instance);
	triggers_create(session);
}

// A flush waits for busy triggers and for the backlog. The stop waits only for triggers, since it
// translates the rest of the backlog itself.
static bool must_wait(const struct ftrace_session *session)
{
	return triggers_are_busy(session) ||
	       (!session->source->has_last_drain && has_backlog(session));
}

static void end_drain(void *context)
{
	struct source *source = context;
	if (source->is_draining && !must_wait(source->state))
		source_end_drain(source);
}

// linux.frozen_ftrace reads all events that an instance has, and changes nothing.
static const Pb__FtraceConfig *make_frozen_config(struct ftrace_session *session)
{
	static char *events[] = { "*/*", "ftrace/print" };
	const Pb__FrozenFtraceConfig *given = session->source->config->frozen_ftrace_config;
	Pb__FtraceConfig *config = &session->frozen_config;
	pb__ftrace_config__init(config);
	config->instance_name = given ? given->instance_name : NULL;
	config->ftrace_events = events;
	config->n_ftrace_events = ARRAY_SIZE(events);
	PB_SET(config, preserve_ftrace_buffer, true);
	return config;
}

static int join(struct ftrace_session *session, struct failure *err)
{
	int result = ftrace_session_join(session, err);
	if (result < 0 || session->source->type != &frozen_ftrace_source ||
	    session->controller->is_trial)
		return result;
	const struct control *control = &session->main.instance->control;
	if (!control->read_only || !ftrace_unread_events(&control->fs))
		return refuse(err, "%s has no events of an earlier boot", control->fs.path);
	return 0;
}

static void setup(struct source *source)
{
	static const Pb__FtraceConfig empty_config = PB__FTRACE_CONFIG__INIT;
	struct ftrace_session *session = source->state;
	init_subscriber(session, &session->main);
	init_subscriber(session, &session->markers);
	session->source = source;
	session->controller = source->shared_state;
	session->config =
		source->config->ftrace_config ? source->config->ftrace_config : &empty_config;
	if (source->type == &frozen_ftrace_source)
		session->config = make_frozen_config(session);
	session->report.outcomes = &source->outcomes;
	if (!session->controller->is_trial)
		session->drain_timer = loop_timer_create(source->host->loop, end_drain, source);

	struct failure err;
	if (options_parse(source->config->legacy_config, &session->options, &err) < 0) {
		refuse_session(session, &err);
		return;
	}
	if (source->type == &libraries_source) {
		session->options->libraries = true;
		session->options->own_instance = true;
	}
	job_lock_take(&session->controller->lock);
	if (join(session, &err) == 0) {
		set_up_recording(session);
	} else {
		refuse_session(session, &err);
		ftrace_session_leave(session);
	}
	job_lock_release(&session->controller->lock);
}

static void stop_subscribers(struct ftrace_session *session)
{
	if (session->markers.started)
		ftrace_instance_stop(&session->markers);
	if (session->main.started)
		ftrace_instance_stop(&session->main);
}

// A session that is refused still writes its FtraceStats, which carry the reason.
static void start(struct source *source)
{
	struct ftrace_session *session = source->state;
	struct failure err;
	if (!session->is_refused) {
		ftrace_account_begin(session);
		if (ftrace_instance_start(&session->main, &err) < 0 ||
		    (session->markers.instance &&
		     ftrace_instance_start(&session->markers, &err) < 0)) {
			stop_subscribers(session);
			refuse_session(session, &err);
		}
	}
	if (!session->is_refused) {
		ftrace_timeline_start(session);
		ftrace_account_update_markers(session);
	}
	ftrace_account_write_start(session);
}

static bool drain(struct source *source, bool is_last)
{
	struct ftrace_session *session = source->state;
	if (session->is_refused)
		return false;
	if (is_last)
		triggers_catch_up(session);
	else if (source->is_flushed_for_clone)
		ftrace_session_take_events(session, TAKE_FOR_CLONE);
	return must_wait(session);
}

// Writes what triggers have made for the snapshot, such as the stack of a crash.
static void write_late_packets(struct ftrace_session *session)
{
	struct source *source = session->source;
	FOR_EACH_FIELD(packet, span_of(&session->late_packets)) {
		uint64_t samples = packet_contents_of(packet->bytes).samples;
		if (sink_write(source->sink, packet->bytes))
			source->written_events += samples;
		else
			source->dropped_events += samples;
	}
	buffer_deinit(&session->late_packets);
}

// A ring buffer may have overwritten the print formats at the trace's start.
static void repeat_formats(const struct ftrace_session *session)
{
	if (session->options->is_streamed)
		return;
	translator_repeat_formats(session->main.translator);
	if (session->markers.translator)
		translator_repeat_formats(session->markers.translator);
}

static void flush(struct source *source)
{
	struct ftrace_session *session = source->state;
	if (session->is_refused) {
		ftrace_account_write_start(session);
		return;
	}
	ftrace_instance_flush(session->main.instance);
	if (session->markers.instance)
		ftrace_instance_flush(session->markers.instance);
	ftrace_account_update_markers(session);
	ftrace_account_note_unread(session);
	source->skips_checkpoint =
		session->main.instance->on_demand && !source->is_flushed_for_clone;
	if (source->skips_checkpoint)
		return;
	if (source->is_flushed_for_clone)
		repeat_formats(session);
	write_late_packets(session);
	ftrace_account_write_now(session);
}

static void stop(struct source *source)
{
	struct ftrace_session *session = source->state;
	loop_timer_destroy(TAKE_PTR(session->drain_timer));
	session->main.is_leaving = session->markers.is_leaving = true;
	triggers_stop(session);
	if (!session->main.started)
		return;
	stop_subscribers(session);
	ftrace_timeline_stop(session);
	share_metadata(session, &session->main);
	repeat_formats(session);
	write_late_packets(session);
	ftrace_account_write_now(session);
	translator_log_failed_fields(session->main.translator);
}

static void release(struct source *source)
{
	struct ftrace_session *session = source->state;
	struct ftrace_controller *controller = session->controller;
	ftrace_timeline_destroy(session);
	translator_destroy(session->main.translator);
	translator_destroy(session->markers.translator);
	task_names_destroy(session->task_names);
	atrace_leave(&controller->atrace, session->config);

	job_lock_take(&controller->lock);
	triggers_destroy(session);
	ftrace_session_leave(session);
	job_lock_release(&controller->lock);

	message_free(session->options);
	setup_report_deinit(&session->report);
	ftrace_stats_deinit(&session->start_stats);
	ftrace_metadata_deinit(&session->metadata);
	strings_deinit(&session->kprobes);
	map_deinit(&session->syscalls);
	buffer_deinit(&session->late_packets);
}

static void *create_controller(const struct source_host *host)
{
	return ftrace_controller_create(host);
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
#define COMMON_MEMBERS                                                                      \
	.state_size = sizeof(struct ftrace_session), .shared_state_type = &controller_type, \
	.setup = setup, .start = start, .drain = drain, .flush = flush, .stop = stop,       \
	.release = release, .count = ftrace_account_count

const struct source_type ftrace_source = {
	.name = "linux.ftrace",
	.describe = atrace_describe,
	.find_probes = ftrace_timeline_find_probes,
	COMMON_MEMBERS,
};
const struct source_type frozen_ftrace_source = { .name = "linux.frozen_ftrace", COMMON_MEMBERS };
const struct source_type libraries_source = { .name = "traceferry.libraries", COMMON_MEMBERS };
