#include "ftrace/control/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/inotify.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/worker.h"
#include "ftrace/control/markers.h"
#include "trace_numbers.h"

enum {
	NO_LOSS = -1, // no gap; if events were taken, the kernel's counters show it
	MAX_NAMED_FILES = 4,
	WRITTEN = IN_MODIFY,
	EMPTIED = IN_MODIFY | IN_CLOSE_WRITE, // to open such a file is enough
	READ = IN_ACCESS | IN_CLOSE_NOWRITE,
};

// Each file has a watch of its own, since one on the folder would report every marker.
static const struct file_rule {
	const char *path;
	uint32_t mask;
	int cause;
	bool has_value; // the file holds a setting, which is written back
} file_rules[] = {
	{ "tracing_on", WRITTEN, LOSS_PAUSE, false },
	{ "trace", EMPTIED | READ, LOSS_CLEAR, false },
	{ "snapshot", WRITTEN, LOSS_CLEAR, false },
	{ "trace_clock", WRITTEN, LOSS_CLEAR, true },
	{ "current_tracer", WRITTEN, LOSS_CLEAR, true },
	{ "buffer_subbuf_size_kb", WRITTEN, LOSS_CLEAR, true },
	{ "buffer_size_kb", WRITTEN, LOSS_RESIZE, true },
	{ "free_buffer", EMPTIED, LOSS_RESIZE, false },
	{ "tracing_cpumask", WRITTEN, LOSS_SETTING, true },
	{ "set_event_pid", EMPTIED, LOSS_SETTING, true },
	{ "set_event_notrace_pid", EMPTIED, LOSS_SETTING, true },
	{ "options/event-fork", WRITTEN, LOSS_SETTING, true },
	{ MARKERS_COPY_OPTION, WRITTEN, LOSS_HIDDEN_MARKERS, true },
	{ "trace_pipe", IN_OPEN | IN_CLOSE_NOWRITE, NO_LOSS, false },
}, cpu_rules[] = {
	{ "trace", EMPTIED | READ, LOSS_CLEAR, false },
	{ "snapshot", WRITTEN, LOSS_CLEAR, false },
	{ "buffer_size_kb", WRITTEN, LOSS_RESIZE, false },
};

// A file of the instance, or a folder under events/.
struct watched {
	char *path;
	int id; // inotify's
	int cause;
	char *value;	 // to write back; for an event, its filter
	int fd;		 // keeps a folder under events/ in memory, where its watch is
	uint32_t events; // that have come since the last repair
};

struct watch_list {
	struct watched *items;
	size_t count;
};

struct guard {
	struct control *control;
	int fd;
	struct watch_list files, folders;
	struct markers markers;
	bool lacks_a_file, lacks_a_folder, compares_size;
	bool has_news, has_overflowed, hid_markers; // since the last repair
};

// NULL if there is no such file. *is_lacking is set if there is one that cannot be watched.
static struct watched *add_watch(struct guard *guard, struct watch_list *list, const char *path,
				 uint32_t mask, bool *is_lacking)
{
	AUTO_FREE char *whole_path = xasprintf("%s/%s", guard->control->fs.path, path);
	int id = inotify_add_watch(guard->fd, whole_path, mask);
	if (id < 0) {
		*is_lacking |= errno != ENOENT;
		return NULL;
	}
	struct watched *watched = APPEND(list->items, list->count);
	*watched = (struct watched){
		.path = xstrdup(path), .id = id, .cause = LOSS_SETTING, .fd = -1
	};
	return watched;
}

// A list of threads that was there before the claim belongs to another program, which may go on
// changing it. The sessions have reported it as a limit.
static bool is_foreign_list(const struct control *control, const char *path)
{
	if (!text_ends_with(path, "_pid") || undo_has_file(&control->undo, path))
		return false;
	AUTO_FREE char *list = control_value(control, path);
	return list && *text_trim(list);
}

static void add_file(struct guard *guard, const char *path, const struct file_rule *rule)
{
	if (is_foreign_list(guard->control, path))
		return;
	// A watch needs permission to read, so only root can watch free_buffer. Without the watch,
	// its effect is found by comparing the buffer's size.
	bool *is_lacking =
		text_equal(path, "free_buffer") ? &guard->compares_size : &guard->lacks_a_file;
	struct watched *file = add_watch(guard, &guard->files, path, rule->mask, is_lacking);
	if (!file)
		return;
	file->cause = rule->cause;
	file->value = rule->has_value ? control_value(guard->control, path) : NULL;
}

struct guard *guard_create(struct control *control)
{
	struct guard *guard = xcalloc(1, sizeof(*guard));
	guard->control = control;
	guard->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	FOR_EACH(rule, file_rules, ARRAY_SIZE(file_rules))
		add_file(guard, rule->path, rule);
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(&control->fs);
	FOR_EACH(cpu, cpus.items, cpus.count) {
		FOR_EACH(rule, cpu_rules, ARRAY_SIZE(cpu_rules)) {
			AUTO_FREE char *path =
				xasprintf("per_cpu/cpu%" PRIu32 "/%s", *cpu, rule->path);
			add_file(guard, path, rule);
		}
	}
	return guard;
}

