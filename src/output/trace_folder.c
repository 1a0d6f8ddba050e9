#include "output/trace_folder.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/worker.h"
#include "output/crash_repair.h"
#include "output/file_name.h"
#include "output/folder_state.h"
#include "output/identity.h"
#include "output/sync_rename.h"
#include "trace_numbers.h"

enum {
	STAT_BLOCK_BYTES = 512
};

// The packet that opens an untrusted file. It is never compressed, so a scan of the folder has only
// these bytes to read.
//
//   0a 06          Trace.packet, of 6 bytes
//   50 01            trusted_packet_sequence_id: 1
//   e0 b2 04 01      untrusted_snapshot: true
static const uint8_t untrusted_mark[] = { 0x0a, 6, 0x50, 1, 0xe0, 0xb2, 0x04, 1 };
_Static_assert(WIRE_TAG(TRACE_PACKET_UNTRUSTED_SNAPSHOT, WIRE_VARINT) ==
		       (0x60 | 0x32 << 7 | 4 << 14),
	       "the mark's tag");
// A filter need not let that field pass. An empty packet stands for it, which no other file has.
static const uint8_t empty_mark[] = { 0x0a, 0 };

// The directory is opened for each use, since users may move it away. A failure need not be
// checked, as the *at calls fail on a negative descriptor.
static int open_folder(const struct trace_folder *folder)
{
	struct failure ignored;
	return WAIT_FOR(safe_path_open_folder(folder->path, 0, &ignored));
}

// The NUMBER in the name of one of the session's files. 0 for any other name.
static uint64_t number_of(const struct trace_folder *folder, const char *name, bool is_partial)
{
	struct file_name parts;
	bool is_own = file_name_parse(name, &parts) && parts.is_partial == is_partial &&
		      parts.session_size == strlen(folder->session) &&
		      text_after(name, folder->session);
	return is_own ? parts.number : 0;
}

// Takes ".partial" off the name of a complete file, or removes the file if `size` is 0. Returns 0
// or a negative errno.
static int publish(int folder_fd, const char *name, int fd, uint64_t size)
{
	AUTO_FREE char *partial = xasprintf("%s" PARTIAL, name);
	if (!size)
		return WAIT_FOR(unlinkat(folder_fd, partial, 0)) < 0 ? -errno : 0;
	return sync_and_rename(fd, folder_fd, partial, name, SYNC_FAILURE_STILL_RENAMES);
}

// A file with a second link may be someone else's, and a locked one is still being written. If the
// result is true, we hold the lock.
static bool is_abandoned(int fd)
{
	struct stat status;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
		return false;
	return flock(fd, LOCK_EX | LOCK_NB) == 0;
}

// Cuts a file that a crash has left to its last whole packet, and publishes it.
static void recover_file(const struct trace_folder *folder, const char *partial_name)
{
	AUTO_CLOSE int folder_fd = open_folder(folder);
	AUTO_CLOSE int fd =
		openat(folder_fd, partial_name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || !is_abandoned(fd))
		return;
	AUTO_FREE char *name = xstrndup(partial_name, strlen(partial_name) - strlen(PARTIAL));
	uint64_t size;
	int result = crash_repair(fd, &size);
	if (result == 0)
		result = publish(folder_fd, name, fd, size);
	if (result < 0)
		log_warning("cannot recover %s/%s: %s", folder->path, partial_name,
			    strerror(-result));
	else if (size)
		log_info("recovered %s/%s, which was left unfinished", folder->path, name);
	else
		log_warning("removed %s/%s: a crash has left it without a whole packet",
			    folder->path, partial_name);
}

void trace_folder_init(struct trace_folder *folder)
{
	folder->share.budget = &folder->set->budget;
	folder->next = folder->set->folders;
	folder->set->folders = folder;
}

static char *state_name(const struct trace_folder *folder)
{
	return xasprintf(".%s" FOLDER_STATE_SUFFIX, folder->session);
}

