#include "producer/triggers/kernel_trigger.h"

#include "base/cleanup.h"
#include "base/loop.h"
#include "ftrace/control/selection.h"
#include "ftrace/control/tracefs_instances.h"
#include "ipc/producer_port.h"

enum {
	// The watch pauses after an activation, so that a storm of events is one trigger a second.
	ACTIVATION_PAUSE_MS = 1000,
	// It also pauses after a wake-up that found nothing, so that such wake-ups cannot spin.
	EMPTY_PAUSE_MS = 100,
	MAX_READS = 1024, // of one wake-up, since events can arrive faster than they are read
};

struct kernel_trigger {
	const struct source *source;
	const struct tracefs *top;
	const char *name;
	char *instance_name;
	int fd; // the instance's trace_pipe
	struct watch *watch;
	struct timer *timer; // ends a pause of the watch
};

static void on_pause_over(void *context)
{
	struct kernel_trigger *trigger = context;
	watch_set(trigger->watch, UV_READABLE);
}

// Empties the instance, and activates the trigger if there was an event. True if there was.
static bool activate_if_occurred(const struct kernel_trigger *trigger)
{
	const struct source *source = trigger->source;
	char text[4096];
	int reads = 0;
	while (reads < MAX_READS && read(trigger->fd, text, sizeof(text)) > 0)
		reads++;
	if (reads == 0)
		return false;
	producer_port_trigger(source->host->port, trigger->name,
			      source->config->tracing_session_id);
	return true;
}

static void on_event(void *context, int events)
{
	(void)events;
	struct kernel_trigger *trigger = context;
	watch_set(trigger->watch, 0);
	bool activated = activate_if_occurred(trigger);
	timer_start(trigger->timer, activated ? ACTIVATION_PAUSE_MS : EMPTY_PAUSE_MS);
}

void kernel_trigger_check(struct kernel_trigger *trigger)
{
	if (trigger)
		activate_if_occurred(trigger);
}

// `entry` is "PATTERN" or "PATTERN if FILTER". The changes need no undoing, since the instance is
// removed as a whole.
static int enable_events(const struct tracefs *fs, const char *entry, struct failure *err)
{
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(entry, &filter);
	AUTO(strings_deinit) struct strings events = { 0 };
	if (!selection_add_pattern(fs, pattern, &events))
		return refuse(err, "this kernel has no such event");
	FOR_EACH(event, events.items, events.count) {
		AUTO_FREE char *path = xasprintf("events/%s/enable", *event);
		int result = filter ? tracefs_set_filter(fs, *event, filter, err) : 0;
		if (result == 0)
			result = tracefs_write(fs, path, O_TRUNC, "1", err);
		if (result < 0)
			return result;
	}
	return 0;
}

static int watch_instance(struct kernel_trigger *trigger, const char *entry, struct failure *err)
{
	AUTO(tracefs_close) struct tracefs fs;
	int result = tracefs_open_instance(&fs, trigger->top, trigger->instance_name, err);
	if (result < 0)
		return result;
	file_write(fs.fd, "buffer_size_kb", O_TRUNC, "8");
	// Wake us for any record. Older kernels lack this file, and always do so.
	file_write(fs.fd, "buffer_percent", O_TRUNC, "0");
	result = enable_events(&fs, entry, err);
	if (result < 0)
		return result;
	trigger->fd = openat(fs.fd, "trace_pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (trigger->fd >= 0)
		trigger->watch =
			watch_create(trigger->source->host->loop, trigger->fd, on_event, trigger);
	if (!trigger->watch)
		return fail(err, errno, "cannot watch %s/trace_pipe", fs.path);
	watch_set(trigger->watch, UV_READABLE);
	return 0;
}

int kernel_trigger_create(struct kernel_trigger **out, const struct source *source,
			  const struct tracefs *top, const Pb__Options__Trigger *rule,
			  struct failure *err)
{
	AUTO_FREE char *instance_name = tracefs_new_instance_name();
	int result = tracefs_make_instance(top, instance_name, err);
	if (result < 0)
		return result;
	struct kernel_trigger *trigger = xmalloc(sizeof(*trigger));
	*trigger = (struct kernel_trigger){
		.source = source,
		.top = top,
		.name = rule->name,
		.instance_name = TAKE_PTR(instance_name),
		.fd = -1,
		.timer = loop_timer_create(source->host->loop, on_pause_over, trigger),
	};
	result = watch_instance(trigger, rule->event, err);
	if (result < 0)
		kernel_trigger_destroy(trigger);
	else
		*out = trigger;
	return result;
}

void kernel_trigger_destroy(struct kernel_trigger *trigger)
{
	if (!trigger)
		return;
	watch_destroy(trigger->watch);
	loop_timer_destroy(trigger->timer);
	close_fd(&trigger->fd);
	tracefs_remove_instance(trigger->top, trigger->instance_name);
	free(trigger->instance_name);
	free(trigger);
}
