#include "output/trace_folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/users.h"
#include "base/worker.h"
#include "output/crash_repair.h"
#include "output/sync_rename.h"
#include "trace_numbers.h"

#define SUFFIX ".pftrace"
#define PARTIAL ".partial"

enum {
	NUMBER_DIGITS = 10,
	TIME_SIZE = sizeof("20260101T000000Z") - 1,
	STAT_BLOCK_BYTES = 512,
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

// The owner of a folder can take, replace and, through its group, read what is written there. Root
// may grant that, but in a place such as /tmp any user can make the folder first. So this walks up
// to the root, and fails on an untrusted user's folder within one that all can write to.
static int check_not_planted(int folder_fd, const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
	struct stat inner, outer;
	while (fstat(fd, &inner) == 0 && fstatat(fd, "..", &outer, 0) == 0) {
		bool is_root = inner.st_ino == outer.st_ino && inner.st_dev == outer.st_dev;
		if (is_root)
			break;
		if ((outer.st_mode & S_IWOTH) && !safe_path_trusts(inner.st_uid)) {
			AUTO_FREE char *user = user_describe(inner.st_uid);
			failure_set(err, 0,
				    "%s is in the hands of user %s, who could have made it in a "
				    "folder that all can write; name another directory",
				    path, user);
			return -EACCES;
		}
		AUTO_CLOSE int child_fd = fd;
		fd = openat(child_fd, "..", O_PATH | O_CLOEXEC);
	}
	return 0;
}

static int open_and_check(const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = safe_path_open_folder(path, 0750, err);
	if (fd < 0)
		return fd;
	if (check_not_planted(fd, path, err) < 0)
		return -EACCES;
	if (faccessat(fd, ".", W_OK, 0) < 0)
		return fail(err, errno, "cannot write in %s", path);
	return take_fd(&fd);
}

int trace_folder_open(const char *path, struct failure *err)
{
	return WAIT_FOR(open_and_check(path, err));
}

// The directory is opened for each use, since users may move it away. A failure need not be
// checked, as the *at calls fail on a negative descriptor.
static int open_folder(const struct trace_folder *folder)
{
	struct failure ignored;
	return WAIT_FOR(safe_path_open_folder(folder->path, 0, &ignored));
}

// The NUMBER of a file name that is SESSION-NUMBER-TIME and the suffix. 0 for any other name.
static uint64_t number_of(const struct trace_folder *folder, const char *name, const char *suffix)
{
	const char *rest = text_after(name, folder->session);
	if (!rest || *rest != '-')
		return 0;
	const char *number = rest + 1;
	if (strspn(number, TEXT_DIGITS) != NUMBER_DIGITS || number[NUMBER_DIGITS] != '-')
		return 0;
	const char *time = number + NUMBER_DIGITS + 1;
	if (strspn(time, TEXT_DIGITS "TZ") != TIME_SIZE || !text_equal(time + TIME_SIZE, suffix))
		return 0;
	return text_leading_u64(number);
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
	folder->next = *folder->all;
	*folder->all = folder;
}

void trace_folder_recover(struct trace_folder *folder)
{
	worker_begin_wait();
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, folder->path, &names);
	FOR_EACH(name, names.items, names.count)
		if (number_of(folder, *name, SUFFIX PARTIAL))
			recover_file(folder, *name);
	worker_end_wait();
	trace_folder_rescan(folder);
}

static void forget_stored(struct trace_folder *folder)
{
	FOR_EACH(file, folder->stored, folder->stored_count)
		free(file->name);
	free(TAKE_PTR(folder->stored));
	folder->stored_count = 0;
	folder->stored_bytes = 0;
	folder->padding_bytes = 0;
}

void trace_folder_deinit(struct trace_folder *folder)
{
	UNLINK(*folder->all, folder);
	forget_stored(folder);
	FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
		disk_reserve_deinit(reserve);
}

