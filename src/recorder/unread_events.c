#include "recorder/unread_events.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/units.h"
#include "config/options.h"
#include "ftrace/control/control.h"
#include "ftrace/control/stats.h"
#include "output/output.h"
#include "recorder/config_builder.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"

enum {
	WRITE_BYTES = 64 << 10,
	SPARE_LINES = 1000,
};

// The name of the instance whose buffer the source will clear, or NULL. The caller frees it.
static char *cleared_instance(const struct tracefs *top, const struct source_entry *source)
{
	bool is_libraries = text_equal(source->name, "traceferry.libraries");
	struct span ftrace = wire_get_bytes(source->config, DATA_SOURCE_CONFIG_FTRACE_CONFIG);
	AUTO_FREE char *text = wire_get_string(source->config, DATA_SOURCE_CONFIG_LEGACY_CONFIG);
	AUTO_MESSAGE Pb__Options *options = NULL;
	if ((!is_libraries && !text_equal(source->name, FTRACE_SOURCE)) ||
	    wire_get_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER) ||
	    options_parse(text, &options, &(struct failure){ 0 }) < 0)
		return NULL;
	AUTO_FREE char *name = wire_get_string(ftrace, FTRACE_CONFIG_INSTANCE_NAME);
	if (!is_libraries && !options->own_instance)
		return TAKE_PTR(name);
	if (faccessat(top->fd, "instances", W_OK, 0) < 0)
		return xstrdup(""); // it can make none, and takes the top level
	return *name ? TAKE_PTR(name) : NULL;
}

// Copies the text of a buffer, or with `fd` negative only looks for an event in it. A program that
// is still writing could keep the text from ever ending, so it stops after that many lines of
// events. Returns their number or a negative errno.
static int64_t copy_text(const struct tracefs *fs, const char *name, uint64_t most_lines, int fd)
{
	AUTO_CLOSE int from = openat(fs->fd, name, O_RDONLY | O_CLOEXEC);
	FILE *file = from < 0 ? NULL : fdopen(from, "r");
	if (!file)
		return -errno;
	take_fd(&from);
	AUTO(buffer_deinit) struct buffer text = { 0 };
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	uint64_t lines = 0;
	int result = 0;
	for (ssize_t size;
	     result == 0 && lines < most_lines && (size = getline(&line, &capacity, file)) > 0;) {
		lines += line[0] != '#' &&
			 !text_after(line, " => "); // the second is a stack's frame
		buffer_append(&text, line, (size_t)size);
		if (fd >= 0 && text.size >= WRITE_BYTES) {
			result = fd_write_all(fd, text.data, text.size);
			text.size = 0;
		}
	}
	if (result == 0 && ferror(file))
		result = -EIO;
	fclose(file);
	if (result == 0 && fd >= 0)
		result = fd_write_all(fd, text.data, text.size);
	return result < 0 ? result : (int64_t)lines;
}

struct unread {
	struct tracefs fs;
	uint64_t count;
	bool has_snapshot; // the kernel's second buffer, which a change of clock empties too
};

// Gives the next free name, and deletes the files that are then too many.
static char *choose_path(const char *prefix, unsigned max_files)
{
	const char *name;
	AUTO_CLOSE int folder_fd = safe_path_open_parent(prefix, &name, &(struct failure){ 0 });
	AUTO(numbers_deinit) struct numbers taken = file_list_numbered(folder_fd, ".", name);
	for (size_t i = 0; max_files && i + max_files <= taken.count; i++) {
		AUTO_FREE char *old = xasprintf("%s%" PRIu32, name, taken.items[i]);
		if (unlinkat(folder_fd, old, 0) == 0)
			log_info("deleted %s%" PRIu32 ": the newest %u are kept", prefix,
				 taken.items[i], max_files);
	}
	for (uint64_t number = taken.count ? taken.items[taken.count - 1] : 0;;) {
		AUTO_FREE char *path = xasprintf("%s%" PRIu64, prefix, ++number);
		if (!file_exists(AT_FDCWD, path))
			return TAKE_PTR(path);
	}
}

static int save_to(const struct unread *unread, const char *prefix, unsigned max_files,
		   struct failure *err)
{
	AUTO_FREE char *path = choose_path(prefix, max_files);
	AUTO(output_deinit) struct output output;
	if (output_open(&output, path, err) < 0)
		return -EIO;
	int64_t result =
		copy_text(&unread->fs, "trace", 2 * unread->count + SPARE_LINES, output.fd);
	if (result >= 0 && unread->has_snapshot)
		result = copy_text(&unread->fs, "snapshot", UINT64_MAX, output.fd);
	if (result < 0)
		return fail(err, (int)-result, "cannot copy them to %s", path);
	if (output_commit(&output, err) < 0)
		return -EIO;
	log_info("%s holds %s unread events%s, which recording clears; they are saved in %s",
		 unread->fs.path, units_count(unread->count).text,
		 unread->has_snapshot ? " and a snapshot" : "", path);
	return 0;
}

static int save(const struct unread *unread, const struct unread_destination *place,
		struct failure *err)
{
	if (place->prefix && save_to(unread, place->prefix, place->max_files, err) == 0)
		return 0;
	AUTO_FREE char *prefix = xasprintf("%s/traceferry-unread-", file_scratch_folder());
	if (save_to(unread, prefix, 0, err) == 0)
		return 0;
	failure_add_context(err, "%s holds unread events, which recording would clear",
			    unread->fs.path);
	return -EIO;
}

int unread_events_save(const struct tracefs *top, const struct trace_config *config,
		       struct unread_destination *place, struct failure *err)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	FOR_EACH(source, config->sources, config->source_count) {
		AUTO_FREE char *name = cleared_instance(top, source);
		if (name)
			strings_add(&names, name);
	}
	strings_sort(&names);
	FOR_EACH(name, names.items, names.count) {
		struct unread unread = { 0 };
		int result = 0;
		if (tracefs_open_instance(&unread.fs, top, *name, err) == 0 &&
		    control_would_clear(&unread.fs)) {
			unread.count = ftrace_unread_events(&unread.fs);
			unread.has_snapshot = copy_text(&unread.fs, "snapshot", 1, -1) > 0;
			if ((unread.count || unread.has_snapshot) &&
			    unread.count + unread.has_snapshot != place->saved_count)
				result = save(&unread, place, err);
			place->saved_count = result < 0 ? 0 : unread.count + unread.has_snapshot;
		}
		tracefs_close(&unread.fs);
		if (result < 0)
			return result;
	}
	return 0;
}
