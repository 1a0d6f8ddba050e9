#include "producer/triggers/kernel_trigger.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "ftrace/control/filter.h"
#include "ftrace/control/guard.h"
#include "ftrace/control/selection.h"
#include "ftrace/control/tracefs_instances.h"
#include "ipc/producer_port.h"
#include "probe/header_markers.h"

enum {
	// The watch pauses after an activation, so that a storm of events is one trigger a second.
	ACTIVATION_PAUSE_MS = 1000,
	// It also pauses after a wake-up that found nothing, so that such wake-ups cannot spin.
	EMPTY_PAUSE_MS = 100,
	MAX_READS = 1024, // of one wake-up, since events can arrive faster than they are read
	MAX_NAMES = 64,	  // of one wake-up
	READ_SIZE = 16 << 10,
};

struct kernel_trigger {
	const struct source *source;
	const struct tracefs *top;
	const char *name; // NULL if each event has one
	char *instance_name;
	struct control control;
	struct guard *guard;
	int fd; // the instance's trace_pipe
	struct watch *watch, *guard_watch;
	struct timer *timer; // ends a pause of the watch
};

static void on_pause_over(void *context)
{
	struct kernel_trigger *trigger = context;
	watch_set(trigger->watch, UV_READABLE);
}

// The kernel ends the line of a marker's event with name="NAME".
static void add_names(char *text, struct strings *names)
{
	static const char start[] = " " HEADER_NAME "=\"";
	for (char *line; (line = text_next_line(&text));) {
		char *name = strstr(line, start), *end = strrchr(line, '"');
		if (!name || end < (name += strlen(start)))
			continue;
		*end = '\0';
		if (names->count < MAX_NAMES && !strings_contain(names, name))
			strings_add(names, name);
	}
}

// Empties the instance, and activates the trigger if there was an event. True if there was.
static bool activate_if_occurred(const struct kernel_trigger *trigger)
{
	const struct source *source = trigger->source;
	AUTO(buffer_deinit) struct buffer text = { 0 };
	AUTO(strings_deinit) struct strings names = { 0 };
	for (int reads = 0; reads < MAX_READS; reads++) {
		// A read gives whole lines, if there is room for all that the kernel has made.
		text.size = 0;
		ssize_t size = read(trigger->fd, buffer_reserve(&text, READ_SIZE), READ_SIZE);
		if (size <= 0)
			break;
		text.size = (size_t)size;
		if (!trigger->name)
			add_names(buffer_text(&text), &names);
		else if (!names.count)
			strings_add(&names, trigger->name);
	}
	FOR_EACH(name, names.items, names.count)
		producer_port_trigger(source->host->port, *name, source->config->tracing_session_id,
				      !trigger->name);
	return names.count;
}

static void on_event(void *context, int events)
{
	(void)events;
	struct kernel_trigger *trigger = context;
	watch_set(trigger->watch, 0);
	bool activated = activate_if_occurred(trigger);
	timer_start(trigger->timer, activated ? ACTIVATION_PAUSE_MS : EMPTY_PAUSE_MS);
}

static void on_disturbed(void *context, int events)
{
	(void)events;
	struct kernel_trigger *trigger = context;
	struct interference found = guard_repair(trigger->guard);
	strings_deinit(&found.files);
	if (!found.causes)
		return;
	file_write(trigger->control.fs.fd, "tracing_on", O_TRUNC, "1");
	guard_ignore(trigger->guard, "tracing_on");
	log_peer_warning("another program has disturbed the trigger \"%s\", which may have missed "
			 "an event; it works again",
			 trigger->name ? trigger->name : "of markers");
}

void kernel_trigger_stop(struct kernel_trigger *trigger, bool takes_late_event)
{
	if (!trigger)
		return;
	watch_set(trigger->watch, 0);
	watch_destroy(TAKE_PTR(trigger->guard_watch));
	timer_stop(trigger->timer);
	if (takes_late_event)
		activate_if_occurred(trigger);
}

// Lists the events of "PATTERN" or "PATTERN if FILTER". *filter points into `entry`.
static int list_events(const struct tracefs *fs, const char *entry, struct strings *events,
		       const char **filter, struct failure *err)
{
	AUTO_FREE char *pattern = selection_split_filter(entry, filter);
	if (selection_add_pattern(fs, pattern, events))
		return 0;
	AUTO_FREE char *why = selection_explain_missing(fs, pattern);
	return refuse(err, "%s", why);
}

