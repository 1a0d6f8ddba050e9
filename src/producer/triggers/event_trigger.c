// The triggers that fire for any event of theirs: a kernel_event, and TRACEFERRY_TRIGGER, each of
// whose events has the name of a trigger.
#include "base/cleanup.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "ftrace/control/selection.h"
#include "probe/header_markers.h"
#include "producer/ftrace/session_timeline.h"
#include "producer/triggers/trigger_instance.h"

enum {
	// The watch also pauses after a wake-up that found nothing, so that those cannot spin.
	EMPTY_PAUSE_MS = 100,
	MAX_NAMES = 64, // of one wake-up
};

struct event_watch {
	struct trigger_instance instance;
	struct timer *timer;  // ends a pause
	struct strings fired; // in this wake-up
};

// The kernel ends the line of a marker's event with name="NAME". The caller frees the result.
static char *name_in(const struct event_line *line)
{
	static const char start[] = " " HEADER_NAME "=\"";
	const char *name = strstr(line->text, start), *end = strrchr(line->text, '"');
	if (!name || end < (name += strlen(start)))
		return NULL;
	return xstrndup(name, (size_t)(end - name));
}

static void take_line(void *context, const struct event_line *line)
{
	struct trigger *trigger = context;
	struct event_watch *state = trigger->state;
	AUTO_FREE char *subject =
		trigger->rule ? xstrndup(line->text, strcspn(line->text, ":")) : name_in(line);
	if (!subject || state->fired.count == (trigger->rule ? 1 : MAX_NAMES) ||
	    strings_contain(&state->fired, subject))
		return;
	if (!state->fired.count)
		trigger_keep_events(trigger);
	strings_add(&state->fired, subject);
	trigger_fire(trigger, &(struct trigger_cause){
				      .kind = trigger->rule ? "kernel_event" : "marker",
				      .subject = subject,
				      .what = trigger->rule ? line->text : "TRACEFERRY_TRIGGER",
				      .time = line->time,
				      .cpu = line->cpu,
				      .tid = line->tid,
				      .comm = line->comm });
}

static void catch_up(struct trigger *trigger)
{
	struct event_watch *state = trigger->state;
	strings_deinit(&state->fired);
	trigger_instance_read_lines(&state->instance, take_line, trigger);
}

static void on_record(void *context, int events)
{
	(void)events;
	struct trigger *trigger = context;
	struct event_watch *state = trigger->state;
	watch_set(state->instance.watch, 0);
	catch_up(trigger);
	timer_start(state->timer, state->fired.count ? TRIGGER_PAUSE_MS : EMPTY_PAUSE_MS);
}

static void on_pause_over(void *context)
{
	struct event_watch *state = context;
	watch_set(state->instance.watch, UV_READABLE);
}

// `filter` may be NULL.
static int watch_events(struct trigger *trigger, const struct strings *events, const char *filter,
			struct failure *err)
{
	struct event_watch *state = trigger->state;
	int result = trigger_instance_open(&state->instance, trigger, TRIGGER_EVENT_BUFFER_KB, err);
	FOR_EACH(event, events->items, events->count)
		if (result == 0)
			result = trigger_instance_enable(&state->instance, *event, filter, err);
	if (result < 0 || trigger_is_trial(trigger))
		return result;
	state->timer = loop_timer_create(trigger->session->controller->loop, on_pause_over, state);
	return trigger_instance_watch(&state->instance, on_record, trigger, err);
}

// The pattern names some of the session's probes, or else events of the kernel.
static int create_for_event(struct trigger *trigger, struct failure *err)
{
	struct ftrace_session *session = trigger->session;
	const struct session_probes *probes = ftrace_timeline_probes(session);
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(trigger->rule->event, &filter);
	AUTO(strings_deinit) struct strings events = { 0 };
	int found = 0;
	if (probes)
		found = session_probes_find(probes, session, &session->main.instance->probes,
					    pattern, &events, err);
	if (found < 0)
		return found;
	if (found || selection_add_pattern(&session->controller->top, pattern, &events))
		return watch_events(trigger, &events, filter, err);
	AUTO_FREE char *why = selection_explain_missing(&session->controller->top, pattern);
	failure_set(err, 0, "%s", why);
	return -ENODATA;
}

static int create_for_markers(struct trigger *trigger, struct failure *err)
{
	return watch_events(trigger, &ftrace_timeline_probes(trigger->session)->trigger_events,
			    NULL, err);
}

static void stop(struct trigger *trigger)
{
	struct event_watch *state = trigger->state;
	trigger_instance_stop(&state->instance);
	loop_timer_destroy(state->timer);
}

static void destroy(struct trigger *trigger)
{
	struct event_watch *state = trigger->state;
	trigger_instance_close(&state->instance);
	strings_deinit(&state->fired);
}

const struct trigger_type event_trigger = {
	.state_size = sizeof(struct event_watch),
	.create = create_for_event,
	.catch_up = catch_up,
	.stop = stop,
	.destroy = destroy,
};

const struct trigger_type marker_trigger = {
	.state_size = sizeof(struct event_watch),
	.create = create_for_markers,
	.catch_up = catch_up,
	.stop = stop,
	.destroy = destroy,
};