static void free_list(const struct guard *guard, struct watch_list list)
{
	FOR_EACH(watched, list.items, list.count) {
		inotify_rm_watch(guard->fd, watched->id);
		close_fd(&watched->fd);
		free(watched->path);
		free(watched->value);
	}
	free(list.items);
}

void guard_forget_events(struct guard *guard)
{
	struct watch_list folders = guard->folders;
	guard->folders = (struct watch_list){ 0 };
	worker_begin_wait();
	free_list(guard, folders);
	worker_end_wait();
}

void guard_destroy(struct guard *guard)
{
	if (!guard)
		return;
	guard_forget_events(guard);
	free_list(guard, guard->files);
	markers_deinit(&guard->markers);
	worker_begin_wait();
	close_fd(&guard->fd);
	worker_end_wait();
	free(guard);
}

int guard_fd(const struct guard *guard)
{
	return guard->fd;
}

bool guard_is_complete(const struct guard *guard)
{
	return !guard->lacks_a_file && !guard->lacks_a_folder;
}

// Raises the limit on descriptors as far as is allowed. Returns the highest descriptor that a guard
// may keep open, which leaves a quarter of them for everything else.
static int highest_fd_to_hold(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return 0;
	rlim_t wanted = MIN(limit.rlim_max, 1 << 16);
	if (limit.rlim_cur < wanted &&
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ wanted, limit.rlim_max }) == 0)
		limit.rlim_cur = wanted;
	return (int)MIN(limit.rlim_cur - limit.rlim_cur / 4, 1 << 16);
}

// From Linux 6.6 the kernel makes these folders on demand. It drops one that is not open when
// memory is short, and the watch with it.
static struct watched *add_folder(struct guard *guard, struct watch_list *list, const char *path,
				  int highest_fd, bool *is_lacking)
{
	AUTO_CLOSE int fd = openat(guard->control->fs.fd, path, O_PATH | O_CLOEXEC);
	struct watched *folder = add_watch(guard, list, path, WRITTEN, is_lacking);
	if (folder && fd <= highest_fd)
		folder->fd = take_fd(&fd);
	return folder;
}

static bool is_listed(const struct watch_list *list, const char *path)
{
	FOR_EACH(watched, list->items, list->count)
		if (text_equal(watched->path, path))
			return true;
	return false;
}

// Watches the folder of each enabled event, and the folders above it. This runs inside a wait, so
// it changes nothing in the guard.
static struct watch_list list_folders(struct guard *guard, bool *is_lacking)
{
	struct watch_list list = { 0 };
	AUTO_FREE char *enabled = file_text(guard->control->fs.fd, "set_event");
	int highest_fd = highest_fd_to_hold();
	const char *last_group = "";
	for (char *cursor = enabled, *name; enabled && (name = text_next_word(&cursor));) {
		const char *group = strsep(&name, ":");
		if (!name || !tracefs_is_safe_name(group) || !tracefs_is_safe_name(name))
			continue;
		if (!list.count) {
			add_watch(guard, &list, "set_event", EMPTIED, is_lacking);
			add_folder(guard, &list, "events", highest_fd, is_lacking);
		}
		AUTO_FREE char *group_path = xasprintf("events/%s", group);
		if (!text_equal(group, last_group) && !is_listed(&list, group_path))
			add_folder(guard, &list, group_path, highest_fd, is_lacking);
		last_group = group;

		AUTO_FREE char *path = xasprintf("%s/%s", group_path, name);
		struct watched *event = add_folder(guard, &list, path, highest_fd, is_lacking);
		if (event)
			event->value = xstrdup("0");
	}
	return list;
}

void guard_add_events(struct guard *guard)
{
	bool is_lacking = false;
	struct watch_list folders = WAIT_FOR(list_folders(guard, &is_lacking));
	FOR_EACH(event, folders.items, folders.count) {
		AUTO_FREE char *path = xasprintf("%s/filter", event->path);
		if (event->value && control_may_have_filter(guard->control, path)) {
			free(event->value);
			event->value = control_current_filter(guard->control, path);
		}
	}
	guard->folders = folders;
	guard->lacks_a_folder = is_lacking;
}

void guard_add_markers(struct guard *guard, bool are_copied)
{
	if (!guard->markers.fs)
		markers_init(&guard->markers, &guard->control->fs, are_copied, guard->fd);
}

char *guard_marker_obstacle(struct guard *guard)
{
	return markers_obstacle(&guard->markers);
}

static void note_event(struct watch_list *list, const struct inotify_event *event)
{
	// In an event's folder, a trigger or a histogram hides nothing.
	if ((event->mask & IN_IGNORED) || (event->len && !text_equal(event->name, "enable") &&
					   !text_equal(event->name, "filter")))
		return;
	FOR_EACH(watched, list->items, list->count)
		if (watched->id == event->wd)
			watched->events |= event->mask;
}

