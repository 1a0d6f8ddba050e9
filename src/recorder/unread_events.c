#include "recorder/unread_events.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/scratch.h"
#include "base/units.h"
#include "config/options.h"
#include "ftrace/control/control.h"
#include "ftrace/control/placement.h"
#include "ftrace/control/stats.h"
#include "output/output.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"

enum {
	WRITE_BYTES = 64 << 10,
	SPARE_LINES = 1000,
	NO_OUTPUT = -1, // for copy_text
};

// What one instance holds.
struct unread {
	struct tracefs fs;
	uint64_t count;	   // of events
	bool has_snapshot; // in the kernel's second buffer, which a change of clock empties too
};

// The name of the existing instance whose buffer the source may clear, with "" for the top level,
// or NULL if there is none. The caller frees the name.
static char *cleared_instance(const struct tracefs *top, const struct source_entry *source)
{
	bool is_libraries = text_equal(source->name, "traceferry.libraries");
	if (!is_libraries && !text_equal(source->name, FTRACE_SOURCE))
		return NULL;
	AUTO_MESSAGE Pb__DataSourceConfig *message =
		pb__data_source_config__unpack(NULL, source->config.size, source->config.data);
	AUTO_MESSAGE Pb__Options *options = NULL;
	struct failure ignored; // the producer will refuse the source, and say why
	if (!message || options_parse(message->legacy_config, &options, &ignored) < 0)
		return NULL;

	static const Pb__FtraceConfig empty_config = PB__FTRACE_CONFIG__INIT;
	const Pb__FtraceConfig *config =
		message->ftrace_config ? message->ftrace_config : &empty_config;
	struct placement placement =
		placement_choose(top, config, is_libraries || options->own_instance);
	const char *name = placement_cleared_instance(&placement, config);
	return name ? xstrdup(name) : NULL;
}

// False for a line of the header, and for a frame of a stack trace.
static bool is_event_line(const char *line)
{
	return line[0] != '#' && !text_after(line, " => ");
}

// Copies the text file `name` of tracefs to `fd`, or with NO_OUTPUT only counts its events. A
// program that is still tracing could keep the text from ever ending, so the copy stops after
// `max_lines` lines of events. Returns the number of those lines, or a negative errno.
static int64_t copy_text(const struct tracefs *fs, const char *name, uint64_t max_lines, int fd)
{
	AUTO_CLOSE int from = openat(fs->fd, name, O_RDONLY | O_CLOEXEC);
	if (from < 0)
		return -errno;
	FILE *file = fdopen(from, "r");
	if (!file)
		return -errno;
	take_fd(&from); // the stream owns the descriptor

	AUTO(buffer_deinit) struct buffer text = { 0 };
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	uint64_t lines = 0;
	int result = 0;
	while (result == 0 && lines < max_lines) {
		ssize_t size = getline(&line, &capacity, file);
		if (size <= 0)
			break;
		if (is_event_line(line))
			lines++;
		buffer_append(&text, line, (size_t)size);
		if (fd != NO_OUTPUT && text.size >= WRITE_BYTES) {
			result = fd_write_all(fd, text.data, text.size);
			text.size = 0;
		}
	}
	if (result == 0 && ferror(file))
		result = -EIO;
	fclose(file);
	if (result == 0 && fd != NO_OUTPUT)
		result = fd_write_all(fd, text.data, text.size);
	return result < 0 ? result : (int64_t)lines;
}

// Gives the prefix with the next free number, for the caller to free. Deletes the oldest files, so
// that there are at most `max_files` with the new one.
static char *choose_path(const char *prefix, unsigned max_files)
{
	const char *name;
	AUTO_CLOSE int folder_fd = safe_path_open_parent(prefix, &name, &(struct failure){ 0 });
	AUTO(numbers_deinit) struct numbers taken = file_list_numbered(folder_fd, ".", name);
	size_t excess = 0;
	if (max_files && taken.count >= max_files)
		excess = taken.count + 1 - max_files;
	for (size_t i = 0; i < excess; i++) {
		AUTO_FREE char *old = xasprintf("%s%" PRIu32, name, taken.items[i]);
		if (unlinkat(folder_fd, old, 0) == 0)
			log_info("deleted %s%" PRIu32 ": the newest %u are kept", prefix,
				 taken.items[i], max_files);
	}

	uint64_t highest = taken.count ? taken.items[taken.count - 1] : 0;
	for (uint64_t number = highest + 1;; number++) {
		AUTO_FREE char *path = xasprintf("%s%" PRIu64, prefix, number);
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
	// The limit is generous, since an event can take more than one line.
	uint64_t max_lines = 2 * unread->count + SPARE_LINES;
	int64_t result = copy_text(&unread->fs, "trace", max_lines, output.fd);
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

// Tries the destination, and then the folder for temporary files.
static int save(const struct unread *unread, const struct unread_destination *destination,
		struct failure *err)
{
	if (destination->prefix) {
		if (save_to(unread, destination->prefix, destination->max_files, err) == 0)
			return 0;
	}
	AUTO_FREE char *prefix = xasprintf("%s/traceferry-unread-", scratch_folder());
	if (save_to(unread, prefix, 0, err) == 0)
		return 0;
	failure_add_context(err, "%s holds unread events, which recording would clear",
			    unread->fs.path);
	return -EIO;
}

static void unread_close(struct unread *unread)
{
	tracefs_close(&unread->fs);
}

// Opens the instance, and finds what a session would clear there. Returns the number of events,
// with a snapshot counted as one. unread_close is due whatever the result.
static uint64_t unread_open(struct unread *unread, const struct tracefs *top, const char *name)
{
	*unread = (struct unread){ 0 };
	if (tracefs_open_instance(&unread->fs, top, name, &(struct failure){ 0 }) < 0 ||
	    !control_would_clear(&unread->fs))
		return 0;
	unread->count = ftrace_unread_events(&unread->fs);
	unread->has_snapshot = copy_text(&unread->fs, "snapshot", 1, NO_OUTPUT) > 0;
	return unread->count + unread->has_snapshot;
}

int unread_events_save(const struct tracefs *top, const struct trace_config *config,
		       struct unread_destination *destination, struct failure *err)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	FOR_EACH(source, config->sources, config->source_count) {
		AUTO_FREE char *name = cleared_instance(top, source);
		if (name)
			strings_add(&names, name);
	}
	strings_sort(&names); // which also removes repeats

	uint64_t total = 0;
	FOR_EACH(name, names.items, names.count) {
		AUTO(unread_close) struct unread unread;
		total += unread_open(&unread, top, *name);
	}
	if (total && total != destination->saved_count) {
		if (destination->only_looks)
			return -EAGAIN;
		destination->saved_count = 0;
		FOR_EACH(name, names.items, names.count) {
			AUTO(unread_close) struct unread unread;
			if (unread_open(&unread, top, *name) && save(&unread, destination, err) < 0)
				return -EIO;
		}
	}
	destination->saved_count = total;
	return 0;
}