static enum file_class class_of(int folder_fd, const char *name)
{
	uint8_t start[sizeof(untrusted_mark)];
	AUTO_CLOSE int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bool is_marked = fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
			 memcmp(start, untrusted_mark, sizeof(start)) == 0;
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
	FOR_EACH_LINKED(other, *folder->all) {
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

// Adds the directory's entry to the stored files, if it is a finished file of this session.
static void scan_entry(struct trace_folder *folder, int folder_fd, const char *name)
{
	uint64_t number = number_of(folder, name, SUFFIX);
	if (!number)
		return;
	struct stat status;
	if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
		return;

	struct stored_file file = {
		.name = xstrdup(name),
		.size = (uint64_t)status.st_size,
		.class = FILE_TRUSTED,
	};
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

void trace_folder_rescan(struct trace_folder *folder)
{
	// The loop may look at the folder meanwhile, so the scan fills a copy.
	struct trace_folder found = { .session = folder->session,
				      .last_number = folder->last_number };
	found.snapshot_bytes[FILE_UNTRUSTED] = folder->snapshot_bytes[FILE_UNTRUSTED];
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO_CLOSE int folder_fd = open_folder(folder);
	worker_begin_wait();
	file_list(folder_fd, ".", &names); // sorted by name, and so by number
	FOR_EACH(name, names.items, names.count)
		scan_entry(&found, folder_fd, *name);
	worker_end_wait();

	forget_stored(folder);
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

void trace_folder_delete(struct trace_folder *folder, size_t index, const char *reason)
{
	struct stored_file *file = &folder->stored[index];
	AUTO_CLOSE int folder_fd = open_folder(folder);
	if (folder_fd >= 0 && WAIT_FOR(unlinkat(folder_fd, file->name, 0)) == 0) {
		log_info("deleted %s/%s: %s", folder->path, file->name, reason);
		folder->deleted_count++;
	} else if (folder_fd >= 0 && errno != ENOENT) {
		log_warning("cannot delete %s/%s, so the quota is exceeded: %s", folder->path,
			    file->name, strerror(errno));
	}
	folder->stored_bytes -= file->size;
	free(file->name);
	folder->stored_count--;
	memmove(file, file + 1, (folder->stored_count - index) * sizeof(*file));
}

// Uses up a number. The caller frees the result.
static char *next_file_name(struct trace_folder *folder)
{
	char time_text[TIME_SIZE + 1] = "19700101T000000Z";
	time_t now = time(NULL);
	struct tm utc;
	if (gmtime_r(&now, &utc))
		strftime(time_text, sizeof(time_text), "%Y%m%dT%H%M%SZ", &utc);
	folder->last_number++;
	return xasprintf("%s-%0*" PRIu64 "-%s" SUFFIX, folder->session, NUMBER_DIGITS,
			 folder->last_number, time_text);
}

int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      struct failure *err)
{
	AUTO_CLOSE int folder_fd = trace_folder_open(folder->path, err);
	if (folder_fd < 0)
		return folder_fd;
	trace_folder_rescan(folder);
	AUTO_FREE char *name = next_file_name(folder);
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

	struct trace_file *file = xmalloc(sizeof(*file));
	*file = (struct trace_file){
		.folder = folder,
		.name = TAKE_PTR(name),
		.fd = fd,
		.folder_fd = take_fd(&folder_fd),
		.reserved_bytes = reserved_bytes,
		.class = class,
	};
	output_chain_init(&file->chain, fd, false);
	if (class == FILE_UNTRUSTED)
		output_chain_write(&file->chain,
				   (struct span){ untrusted_mark, sizeof(untrusted_mark) });
	file->chain.compress = folder->compress;

	struct trace_file **end = &folder->open_files;
	while (*end)
		end = &(*end)->next;
	*end = file;
	*out = file;
	return 0;
}

static enum file_place find_place(const struct trace_file *file)
{
	AUTO_FREE char *path = xasprintf("%s/%s" PARTIAL, file->folder->path, file->name);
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
	UNLINK(folder->open_files, file);
	output_chain_deinit(&file->chain);
	WAIT_FOR(close(file->fd));
	close_fd(&file->folder_fd);
	free(file->name);
	free(file);
	trace_folder_rescan(folder);
}

int trace_file_finish(struct trace_file *file, char **path, struct failure *err)
{
	struct trace_folder *folder = file->folder;
	int result = output_chain_flush(&file->chain);
	uint64_t size = file->chain.size;
	// Truncating frees the blocks of the reserve that the file did not need.
	if (file->reserved_bytes && WAIT_FOR(ftruncate(file->fd, (off_t)size)) < 0 && result == 0)
		result = -errno;
	int published = publish(file->folder_fd, file->name, file->fd, size);
	// A file that a user has moved away is complete all the same, under the name that it has.
	if (result == 0 && (published != -ENOENT || path))
		result = published;
	if (result < 0)
		failure_set(err, -result, "cannot write all of %s/%s", folder->path, file->name);
	if (path) {
		bool is_kept = size > 0 && published == 0;
		*path = is_kept ? xasprintf("%s/%s", folder->path, file->name) : NULL;
	}
	close_file(file, size);
	return result;
}

void trace_file_discard(struct trace_file *file)
{
	publish(file->folder_fd, file->name, file->fd, 0);
	close_file(file, 0);
}