// Any session's state may have the latest word on the budget, also that of one which is gone.
static void restore_state(struct trace_folder *folder, int folder_fd, const char *name)
{
	struct folder_state state;
	if (!WAIT_FOR(folder_state_read(folder_fd, name, &state)))
		return;
	budget_restore(&folder->set->budget, &state.day);
	AUTO_FREE char *own_name = state_name(folder);
	if (!text_equal(name, own_name))
		return;
	folder->last_number = MAX(folder->last_number, state.last_number);
	if (state.day.number > folder->share.day ||
	    state.own_spent_bytes > folder->share.spent_bytes) {
		folder->share.day = state.day.number;
		folder->share.spent_bytes = state.own_spent_bytes;
	}
}

void trace_folder_save_state(struct trace_folder *folder, bool is_last)
{
	struct budget *budget = &folder->set->budget;
	budget_update(budget);
	budget_spend(&folder->share, 0);
	if (is_last)
		budget->recorded_bytes = budget->day.spent_bytes;
	struct folder_state state = { folder->last_number, budget->day, folder->share.spent_bytes };
	state.day.spent_bytes = MAX(state.day.spent_bytes, budget->recorded_bytes);
	if (!state.last_number)
		return;
	// If this fails, so will the trace's own writes, which tell of it.
	AUTO_CLOSE int folder_fd = folder_access_open(folder->path, &(struct failure){ 0 });
	AUTO_FREE char *name = state_name(folder);
	WAIT_FOR(folder_state_write(folder_fd, name, state));
}

void trace_folder_spend(struct trace_folder *folder, uint64_t bytes)
{
	folder->advanced_bytes += bytes;
	if (budget_spend(&folder->share, (int64_t)bytes))
		trace_folder_save_state(folder, false);
}

void trace_folder_settle(struct trace_folder *folder)
{
	uint64_t written = 0;
	FOR_EACH_LINKED(file, folder->open_files) {
		written += file->chain.size - file->settled_bytes;
		file->settled_bytes = file->chain.size;
	}
	if (written)
		folder->last_write_ns = clock_boot_ns();
	int64_t correction = (int64_t)(written - folder->advanced_bytes);
	folder->advanced_bytes = 0;
	if (budget_spend(&folder->share, correction))
		trace_folder_save_state(folder, false);
}

void trace_folder_recover(struct trace_folder *folder)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO_CLOSE int folder_fd = open_folder(folder);
	WAIT_FOR(file_list_all(folder_fd, ".", &names));
	FOR_EACH(name, names.items, names.count) {
		if (**name == '.' && text_ends_with(*name, FOLDER_STATE_SUFFIX))
			restore_state(folder, folder_fd, *name);
		if (!number_of(folder, *name, true))
			continue;
		worker_begin_wait();
		recover_file(folder, *name);
		worker_end_wait();
	}
	trace_folder_rescan(folder);
}

static void forget_stored(struct trace_folder *folder)
{
	FOR_EACH(file, folder->stored, folder->stored_count)
		free(file->name);
	free(TAKE_PTR(folder->stored));
	FOR_EACH(file, folder->orphans, folder->orphan_count)
		free(file->name);
	free(TAKE_PTR(folder->orphans));
	folder->orphan_count = 0;
	folder->orphan_bytes = 0;
	folder->stored_count = 0;
	folder->stored_bytes = 0;
	folder->padding_bytes = 0;
}

void trace_folder_deinit(struct trace_folder *folder)
{
	UNLINK(folder->set->folders, folder);
	forget_stored(folder);
	free(folder->last_finished);
	FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
		disk_reserve_deinit(reserve);
}

static enum file_class class_of(int folder_fd, const char *name)
{
	uint8_t start[sizeof(untrusted_mark)];
	AUTO_CLOSE int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bool is_marked = fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
			 (memcmp(start, untrusted_mark, sizeof(start)) == 0 ||
			  memcmp(start, empty_mark, sizeof(empty_mark)) == 0);
	return is_marked ? FILE_UNTRUSTED : FILE_TRUSTED;
}

uint64_t trace_folder_reserved_bytes(const struct trace_folder *folder)
{
	return folder->reserves[FILE_TRUSTED].size + folder->reserves[FILE_UNTRUSTED].size;
}

