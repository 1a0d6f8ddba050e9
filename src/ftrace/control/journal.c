#include "ftrace/control/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/map.h"
#include "base/random.h"
#include "base/safe_path.h"
#include "base/system.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	// The file is rewritten when it is this much larger than twice the changes in force.
	SPARE_BYTES = 64 << 10
};

// There is one journal for the process, which uses one tracefs.
static struct {
	int folder_fd, fd;
	char *name;
	struct buffer contents; // a copy of the file
	struct map sizes;	// from the id of each change in force to its size in the file
	size_t live_bytes;	// the sum of those sizes
	uint64_t last_id;
	bool has_warned;
} journal = { .folder_fd = -1, .fd = -1 };

void journal_disown(void)
{
	journal = (__typeof__(journal)){ .folder_fd = -1, .fd = -1 };
}

// Prefers a folder that a reboot empties, since a reboot also resets tracefs.
static char *folder_path(void)
{
	const char *named = getenv(JOURNAL_FOLDER_VARIABLE);
	if (named && *named)
		return xstrdup(named);
	if (geteuid() == 0 && (access("/run", W_OK) == 0 || access("/run/traceferry", W_OK) == 0))
		return xstrdup("/run/traceferry");
	return xasprintf("%s/traceferry-%u",
			 access("/data/local/tmp", W_OK) == 0 ? "/data/local/tmp" : "/tmp",
			 (unsigned)geteuid());
}

int journal_open_folder(bool may_create, struct failure *err)
{
	AUTO_FREE char *path = folder_path();
	AUTO_CLOSE int fd = safe_path_open_folder(path, may_create ? 0700 : 0, err);
	struct stat status;
	// Whoever could write a journal could have us write to tracefs.
	if (fd >= 0 && (fstat(fd, &status) < 0 || status.st_uid != geteuid() ||
			(status.st_mode & (S_IWGRP | S_IWOTH))))
		return refuse(err, "%s is open to other users; name another folder in %s", path,
			      JOURNAL_FOLDER_VARIABLE);
	return take_fd(&fd);
}

void journal_write_header(const struct tracefs *top, struct buffer *out)
{
	AUTO_FREE char *boot_id = system_boot_id();
	struct stat status = { 0 };
	fstat(top->fd, &status);
	wire_uint(out, JOURNAL_VERSION, JOURNAL_FORMAT_VERSION);
	wire_string(out, JOURNAL_BOOT_ID, or_empty(boot_id));
	wire_uint(out, JOURNAL_DEVICE, status.st_dev);
	wire_uint(out, JOURNAL_INODE, status.st_ino);
}

static void warn(const struct failure *why)
{
	if (!journal.has_warned)
		log_warning("tracefs could not be put back after kill -9: %s", why->message);
	journal.has_warned = true;
}

static void remove_file(void)
{
	if (journal.name)
		unlinkat(journal.folder_fd, journal.name, 0);
	free(TAKE_PTR(journal.name));
	close_fd(&journal.fd);
	close_fd(&journal.folder_fd);
}

