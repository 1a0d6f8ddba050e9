#include "ftrace/control/recovery.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"
#include "ftrace/control/journal.h"
#include "symbols/kallsyms.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

// The recovery of one journal.
struct recovery {
	const struct tracefs *top;
	int fd;		      // of the journal
	struct span *changes; // those in force, the oldest first
	size_t count;
	struct strings instances; // the paths of those to be removed, each with a final slash
};

static void recovery_deinit(struct recovery *recovery)
{
	free(recovery->changes);
	strings_deinit(&recovery->instances);
}

// Lists the changes in force. Returns the size of the journal without a last field that is cut
// short.
static size_t list_changes(struct recovery *recovery, struct span journal)
{
	AUTO(map_deinit) struct map undone = { 0 };
	size_t size = 0;
	FOR_EACH_FIELD(field, journal) {
		size += field->whole.size;
		if (field->number == JOURNAL_UNDONE)
			map_set(&undone, field->value, true);
	}
	FOR_EACH_NUMBERED(change, journal, JOURNAL_CHANGE) {
		if (map_get(&undone, wire_get_uint(change->bytes, JOURNAL_CHANGE_ID)))
			continue;
		*APPEND(recovery->changes, recovery->count) = change->bytes;
		AUTO_FREE char *path = wire_get_string(change->bytes, JOURNAL_CHANGE_PATH);
		if (wire_get_uint(change->bytes, JOURNAL_CHANGE_KIND) == JOURNAL_CHANGE_INSTANCE)
			strings_addf(&recovery->instances, "%s/", path);
	}
	return size;
}

static int undo(const struct recovery *recovery, struct span change, struct failure *err)
{
	AUTO_FREE char *path = wire_get_string(change, JOURNAL_CHANGE_PATH);
	AUTO_FREE char *text = wire_get_string(change, JOURNAL_CHANGE_TEXT);
	if ((*path == '/' && !text_equal(path, KPTR_RESTRICT)) || strstr(path, "../"))
		return refuse(err, "%.200s is outside of tracefs", path);
	// The settings of an instance vanish with it. A histogram trigger must be removed first,
	// though, or the instance stays busy.
	FOR_EACH(instance, recovery->instances.items, recovery->instances.count)
		if (text_after(path, *instance) && !text_ends_with(path, "/trigger"))
			return 0;
	if (wire_get_uint(change, JOURNAL_CHANGE_KIND) == JOURNAL_CHANGE_INSTANCE) {
		if (unlinkat(recovery->top->fd, path, AT_REMOVEDIR) < 0)
			return fail(err, errno, "cannot remove %s/%s", recovery->top->path, path);
		return 0;
	}
	int mode = wire_get_uint(change, JOURNAL_CHANGE_APPENDS) ? O_APPEND : O_TRUNC;
	return tracefs_write(recovery->top, path, mode, text, err);
}

// Undoes the changes of one kind, the newest first, and marks each in the journal so that no later
// run repeats it. Returns how many are still in force.
static size_t undo_kind(const struct recovery *recovery, uint64_t kind)
{
	size_t busy = 0;
	for (size_t at = recovery->count; at--;) {
		if (wire_get_uint(recovery->changes[at], JOURNAL_CHANGE_KIND) != kind)
			continue;
		struct failure err;
		int result = undo(recovery, recovery->changes[at], &err);
		// The process may have died between recording a change and making it.
		if (result < 0 && result != -ENOENT && result != -ENODEV)
			log_warning("%s", err.message);
		if (result == -EBUSY || result == -EACCES || result == -EROFS) {
			busy++;
			continue;
		}
		AUTO(buffer_deinit) struct buffer undone = { 0 };
		wire_uint(&undone, JOURNAL_UNDONE,
			  wire_get_uint(recovery->changes[at], JOURNAL_CHANGE_ID));
		fd_write_all(recovery->fd, undone.data, undone.size);
	}
	return busy;
}

// True if both messages have the same number or bytes in a field.
static bool agree_on(uint32_t number, struct span a, struct span b)
{
	return wire_get_uint(a, number) == wire_get_uint(b, number) &&
	       span_equal(wire_get_bytes(a, number), wire_get_bytes(b, number));
}

static int recover_file(const struct tracefs *top, int folder_fd, const char *name,
			struct failure *err)
{
	AUTO_CLOSE int fd =
		openat(folder_fd, name, O_RDWR | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	AUTO(buffer_deinit) struct buffer contents = { 0 };
	struct stat status;
	// A journal that is locked is in use. One without a link has been deleted since it was
	// listed, by its owner or by another recovery.
	if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &status) < 0 ||
	    !status.st_nlink || fd_read_all(fd, &contents) < 0)
		return 0;
	struct span journal = span_of(&contents);
	if (wire_get_uint(journal, JOURNAL_VERSION) > JOURNAL_FORMAT_VERSION)
		return refuse(err,
			      "the journal %s is of a later version than %d, which this "
			      "traceferry reads",
			      name, JOURNAL_FORMAT_VERSION);
	AUTO(buffer_deinit) struct buffer here = { 0 };
	journal_write_header(top, &here);
	AUTO(recovery_deinit) struct recovery recovery = { .top = top, .fd = fd };
	// A journal of an earlier boot has nothing to undo, and is only deleted.
	if (agree_on(JOURNAL_BOOT_ID, journal, span_of(&here))) {
		if (!agree_on(JOURNAL_DEVICE, journal, span_of(&here)) ||
		    !agree_on(JOURNAL_INODE, journal, span_of(&here)))
			return 0;
		// A cut last field must go, or it would swallow what undo_kind appends.
		size_t whole_size = list_changes(&recovery, journal);
		if (ftruncate(fd, (off_t)whole_size) < 0)
			return fail(err, errno, "cannot write the journal %s", name);
	}
	// Settings, then instances, then definitions: an event cannot be removed while in use.
	size_t busy = 0;
	for (uint64_t kind = JOURNAL_CHANGE_SETTING; kind <= JOURNAL_CHANGE_DEFINITION; kind++)
		busy += undo_kind(&recovery, kind);
	if (busy)
		return refuse(err, "%zu of the changes in the journal %s cannot be undone yet",
			      busy, name);
	if (recovery.count)
		log_info("undid %zu changes to tracefs that a killed process had left",
			 recovery.count);
	unlinkat(folder_fd, name, 0);
	return 0;
}

int recovery_run(const struct tracefs *top, struct failure *err)
{
	AUTO_CLOSE int folder_fd = journal_open_folder(false, err);
	if (folder_fd < 0)
		return folder_fd == -ENOENT ? 0 : folder_fd;
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(folder_fd, ".", &names);
	int result = 0;
	FOR_EACH(name, names.items, names.count)
		if (text_ends_with(*name, JOURNAL_SUFFIX) &&
		    recover_file(top, folder_fd, *name, err) < 0)
			result = -EIO;
	return result;
}