// Updates peak_room_bytes. The room is what all sessions' files on the disk take, and what is free.
static void update_peak_room(struct trace_folder *folder)
{
	uint64_t unused = folder->free_bytes, used = 0;
	FOR_EACH_LINKED(other, folder->set->folders) {
		if (other->device != folder->device)
			continue;
		unused += trace_folder_reserved_bytes(other);
		used += other->stored_bytes + other->padding_bytes;
		FOR_EACH_LINKED(file, other->open_files)
			used += file->chain.size;
	}
	// We leave an eighth of the room free. If over half of that is gone, another program has
	// filled the disk, and the sum says nothing about our room.
	if (unused >= (used + unused) / 16)
		folder->peak_room_bytes = MAX(folder->peak_room_bytes, used + unused);
}

static void measure_disk(struct trace_folder *folder, int folder_fd)
{
	struct stat status;
	struct statvfs disk;
	int result = WAIT_FOR(fstat(folder_fd, &status) < 0 ? -1 : statvfs(folder->path, &disk));
	folder->free_bytes = UINT64_MAX;
	if (result < 0)
		return;
	if (status.st_dev != folder->device) { // another disk has been mounted there
		folder->device = status.st_dev;
		folder->peak_room_bytes = 0;
		FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
			disk_reserve_deinit(reserve);
	}
	if (!disk.f_blocks) // the file system does not tell its size
		return;
	// Root may also use the blocks that the file system keeps back.
	uint64_t free_blocks = geteuid() == 0 ? disk.f_bfree : disk.f_bavail;
	folder->free_bytes = free_blocks * disk.f_frsize;
	update_peak_room(folder);
}

// Adds the directory's entry to the stored files, if it is a finished file of this session, or to
// the orphans, if those are wanted and it is any other trace.
static void scan_entry(struct trace_folder *folder, int folder_fd, const char *name,
		       bool wants_orphans)
{
	struct file_name parts;
	uint64_t number = number_of(folder, name, false);
	if (!number && !(wants_orphans && file_name_parse(name, &parts)))
		return;
	struct stat status;
	if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
		return;

	struct stored_file file = {
		.name = xstrdup(name),
		.size = (uint64_t)status.st_size,
		.modified_s = status.st_mtime,
		.class = FILE_TRUSTED,
	};
	if (!number) {
		*APPEND(folder->orphans, folder->orphan_count) = file;
		return;
	}
	// Only a session that can have untrusted files reads the marks.
	if (folder->snapshot_bytes[FILE_UNTRUSTED])
		file.class = class_of(folder_fd, name);
	*APPEND(folder->stored, folder->stored_count) = file;

	folder->stored_bytes += file.size;
	uint64_t allocated = (uint64_t)status.st_blocks * STAT_BLOCK_BYTES;
	if (allocated > file.size)
		folder->padding_bytes += allocated - file.size;
	folder->last_number = MAX(folder->last_number, number);
}

static bool has_owner(const struct trace_folder *folder, const char *name)
{
	struct file_name parts;
	file_name_parse(name, &parts);
	AUTO_FREE char *session = xstrndup(name, parts.session_size);
	FOR_EACH_LINKED(other, folder->set->folders)
		if (text_equal(other->session, session) && text_equal(other->path, folder->path))
			return true;
	AUTO_FREE char *key = xasprintf("%s/%s", folder->path, session);
	return strings_contain(&folder->set->sessions, key);
}

// Takes over those of the files that are no session's.
static void adopt_orphans(struct trace_folder *folder, struct stored_file *files, size_t count)
{
	folder->orphans = files;
	FOR_EACH(file, files, count) {
		if (has_owner(folder, file->name)) {
			free(file->name);
			continue;
		}
		folder->orphan_bytes += file->size;
		files[folder->orphan_count++] = *file;
	}
}

