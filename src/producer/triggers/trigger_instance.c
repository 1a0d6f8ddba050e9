#include "producer/triggers/trigger_instance.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/filter.h"
#include "ftrace/control/tracefs_instances.h"

enum {
	MAX_READS = 1024, // of one wake-up, since events can arrive faster than they are read
	READ_SIZE = 16 << 10,
	COMM_COLUMNS = 16,
};

static const struct tracefs *top_of(const struct trigger_instance *instance)
{
	return &instance->trigger->session->controller->top;
}

// The list is copied from the session's instance, where the kernel has added the threads' children.
static int follow_session_threads(const struct trigger_instance *instance, struct failure *err)
{
	const struct ftrace_session *session = instance->trigger->session;
	const struct tracefs *from = &session->main.instance->control.fs;
	const struct tracefs *own = &instance->control.fs;
	if (!session->config->n_tids_to_trace)
		return 0;
	AUTO_FREE char *forks = file_text(from->fd, "options/event-fork");
	AUTO_FREE char *threads = file_text(from->fd, "set_event_pid");
	file_write(own->fd, "options/event-fork", O_TRUNC, or_empty(forks));
	return tracefs_write(own, "set_event_pid", O_TRUNC, or_empty(threads), err);
}

// The changes need no undoing, since the instance is removed as a whole.
int trigger_instance_open(struct trigger_instance *instance, const struct trigger *trigger,
			  uint32_t buffer_kb, struct failure *err)
{
	// A new instance has the options of the top level.
	static const char *const settings[][2] = {
		{ "options/overwrite", "1" },
		{ "options/context-info", "1" },
		{ "options/latency-format", "0" },
		{ "options/raw", "0" },
		{ "options/hex", "0" },
		{ "options/bin", "0" },
		{ "options/stacktrace", "0" },
		{ "options/userstacktrace", "0" },
	};
	*instance = (struct trigger_instance){ .trigger = trigger, .fd = -1 };
	if (trigger_is_trial(trigger))
		return 0;
	AUTO_FREE char *name = tracefs_new_instance_name("");
	int result = tracefs_make_instance(top_of(instance), name, err);
	if (result < 0)
		return result;
	instance->name = TAKE_PTR(name);
	result = control_init(&instance->control, top_of(instance), instance->name, err);
	if (result < 0)
		return result;
	const struct tracefs *fs = &instance->control.fs;
	AUTO_FREE char *size = xasprintf("%" PRIu32, buffer_kb);
	tracefs_write(fs, "buffer_size_kb", O_TRUNC, size, err);
	instance->has_boot_clock = tracefs_write(fs, "trace_clock", O_TRUNC, "boot", err) == 0;
	FOR_EACH(setting, settings, ARRAY_SIZE(settings))
		file_write(fs->fd, (*setting)[0], O_TRUNC, (*setting)[1]);
	return follow_session_threads(instance, err);
}

int trigger_instance_enable(struct trigger_instance *instance, const char *event,
			    const char *filter, struct failure *err)
{
	const struct tracefs *fs = &instance->control.fs;
	if (text_after(event, "ftrace/"))
		return refuse(err, "%s cannot be enabled in an instance", event);
	if (!instance->name)
		return filter ? filter_test(top_of(instance), event, filter, err) : 0;
	AUTO_FREE char *path = xasprintf("events/%s/enable", event);
	int result = filter ? filter_set(fs, event, filter, err) : 0;
	return result < 0 ? result : tracefs_write(fs, path, O_TRUNC, "1", err);
}

int trigger_instance_require(struct trigger_instance *instance, const char *event,
			     const char *filter, const char *option, struct failure *err)
{
	AUTO_FREE char *path = xasprintf("events/%s", event);
	if (file_exists(top_of(instance)->fd, path))
		return trigger_instance_enable(instance, event, filter, err);
	failure_set(err, 0, "this kernel lacks the event %s, which takes %s", event, option);
	return -ENODATA;
}

