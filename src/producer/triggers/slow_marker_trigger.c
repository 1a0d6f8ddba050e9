// Times the slices that programs write to trace_marker: "B|PID|NAME" and "E" on one thread, or
// "S|PID|NAME|ID" and "F|PID|NAME|ID" across threads.
//
// Markers reach no instance of the trigger's own, and cannot be filtered. So they come from the
// session's pages, which are read while such slices occur. A histogram trigger tells when one does,
// by a synthetic event.
#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/hash.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "ftrace/control/dynamic_events.h"
#include "producer/triggers/stopwatch.h"
#include "producer/triggers/trigger_instance.h"

#define MARKER_TRIGGERS "events/ftrace/print/trigger"
// Keeps the keys of "S" and "F" slices apart from those of "B" and "E", which are thread ids.
#define ASYNC_KEY_BIT (UINT64_C(1) << 63)

struct slow_marker {
	struct stopwatch stopwatch; // first
	struct page_observer observer;
	struct trigger_instance instance;
	struct undo_log changes;
	struct timeline *timeline;
	struct page_layout layout;
	uint32_t text_offset;
	struct buffer text;
};

static void on_marker(void *context, const struct timeline_event *event)
{
	struct slow_marker *state = context;
	struct stopwatch *stopwatch = &state->stopwatch;
	const char *bytes = (const char *)event->record.data + state->text_offset;
	state->text.size = 0;
	buffer_append(&state->text, bytes, strnlen(bytes, event->record.size - state->text_offset));
	char *text = buffer_text(&state->text);
	text[strcspn(text, "\n")] = '\0';
	if (text_equal(text, "E") || text_after(text, "E|"))
		stopwatch_end(stopwatch, event->tid, event, true);
	char type = text[0];
	if ((type != 'B' && type != 'S' && type != 'F') || text[1] != '|')
		return;
	char *name = strchr(text + 2, '|');
	if (!name)
		return;
	name++;
	uint64_t key = event->tid;
	uint32_t pid = 0;
	if (type != 'B') {
		pid = (uint32_t)text_leading_u64(text + 2);
		key = hash_bytes(0, (struct span){ text + 1, strlen(text + 1) }) | ASYNC_KEY_BIT;
		*strchrnul(name, '|') = '\0';
		// These slices do not nest: a second "S" means that the first one's end was missed.
		stopwatch_end(stopwatch, key, event, type == 'F');
	}
	if (type == 'F')
		return;
	bool is_chosen = fnmatch(stopwatch->trigger->rule->slow_call->slice, name, 0) == 0;
	stopwatch_begin(stopwatch, key, event,
			is_chosen ? (struct span){ name, strlen(name) } : NO_BYTES, pid);
}

static void on_page(void *context, uint32_t cpu, const uint8_t *page, uint64_t to_boot,
		    bool is_behind)
{
	struct slow_marker *state = context;
	struct page_cursor cursor;
	struct page_loss loss;
	page_open(&cursor, &state->layout, page, &loss);
	if (loss.happened)
		state->observer.on_gap(state, cursor.timestamp + to_boot);
	timeline_add_page(state->timeline, cpu, page, to_boot, is_behind);
}

static void on_gap(void *context, uint64_t until)
{
	struct slow_marker *state = context;
	timeline_skip_until(state->timeline, until);
	stopwatch_forget(&state->stopwatch);
}

static void on_pass(void *context, uint64_t until)
{
	struct slow_marker *state = context;
	timeline_run(state->timeline, until);
}

static bool read_markers(struct stopwatch *stopwatch, uint64_t until)
{
	(void)until;
	struct slow_marker *state = (struct slow_marker *)stopwatch;
	struct subscriber *reader = ftrace_session_marker_reader(stopwatch->trigger->session);
	bool has_begun = trigger_instance_read_lines(&state->instance, NULL, NULL);
	if (reader->started && (has_begun || stopwatch->open.count))
		ftrace_instance_read_all(reader->instance);
	return has_begun;
}

static void set_asleep(struct stopwatch *stopwatch, bool is_asleep)
{
	watch_set(((struct slow_marker *)stopwatch)->instance.watch, is_asleep ? UV_READABLE : 0);
}

static const struct stopwatch_type marker_type = {
	.kind = "slow_call",
	.ended = "took",
	.unfinished = "had not ended after",
	.read = read_markers,
	.set_asleep = set_asleep,
};