int kernel_trigger_test(const struct tracefs *top, const Pb__Options__Trigger *rule,
			struct failure *err)
{
	const char *filter;
	AUTO(strings_deinit) struct strings events = { 0 };
	if (list_events(top, rule->event, &events, &filter, err) < 0)
		return -ENODATA;
	FOR_EACH(event, events.items, events.count) {
		if (text_after(*event, "ftrace/"))
			return refuse(err, "%s cannot be enabled in an instance", *event);
		if (filter && filter_test(top, *event, filter, err) < 0)
			return -EINVAL;
	}
	return 0;
}

// The changes need no undoing, since the instance is removed as a whole.
static int enable_events(const struct tracefs *fs, const struct strings *events, const char *filter,
			 struct failure *err)
{
	FOR_EACH(event, events->items, events->count) {
		AUTO_FREE char *path = xasprintf("events/%s/enable", *event);
		int result = filter ? filter_set(fs, *event, filter, err) : 0;
		if (result == 0)
			result = tracefs_write(fs, path, O_TRUNC, "1", err);
		if (result < 0)
			return result;
	}
	return 0;
}

static int watch_instance(struct kernel_trigger *trigger, const struct strings *events,
			  const char *filter, struct failure *err)
{
	const struct tracefs *fs = &trigger->control.fs;
	int result = control_init(&trigger->control, trigger->top, trigger->instance_name, err);
	if (result < 0)
		return result;
	tracefs_write(fs, "buffer_size_kb", O_TRUNC, "8", err);
	// Wake us for any record. Older kernels lack this file, and always do so.
	file_write(fs->fd, "buffer_percent", O_TRUNC, "0");
	result = enable_events(fs, events, filter, err);
	if (result < 0)
		return result;
	trigger->fd = openat(fs->fd, "trace_pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (trigger->fd >= 0)
		trigger->watch =
			watch_create(trigger->source->host->loop, trigger->fd, on_event, trigger);
	if (!trigger->watch)
		return fail(err, errno, "cannot watch %s/trace_pipe", fs->path);
	watch_set(trigger->watch, UV_READABLE);

	trigger->guard = guard_create(&trigger->control);
	guard_add_events(trigger->guard);
	trigger->guard_watch = watch_create(trigger->source->host->loop, guard_fd(trigger->guard),
					    on_disturbed, trigger);
	if (trigger->guard_watch)
		watch_set(trigger->guard_watch, UV_READABLE);
	return 0;
}

static int create(struct kernel_trigger **out, const struct source *source,
		  const struct tracefs *top, const char *name, const struct strings *events,
		  const char *filter, struct failure *err)
{
	AUTO_FREE char *instance_name = tracefs_new_instance_name();
	int result = tracefs_make_instance(top, instance_name, err);
	if (result < 0)
		return result;
	struct kernel_trigger *trigger = xmalloc(sizeof(*trigger));
	*trigger = (struct kernel_trigger){
		.source = source,
		.top = top,
		.name = name,
		.instance_name = TAKE_PTR(instance_name),
		.fd = -1,
		.timer = loop_timer_create(source->host->loop, on_pause_over, trigger),
	};
	result = watch_instance(trigger, events, filter, err);
	if (result < 0)
		kernel_trigger_destroy(trigger);
	else
		*out = trigger;
	return result;
}

int kernel_trigger_create(struct kernel_trigger **out, const struct source *source,
			  const struct tracefs *top, const Pb__Options__Trigger *rule,
			  struct failure *err)
{
	const char *filter;
	AUTO(strings_deinit) struct strings events = { 0 };
	if (list_events(top, rule->event, &events, &filter, err) < 0)
		return -ENODATA;
	return create(out, source, top, rule->name, &events, filter, err);
}

int kernel_trigger_create_for_markers(struct kernel_trigger **out, const struct source *source,
				      const struct tracefs *top, const struct strings *events,
				      struct failure *err)
{
	return create(out, source, top, NULL, events, NULL, err);
}

void kernel_trigger_destroy(struct kernel_trigger *trigger)
{
	if (!trigger)
		return;
	watch_destroy(trigger->watch);
	loop_timer_destroy(trigger->timer);
	guard_destroy(trigger->guard);
	close_fd(&trigger->fd);
	control_deinit(&trigger->control);
	tracefs_remove_instance(trigger->top, trigger->instance_name);
	free(trigger->instance_name);
	free(trigger);
}