// The new file is locked before it gets a name that recovery looks at. Otherwise another process
// could take it for that of a dead one.
static int rewrite_file(struct failure *err)
{
	if (journal.folder_fd < 0)
		journal.folder_fd = journal_open_folder(true, err);
	if (journal.folder_fd < 0)
		return journal.folder_fd;
	if (!journal.name) {
		uint32_t tag;
		random_fill(&tag, sizeof(tag));
		journal.name = xasprintf("%d-%08" PRIx32 JOURNAL_SUFFIX, (int)getpid(), tag);
	}
	AUTO_FREE char *temporary = xasprintf("%s.new", journal.name);
	AUTO_CLOSE int fd = openat(journal.folder_fd, temporary,
				   O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
	int result;
	if (fd < 0 || flock(fd, LOCK_EX) < 0)
		result = -errno;
	else
		result = fd_write_all(fd, journal.contents.data, journal.contents.size);
	if (result == 0 &&
	    renameat(journal.folder_fd, temporary, journal.folder_fd, journal.name) < 0)
		result = -errno;
	if (result < 0) {
		unlinkat(journal.folder_fd, temporary, 0);
		return fail(err, -result, "cannot write the journal");
	}
	close_fd(&journal.fd);
	journal.fd = take_fd(&fd);
	return 0;
}

static void remove_undone_changes(void)
{
	struct buffer kept = { 0 };
	FOR_EACH_FIELD(field, span_of(&journal.contents)) {
		if (field->number == JOURNAL_UNDONE)
			continue;
		if (field->number == JOURNAL_CHANGE &&
		    !map_get(&journal.sizes, wire_get_uint(field->bytes, JOURNAL_CHANGE_ID)))
			continue;
		buffer_append(&kept, field->whole.data, field->whole.size);
	}
	buffer_deinit(&journal.contents);
	journal.contents = kept;
}

// Brings the file up to date. It already has the first `saved_size` bytes of the contents.
static void save(size_t saved_size)
{
	struct span unsaved = span_from(span_of(&journal.contents), saved_size);
	bool needs_compaction = journal.contents.size > 2 * journal.live_bytes + SPARE_BYTES;
	if (journal.fd >= 0 && !needs_compaction &&
	    fd_write_all(journal.fd, unsaved.data, unsaved.size) == 0)
		return;
	if (needs_compaction)
		remove_undone_changes();
	struct failure err;
	if (rewrite_file(&err) == 0)
		return;
	// A stale journal is worse than none. If it lacked an "undone", recovery could reverse a
	// setting that by then is someone else's.
	remove_file();
	warn(&err);
}

static uint64_t add(const struct tracefs *top, int kind, const char *path, int mode,
		    const char *text)
{
	struct buffer *contents = &journal.contents;
	if (!contents->size)
		journal_write_header(top, contents);
	size_t before = contents->size, message = wire_begin(contents, JOURNAL_CHANGE);
	wire_uint(contents, JOURNAL_CHANGE_ID, ++journal.last_id);
	wire_int(contents, JOURNAL_CHANGE_KIND, kind);
	wire_string(contents, JOURNAL_CHANGE_PATH, path);
	wire_string(contents, JOURNAL_CHANGE_TEXT, text);
	wire_uint(contents, JOURNAL_CHANGE_APPENDS, mode == O_APPEND);
	wire_end(contents, message);
	map_set(&journal.sizes, journal.last_id, contents->size - before);
	journal.live_bytes += contents->size - before;
	save(before);
	return journal.last_id;
}

uint64_t journal_add_write(const struct tracefs *fs, const char *path, int mode, const char *text)
{
	if (!fs->top) {
		// kprobe_events, uprobe_events and synthetic_events define events.
		bool defines = text_ends_with(path, "_events");
		int kind = defines ? JOURNAL_CHANGE_DEFINITION : JOURNAL_CHANGE_SETTING;
		return add(fs, kind, path, mode, text);
	}
	AUTO_FREE char *from_top = xasprintf("%s/%s", fs->path + strlen(fs->top->path) + 1, path);
	return add(fs->top, JOURNAL_CHANGE_SETTING, from_top, mode, text);
}

uint64_t journal_add_instance(const struct tracefs *top, const char *path)
{
	return add(top, JOURNAL_CHANGE_INSTANCE, path, 0, "");
}

void journal_drop(uint64_t id)
{
	journal.live_bytes -= (size_t)map_get(&journal.sizes, id);
	map_remove(&journal.sizes, id);
	size_t before = journal.contents.size;
	if (journal.sizes.count) {
		wire_uint(&journal.contents, JOURNAL_UNDONE, id);
		save(before);
		return;
	}
	remove_file();
	buffer_deinit(&journal.contents);
	map_deinit(&journal.sizes);
}

void journal_drop_instance(const char *path)
{
	FOR_EACH_NUMBERED(change, span_of(&journal.contents), JOURNAL_CHANGE) {
		uint64_t id = wire_get_uint(change->bytes, JOURNAL_CHANGE_ID);
		if (map_get(&journal.sizes, id) &&
		    span_equal(wire_get_bytes(change->bytes, JOURNAL_CHANGE_PATH),
			       (struct span){ path, strlen(path) })) {
			journal_drop(id);
			return;
		}
	}
}