// The kernel's filter gets the slice's name only up to the first character that is unsafe there.
// Another marker that it lets through costs a wake-up, and nothing else.
static int add_synthetic_event(struct slow_marker *state, const struct trigger *trigger,
			       struct failure *err)
{
	struct ftrace_session *session = trigger->session;
	const char *slice = trigger->rule->slow_call->slice;
	// The name must not start with "trace": the kernel would take it for its trace() action.
	AUTO_FREE char *name =
		xasprintf("by_traceferry_%s", strrchr(state->instance.name, '-') + 1);
	// In both files, a line is taken back by repeating it after a "!".
	AUTO_FREE char *definition = xasprintf("!%s unsigned long ip\n", name);
	AUTO_FREE char *histogram = xasprintf(
		"!hist:keys=ip:size=128:onmatch(ftrace.print).%s(ip) if buf ~ \"*|%.*s*\"\n", name,
		(int)MIN(strspn(slice, TEXT_IDENTIFIER " -./"), 100), slice);
	const struct change changes[] = {
		{ &session->controller->top, "synthetic_events", O_APPEND, definition + 1,
		  definition },
		{ &ftrace_session_marker_reader(session)->instance->control.fs, MARKER_TRIGGERS,
		  O_APPEND, histogram + 1, histogram },
	};
	FOR_EACH(change, changes, ARRAY_SIZE(changes))
		if (undo_apply(&state->changes, change, NULL, err) < 0)
			return -EINVAL;
	AUTO_FREE char *event = xasprintf(SYNTHETIC_GROUP "/%s", name);
	return trigger_instance_enable(&state->instance, event, NULL, err);
}

static int create(struct trigger *trigger, struct failure *err)
{
	struct slow_marker *state = trigger->state;
	struct ftrace_session *session = trigger->session;
	struct subscriber *reader = ftrace_session_marker_reader(session);
	const struct control *control = &reader->instance->control;
	const struct tracefs *top = &session->controller->top;
	if (!reader->wants_markers)
		return refuse(err, "the session must record ftrace/print");
	if (!tracefs_is_saved(top) && !file_exists(top->fd, "events/ftrace/print/hist")) {
		failure_set(err, 0, "it takes Linux 4.18 with CONFIG_HIST_TRIGGERS");
		return -ENODATA;
	}
	if (trigger_is_trial(trigger))
		return 0;
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = tracefs_load_format(&control->fs, &control->layout, "ftrace", "print", &format,
					 err);
	if (result < 0 ||
	    trigger_instance_open(&state->instance, trigger, TRIGGER_EVENT_BUFFER_KB, err) < 0 ||
	    add_synthetic_event(state, trigger, err) < 0)
		return -EINVAL;
	const struct field_format *text = format_field(&format, "buf");
	if (!text)
		return refuse(err, "ftrace/print has an unusual format");
	state->layout = control->layout;
	state->text_offset = text->offset;
	state->timeline = timeline_create(&control->layout);
	timeline_listen(state->timeline, &format, on_marker, state);
	stopwatch_init(&state->stopwatch, &marker_type, trigger);
	state->observer = (struct page_observer){ on_page, on_gap, on_pass, state,
						  session->marker_observers };
	session->marker_observers = &state->observer;
	return trigger_instance_watch(&state->instance, stopwatch_wake, &state->stopwatch, err);
}

static void catch_up(struct trigger *trigger)
{
	stopwatch_catch_up(trigger->state);
}

static void stop(struct trigger *trigger)
{
	struct slow_marker *state = trigger->state;
	if (state->observer.context)
		UNLINK(trigger->session->marker_observers, &state->observer);
	trigger_instance_stop(&state->instance);
	stopwatch_stop(&state->stopwatch);
}

// A synthetic event cannot be removed while it is enabled.
static void destroy(struct trigger *trigger)
{
	struct slow_marker *state = trigger->state;
	trigger_instance_close(&state->instance);
	undo_all(&state->changes, NULL);
	timeline_destroy(state->timeline);
	buffer_deinit(&state->text);
}

const struct trigger_type slow_marker_trigger = {
	.state_size = sizeof(struct slow_marker),
	.create = create,
	.catch_up = catch_up,
	.stop = stop,
	.destroy = destroy,
};