static void on_disturbed(void *context, int events)
{
	(void)events;
	struct trigger_instance *instance = context;
	const Pb__Options__Trigger *rule = instance->trigger->rule;
	struct interference found = guard_repair(instance->guard);
	strings_deinit(&found.files);
	if (!found.causes)
		return;
	file_write(instance->control.fs.fd, "tracing_on", O_TRUNC, "1");
	guard_ignore(instance->guard, "tracing_on");
	log_peer_warning("another program has disturbed the trigger \"%s\", which may have missed "
			 "an event; it works again",
			 rule ? rule->name : "of markers");
}

int trigger_instance_watch(struct trigger_instance *instance,
			   void (*on_record)(void *context, int events), void *context,
			   struct failure *err)
{
	const struct tracefs *fs = &instance->control.fs;
	uv_loop_t *loop = instance->trigger->session->controller->loop;
	if (!instance->name)
		return 0;
	// The pipe of all CPUs wakes us for any record, whatever buffer_percent is.
	instance->fd = openat(fs->fd, "trace_pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (instance->fd < 0)
		return fail(err, errno, "cannot open %s/trace_pipe", fs->path);
	instance->guard = guard_create(&instance->control);
	guard_add_events(instance->guard);
	instance->watch = watch_create(loop, instance->fd, on_record, context);
	if (!instance->watch)
		return fail(err, errno, "cannot watch %s/trace_pipe", fs->path);
	watch_set(instance->watch, UV_READABLE);
	instance->guard_watch =
		watch_create(loop, guard_fd(instance->guard), on_disturbed, instance);
	if (instance->guard_watch)
		watch_set(instance->guard_watch, UV_READABLE);
	return 0;
}

void trigger_instance_stop(struct trigger_instance *instance)
{
	watch_destroy(TAKE_PTR(instance->watch));
	watch_destroy(TAKE_PTR(instance->guard_watch));
}

void trigger_instance_close(struct trigger_instance *instance)
{
	if (!instance->name)
		return;
	guard_destroy(instance->guard);
	close_fd(&instance->fd);
	control_deinit(&instance->control);
	tracefs_remove_instance(top_of(instance), instance->name);
	free(TAKE_PTR(instance->name));
}

// A line is "            COMM-TID   [CPU] FLAGS SECONDS.MICROSECONDS: TEXT". Returns false for the
// kernel's own remarks, as on lost events.
static bool parse_line(const struct trigger_instance *instance, char *text, struct event_line *line)
{
	*line = (struct event_line){ .time = clock_boot_ns(), .text = text };
	bool has_task = strlen(text) > COMM_COLUMNS && text[COMM_COLUMNS] == '-';
	char *cpu = has_task ? strchr(text + COMM_COLUMNS, '[') : NULL;
	char *end = cpu ? strstr(cpu, ": ") : NULL;
	if (!end)
		return !text_after(text, "CPU:");
	text[COMM_COLUMNS] = *end = '\0';
	line->comm = strstr(text, "<...>") ? NULL : text + strspn(text, " ");
	line->tid = (uint32_t)text_leading_u64(text + COMM_COLUMNS + 1);
	line->cpu = (uint32_t)text_leading_u64(cpu + 1);
	line->text = end + 2;
	const char *seconds = strrchr(cpu, ' '), *point = strrchr(cpu, '.');
	if (instance->has_boot_clock && seconds && point > seconds)
		line->time =
			text_leading_u64(seconds) * NS_PER_S + text_leading_u64(point + 1) * 1000;
	return true;
}

bool trigger_instance_read_lines(struct trigger_instance *instance,
				 void (*handle)(void *context, const struct event_line *line),
				 void *context)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	int reads = 0;
	for (; instance->watch && reads < MAX_READS; reads++) {
		// A read gives whole lines, if there is room for all that the kernel has made.
		text.size = 0;
		ssize_t size = read(instance->fd, buffer_reserve(&text, READ_SIZE), READ_SIZE);
		if (size <= 0)
			break;
		text.size = (size_t)size;
		struct event_line line;
		for (char *cursor = buffer_text(&text), *each; (each = text_next_line(&cursor));)
			if (handle && parse_line(instance, each, &line))
				handle(context, &line);
	}
	return reads;
}
