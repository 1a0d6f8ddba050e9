#include "ftrace/control/markers.h"

#include "base/cleanup.h"
#include "base/text.h"

// Its files are read only when they have changed: an instance cannot be removed while one is open.
struct other_instance {
	char *name;
	int option_watch, switch_watch;
	bool comes_first; // it began to take copies after we did, so the kernel serves it first
	bool has_settled; // and all inotify events from before that have been read
};

static int watch(const struct markers *markers, const char *folder, const char *file, uint32_t mask)
{
	AUTO_FREE char *path = xasprintf("%s/%s%s", markers->origin->path, folder, file);
	return inotify_add_watch(markers->inotify_fd, path, mask);
}

static bool has_value(const struct tracefs *fs, const char *folder, const char *file,
		      uint64_t value)
{
	uint64_t found;
	return file_number(fs->fd, &found, "%s%s", folder, file) && found == value;
}

static char *folder_of(const char *name)
{
	return xasprintf("instances/%s/", name);
}

static bool takes_copies(const struct markers *markers, const char *name)
{
	AUTO_FREE char *folder = folder_of(name);
	return has_value(markers->origin, folder, MARKERS_COPY_OPTION, 1);
}

static void add_other(struct markers *markers, const char *name, bool is_new)
{
	AUTO_FREE char *folder = folder_of(name);
	if (text_equal(strrchr(markers->fs->path, '/') + 1, name))
		return;
	struct other_instance *other = APPEND(markers->others, markers->other_count);
	other->name = xstrdup(name);
	other->option_watch = watch(markers, folder, MARKERS_COPY_OPTION, IN_MODIFY);
	other->switch_watch = watch(markers, folder, "tracing_on", IN_MODIFY);
	other->comes_first = is_new && takes_copies(markers, name);
}

void markers_init(struct markers *markers, const struct tracefs *fs, bool are_copied,
		  int inotify_fd)
{
	*markers = (struct markers){ .fs = fs,
				     .origin = are_copied ? fs->top : fs,
				     .inotify_fd = inotify_fd };
	markers->option_watch = watch(markers, "", "options/markers", IN_MODIFY);
	watch(markers, "", "trace_options", IN_MODIFY); // only so that markers_obstacle is asked
	if (!are_copied)
		return;
	markers->instances_watch = watch(markers, "", "instances", IN_CREATE | IN_DELETE);
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(markers->origin->fd, "instances", &names);
	FOR_EACH(name, names.items, names.count)
		add_other(markers, *name, false);
}

void markers_deinit(struct markers *markers)
{
	FOR_EACH(other, markers->others, markers->other_count)
		free(other->name);
	free(markers->others);
	*markers = (struct markers){ 0 };
}

static void remove_other(struct markers *markers, const char *name)
{
	FOR_EACH(other, markers->others, markers->other_count) {
		if (!text_equal(other->name, name))
			continue;
		inotify_rm_watch(markers->inotify_fd, other->option_watch);
		inotify_rm_watch(markers->inotify_fd, other->switch_watch);
		free(other->name);
		*other = markers->others[--markers->other_count];
		return;
	}
}

bool markers_notice(struct markers *markers, const struct inotify_event *event)
{
	if (!markers->fs || (event->mask & IN_IGNORED))
		return false;
	if (event->wd == markers->instances_watch && event->len) {
		remove_other(markers, event->name);
		if (event->mask & IN_CREATE)
			add_other(markers, event->name, true);
		return false;
	}
	FOR_EACH(other, markers->others, markers->other_count) {
		// Another traceferry writes its tracing_on before it takes copies, and after.
		if (event->wd == other->option_watch)
			other->comes_first = takes_copies(markers, other->name);
		else if (event->wd == other->switch_watch)
			return other->comes_first && other->has_settled &&
			       takes_copies(markers, other->name);
	}
	return event->wd == markers->option_watch;
}

char *markers_obstacle(struct markers *markers)
{
	if (!markers->fs)
		return NULL;
	if (has_value(markers->origin, "", "options/markers", 0))
		return xasprintf("%s/options/markers is 0", markers->origin->path);
	bool needs_copy = markers->origin != markers->fs || !markers->fs->top;
	if (needs_copy && has_value(markers->fs, "", MARKERS_COPY_OPTION, 0))
		return xasprintf("%s/" MARKERS_COPY_OPTION " is 0", markers->fs->path);

	char *obstacle = NULL;
	FOR_EACH(other, markers->others, markers->other_count) {
		AUTO_FREE char *folder = folder_of(other->name);
		other->has_settled = other->comes_first;
		if (!obstacle && other->comes_first &&
		    has_value(markers->origin, folder, "tracing_on", 0) &&
		    takes_copies(markers, other->name))
			obstacle = xasprintf("%s/%s takes copies of markers, and is stopped",
					     markers->origin->path, folder);
	}
	return obstacle;
}
