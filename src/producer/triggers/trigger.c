#include "producer/triggers/trigger.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/procfs.h"
#include "base/text.h"
#include "ipc/producer_port.h"
#include "producer/ftrace/session_instance.h"
#include "wire/writer.h"

enum {
	MAX_TEXT = 1000
};

void trigger_keep_events(const struct trigger *trigger)
{
	ftrace_session_take_events(trigger->session, TAKE_FOR_TRIGGER);
}

static void add_number(struct buffer *out, uint32_t field, uint64_t value)
{
	if (value)
		wire_uint(out, field, value);
}

static void add_thread(const struct trigger_cause *cause, bool may_look_up, struct buffer *text,
		       struct buffer *out)
{
	AUTO_FREE char *found =
		!cause->comm && may_look_up ? procfs_text(cause->tid, "comm") : NULL;
	const char *comm = found ? text_trim(found) : cause->comm;
	wire_uint(out, TRIGGER_CAUSE_TID, cause->tid);
	add_number(out, TRIGGER_CAUSE_PID,
		   cause->pid || !may_look_up ? cause->pid : procfs_process_of(cause->tid));
	if (comm)
		wire_string(out, TRIGGER_CAUSE_COMM, comm);
	buffer_printf(text, ", in %s-%" PRIu32, comm ? comm : "<...>", cause->tid);
	if (cause->lacks_cpu)
		return;
	wire_uint(out, TRIGGER_CAUSE_CPU, cause->cpu);
	buffer_printf(text, " on CPU %" PRIu32, cause->cpu);
}

void trigger_fire(const struct trigger *trigger, const struct trigger_cause *cause)
{
	const struct source *source = trigger->session->source;
	AUTO(buffer_deinit) struct buffer out = { 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	buffer_printf(&text, "%.*s", MAX_TEXT, cause->what);
	wire_string(&out, TRIGGER_CAUSE_KIND, cause->kind);
	wire_bytes(&out, TRIGGER_CAUSE_SUBJECT, cause->subject, strnlen(cause->subject, MAX_TEXT));
	wire_uint(&out, TRIGGER_CAUSE_TIME, cause->time);
	if (cause->tid)
		add_thread(cause, !source->has_foreign_pids, &text, &out);
	add_number(&out, TRIGGER_CAUSE_DURATION, cause->duration);
	add_number(&out, TRIGGER_CAUSE_IS_UNFINISHED, cause->is_unfinished);
	add_number(&out, TRIGGER_CAUSE_SIGNAL, cause->signal);
	add_number(&out, TRIGGER_CAUSE_PERCENT, cause->percent);
	if (cause->has_fault_address)
		wire_uint(&out, TRIGGER_CAUSE_FAULT_ADDRESS, cause->fault_address);
	wire_span(&out, TRIGGER_CAUSE_TEXT, span_of(&text));
	producer_port_trigger(source->host->port,
			      trigger->rule ? trigger->rule->name : cause->subject,
			      source->config->tracing_session_id, !trigger->rule, span_of(&out));
}