void trace_folder_rescan(struct trace_folder *folder)
{
	// The loop may look at the folder meanwhile, so the scan fills a copy.
	struct trace_folder found = { .session = folder->session,
				      .last_number = folder->last_number };
	found.snapshot_bytes[FILE_UNTRUSTED] = folder->snapshot_bytes[FILE_UNTRUSTED];
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO_CLOSE int folder_fd = open_folder(folder);
	bool wants_orphans = folder->set->quota_bytes;
	worker_begin_wait();
	file_list(folder_fd, ".", &names); // sorted by name, and so by number
	FOR_EACH(name, names.items, names.count)
		scan_entry(&found, folder_fd, *name, wants_orphans);
	worker_end_wait();

	forget_stored(folder);
	adopt_orphans(folder, found.orphans, found.orphan_count);
	folder->stored = found.stored;
	folder->stored_count = found.stored_count;
	folder->stored_bytes = found.stored_bytes;
	folder->padding_bytes = found.padding_bytes;
	folder->last_number = found.last_number;
	measure_disk(folder, folder_fd);
}

uint64_t trace_folder_bytes(const struct trace_folder *folder)
{
	uint64_t bytes = folder->stored_bytes;
	FOR_EACH_LINKED(file, folder->open_files)
		bytes += output_chain_max_size(&file->chain);
	return bytes;
}

static void delete_file(struct trace_folder *folder, const struct stored_file *file,
			const char *reason)
{
	AUTO_CLOSE int folder_fd = open_folder(folder);
	if (folder_fd >= 0 && WAIT_FOR(unlinkat(folder_fd, file->name, 0)) == 0) {
		log_info("deleted %s/%s: %s", folder->path, file->name, reason);
		folder->deleted_count++;
	} else if (folder_fd >= 0 && errno != ENOENT) {
		log_warning("cannot delete %s/%s, so the quota is exceeded: %s", folder->path,
			    file->name, strerror(errno));
	}
}

void trace_folder_delete_orphan(struct trace_folder *folder)
{
	struct stored_file *oldest = folder->orphans;
	FOR_EACH(file, folder->orphans, folder->orphan_count)
		if (file->modified_s < oldest->modified_s)
			oldest = file;
	delete_file(folder, oldest, "its session is gone, and the folder's quota_kb is reached");
	folder->orphan_bytes -= oldest->size;
	free(oldest->name);
	folder->orphan_count--;
	memmove(oldest, oldest + 1,
		(folder->orphan_count - (size_t)(oldest - folder->orphans)) * sizeof(*oldest));
}

void trace_folder_delete(struct trace_folder *folder, size_t index, const char *reason)
{
	struct stored_file *file = &folder->stored[index];
	delete_file(folder, file, reason);
	folder->stored_bytes -= file->size;
	free(file->name);
	folder->stored_count--;
	memmove(file, file + 1, (folder->stored_count - index) * sizeof(*file));
}

void trace_folder_begin_trace(const struct trace_folder *folder, enum file_class class,
			      const char *trigger, struct buffer *trace)
{
	if (class == FILE_UNTRUSTED)
		buffer_append(trace, untrusted_mark, sizeof(untrusted_mark));
	struct file_identity identity = folder->identity;
	identity.number = folder->last_number + 1;
	identity.trigger = trigger;
	identity_write(&identity, trace);
}

int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      const char *trigger, struct failure *err)
{
	AUTO_CLOSE int folder_fd = folder_access_open(folder->path, err);
	if (folder_fd < 0)
		return folder_fd;
	trace_folder_rescan(folder);
	gid_t group = folder->set->group;
	folder_access_share(folder_fd, group); // it may have been made anew
	AUTO_FREE char *name = file_name_create(folder->session, folder->last_number + 1);
	AUTO_FREE char *partial = xasprintf("%s" PARTIAL, name);
	uint64_t reserved_bytes = folder->reserves[class].size;
	int fd = disk_reserve_use(&folder->reserves[class], folder_fd, partial);
	if (fd < 0) {
		reserved_bytes = 0;
		fd = WAIT_FOR(openat(folder_fd, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				     TRACE_FILE_MODE));
	}
	if (fd < 0)
		return fail(err, errno, "cannot create %s/%s", folder->path, partial);
	flock(fd, LOCK_EX | LOCK_NB); // see is_abandoned
	if (group != NO_GROUP &&
	    WAIT_FOR(fchown(fd, (uid_t)-1, group) < 0 || fchmod(fd, TRACE_FILE_MODE) < 0))
		log_warning("cannot give %s/%s to its group: %s", folder->path, name,
			    strerror(errno));
	AUTO(buffer_deinit) struct buffer beginning = { 0 };
	trace_folder_begin_trace(folder, class, trigger, &beginning);
	folder->last_number++;
	trace_folder_save_state(folder, false);

	struct trace_file *file = xmalloc(sizeof(*file));
	*file = (struct trace_file){
		.folder = folder,
		.path = xasprintf("%s/%s", folder->path, name),
		.fd = fd,
		.folder_fd = take_fd(&folder_fd),
		.reserved_bytes = reserved_bytes,
		.class = class,
	};
	output_chain_init(&file->chain, fd, NULL);
	file->name = strrchr(file->path, '/') + 1;
	if (folder->encoding.filter && class == FILE_UNTRUSTED)
		output_chain_write(&file->chain, (struct span){ empty_mark, sizeof(empty_mark) });
	output_chain_use_filter(&file->chain, folder->encoding.filter);
	output_chain_write(&file->chain, span_of(&beginning));
	file->beginning_bytes = file->chain.size;
	file->chain.encoding.compression = folder->encoding.compression;

	struct trace_file **end = &folder->open_files;
	while (*end)
		end = &(*end)->next;
	*end = file;
	*out = file;
	return 0;
}