static void read_events(struct guard *guard)
{
	_Alignas(struct inotify_event) char bytes[4096];
	for (ssize_t size; (size = read(guard->fd, bytes, sizeof(bytes))) > 0;) {
		for (ssize_t at = 0; at < size;) {
			const struct inotify_event *event =
				(const struct inotify_event *)(bytes + at);
			guard->has_news = true;
			guard->has_overflowed |= (event->mask & IN_Q_OVERFLOW) != 0;
			guard->hid_markers |= markers_notice(&guard->markers, event);
			note_event(&guard->files, event);
			note_event(&guard->folders, event);
			at += (ssize_t)(sizeof(*event) + event->len);
		}
	}
}

static void compare_size(struct guard *guard)
{
	FOR_EACH(file, guard->files.items, guard->files.count) {
		if (!text_equal(file->path, "buffer_size_kb"))
			continue;
		AUTO_FREE char *now = control_value(guard->control, file->path);
		if (!text_equal(now, file->value)) {
			file->events |= WRITTEN;
			guard->has_news = true;
		}
	}
}

bool guard_has_news(struct guard *guard)
{
	read_events(guard);
	if (guard->compares_size)
		compare_size(guard);
	return guard->has_news;
}

void guard_ignore(struct guard *guard, const char *path)
{
	read_events(guard);
	FOR_EACH(file, guard->files.items, guard->files.count) {
		if (!text_equal(file->path, path))
			continue;
		file->events = 0;
		if (file->value) {
			free(file->value);
			file->value = control_value(guard->control, path);
		}
	}
}

// Before Linux 5.7 there is no such option, and to read `trace` always pauses the buffer.
static bool reading_pauses(const struct control *control)
{
	uint64_t option = 1;
	file_number(control->fs.fd, &option, "options/pause-on-trace");
	return option;
}

// The LOSS_* that the file's events stand for, or NO_LOSS.
static int cause_of(const struct guard *guard, const struct watched *watched)
{
	if (!watched->events || watched->cause == NO_LOSS)
		return NO_LOSS;
	if (watched->events & EMPTIED)
		return watched->cause;
	return reading_pauses(guard->control) ? LOSS_PAUSE : NO_LOSS;
}

// True if anything in the list has cost events.
static bool collect(const struct guard *guard, const struct watch_list *list,
		    struct interference *found)
{
	bool has_any = false;
	FOR_EACH(watched, list->items, list->count) {
		int cause = cause_of(guard, watched);
		if (cause == NO_LOSS)
			continue;
		has_any = true;
		found->causes |= 1U << cause;
		if (found->files.count < MAX_NAMED_FILES)
			strings_add(&found->files, watched->path);
	}
	return has_any;
}

// The write is our own, so its watch forgets it.
static void restore(struct guard *guard, struct watched *watched, const char *path,
		    const char *value)
{
	struct failure err;
	if (tracefs_write(&guard->control->fs, path, O_TRUNC, value, &err) < 0)
		log_warning("%s", err.message);
	read_events(guard);
	watched->events = 0;
}

// A write to one file can change another, as free_buffer does the size. So all are compared.
static void restore_files(struct guard *guard)
{
	FOR_EACH(file, guard->files.items, guard->files.count) {
		// With event-fork, the list of threads changes by itself.
		bool is_untouched_list = text_ends_with(file->path, "_pid") && !file->events;
		file->events = 0;
		if (!file->value || is_untouched_list)
			continue;
		AUTO_FREE char *now = control_value(guard->control, file->path);
		if (now && !text_equal(now, file->value))
			restore(guard, file, file->path, file->value);
	}
}

static void restore_events(struct guard *guard)
{
	const struct control *control = guard->control;
	FOR_EACH(event, guard->folders.items, guard->folders.count) {
		if (!event->value)
			continue;
		AUTO_FREE char *filter_path = xasprintf("%s/filter", event->path);
		AUTO_FREE char *filter = control_current_filter(control, filter_path);
		if (!text_equal(filter, event->value))
			restore(guard, event, filter_path, event->value);

		AUTO_FREE char *enable_path = xasprintf("%s/enable", event->path);
		AUTO_FREE char *state = file_text(control->fs.fd, "%s", enable_path);
		// An event that only feeds a trigger has the state "0*".
		if (state && text_equal(text_trim(state), "0"))
			restore(guard, event, enable_path, "1");
	}
}

static void forget_changes(struct watch_list *list)
{
	FOR_EACH(watched, list->items, list->count)
		watched->events = 0;
}

struct interference guard_repair(struct guard *guard)
{
	struct interference found = { 0 };
	read_events(guard);
	bool changed_files = collect(guard, &guard->files, &found) || guard->has_overflowed;
	bool changed_events = collect(guard, &guard->folders, &found) || guard->has_overflowed;
	if (guard->has_overflowed)
		found.causes |= 1U << LOSS_SETTING;
	if (guard->hid_markers)
		found.causes |= 1U << LOSS_HIDDEN_MARKERS;
	guard->has_news = guard->has_overflowed = guard->hid_markers = false;

	forget_changes(&guard->folders);
	if (changed_files)
		restore_files(guard);
	else
		forget_changes(&guard->files);
	if (changed_events)
		restore_events(guard);
	return found;
}