static enum file_place find_place(const struct trace_file *file)
{
	AUTO_FREE char *path = xasprintf("%s" PARTIAL, file->path);
	struct stat open_file, at_path;
	if (fstat(file->fd, &open_file) < 0 || !open_file.st_nlink)
		return FILE_REMOVED;
	bool is_there = stat(path, &at_path) == 0 && at_path.st_ino == open_file.st_ino &&
			at_path.st_dev == open_file.st_dev;
	return is_there ? FILE_IN_PLACE : FILE_MOVED;
}

enum file_place trace_file_place(const struct trace_file *file)
{
	return WAIT_FOR(find_place(file));
}

int trace_file_sync(struct trace_file *file)
{
	worker_begin_wait();
	int result = fdatasync(file->fd) < 0 ? -errno : 0;
	if (!file->was_synced)
		file_sync_folder(file->folder_fd); // or the file may have no name after a power cut
	worker_end_wait();
	file->was_synced = true;
	return result;
}

// Frees the struct of a file that stays on the disk with `kept_bytes`.
static void close_file(struct trace_file *file, uint64_t kept_bytes)
{
	struct trace_folder *folder = file->folder;
	folder->spare_bytes[file->class] =
		file->reserved_bytes - MIN(file->reserved_bytes, kept_bytes);
	folder->promised_bytes = 0;
	UNLINK(folder->open_files, file);
	output_chain_deinit(&file->chain);
	WAIT_FOR(close(file->fd));
	close_fd(&file->folder_fd);
	free(file->path);
	free(file);
	trace_folder_rescan(folder);
}

int trace_file_finish(struct trace_file *file, char **path, struct failure *err)
{
	struct trace_folder *folder = file->folder;
	int result = output_chain_flush(&file->chain);
	trace_folder_settle(folder);
	uint64_t size = file->chain.size > file->beginning_bytes ? file->chain.size : 0;
	// Truncating frees the blocks of the reserve that the file did not need.
	if (file->reserved_bytes && WAIT_FOR(ftruncate(file->fd, (off_t)size)) < 0 && result == 0)
		result = -errno;
	int published = publish(file->folder_fd, file->name, file->fd, size);
	// A file that a user has moved away is complete all the same, under the name that it has.
	if (result == 0 && (published != -ENOENT || path))
		result = published;
	if (result < 0)
		failure_set(err, -result, "cannot write all of %s", file->path);
	bool is_kept = size > 0 && published == 0;
	if (path)
		*path = is_kept ? xstrdup(file->path) : NULL;
	if (is_kept) {
		folder->finished_count++;
		free(folder->last_finished);
		folder->last_finished = xstrdup(file->path);
	}
	close_file(file, size);
	return result;
}

void trace_file_discard(struct trace_file *file)
{
	trace_folder_settle(file->folder);
	publish(file->folder_fd, file->name, file->fd, 0);
	close_file(file, 0);
}
