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
#include "output/sync_rename.h"
#include "trace_numbers.h"

#define SUFFIX ".pftrace"
#define PARTIAL ".partial"

enum {
	NUMBER_DIGITS = 10,
	TIME_SIZE = sizeof("20260101T000000Z") - 1,
};

// The packet that opens an untrusted file: sequence 1, and untrusted_snapshot. It is never
// compressed, so a scan of the folder has only these bytes to read.
static const uint8_t untrusted_mark[] = { 0x0a, 6, 0x50, 1, 0xe0, 0xb2, 0x04, 1 };
_Static_assert(WIRE_TAG(TRACE_PACKET_UNTRUSTED_SNAPSHOT, WIRE_VARINT) ==
		       (0x60 | 0x32 << 7 | 4 << 14),
	       "the mark's tag");

// The owner of a folder can take, replace and, through its group, read what is written there. That
// is root's to grant, but in a place such as /tmp any user can make the folder first.
static int check_not_planted(int folder_fd, const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
	struct stat inner, outer;
	while (fstat(fd, &inner) == 0 && fstatat(fd, "..", &outer, 0) == 0 &&
	       (inner.st_ino != outer.st_ino || inner.st_dev != outer.st_dev)) {
		if ((outer.st_mode & S_IWOTH) && !safe_path_trusts(inner.st_uid)) {
			AUTO_FREE char *user = user_describe(inner.st_uid);
			failure_set(err, 0,
				    "%s is in the hands of user %s, who could have made it in a "
				    "folder that all can write; name another directory",
				    path, user);
			return -EACCES;
		}
		AUTO_CLOSE int left = fd;
		fd = openat(left, "..", O_PATH | O_CLOEXEC);
	}
	return 0;
}

int trace_folder_open(const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = safe_path_open_folder(path, 0750, err);
	if (fd >= 0 && check_not_planted(fd, path, err) < 0)
		return -EACCES;
	if (fd >= 0 && faccessat(fd, ".", W_OK, 0) < 0)
		return fail(err, errno, "cannot write in %s", path);
	return take_fd(&fd);
}

// Anew for each use, since users move it away. After a failure, the calls that take it fail too.
static int open_folder(const struct trace_folder *folder)
{
	return safe_path_open_folder(folder->path, 0, &(struct failure){ 0 });
}

// The number in the name of one of this session's files, or 0 for any other.
static uint64_t number_of(const struct trace_folder *folder, const char *name, const char *suffix)
{
	const char *rest = text_after(name, folder->session);
	if (!rest || *rest++ != '-' || strspn(rest, TEXT_DIGITS) != NUMBER_DIGITS)
		return 0;
	const char *time = text_after(rest + NUMBER_DIGITS, "-");
	return time && strspn(time, TEXT_DIGITS "TZ") == TIME_SIZE &&
			       text_equal(time + TIME_SIZE, suffix)
		       ? text_leading_u64(rest)
		       : 0;
}

// Gives a complete file its name, in a way that survives a power cut. Removes an empty one.
static int publish(const struct trace_folder *folder, const char *name, int fd, uint64_t size)
{
	AUTO_CLOSE int at = open_folder(folder);
	AUTO_FREE char *partial = xasprintf("%s" PARTIAL, name);
	if (at < 0)
		return at;
	if (!size)
		return unlinkat(at, partial, 0) < 0 ? -errno : 0;
	return sync_and_rename(fd, at, partial, name, SYNC_FAILURE_STILL_RENAMES);
}

static void recover_file(const struct trace_folder *folder, const char *partial_name)
{
	AUTO_CLOSE int at = open_folder(folder);
	AUTO_FREE char *name = xstrndup(partial_name, strlen(partial_name) - strlen(PARTIAL));
	AUTO_CLOSE int fd = openat(at, partial_name, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	uint64_t size;
	// A second link would be someone else's file, and a lock means that it is still being
	// written.
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
	    flock(fd, LOCK_EX | LOCK_NB) < 0)
		return;
	int result = trace_file_trim(fd, &size);
	if (result < 0 || (result = publish(folder, name, fd, size)) < 0)
		log_warning("cannot recover %s/%s: %s", folder->path, partial_name,
			    strerror(-result));
	else if (size)
		log_info("recovered %s/%s, which was left unfinished", folder->path, name);
}

void trace_folder_init(struct trace_folder *folder)
{
	folder->next = *folder->all;
	*folder->all = folder;
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, folder->path, &names);
	FOR_EACH(name, names.items, names.count)
		if (number_of(folder, *name, SUFFIX PARTIAL))
			recover_file(folder, *name);
	trace_folder_rescan(folder);
}

static void forget_stored(struct trace_folder *folder)
{
	FOR_EACH(file, folder->stored, folder->stored_count)
		free(file->name);
	free(TAKE_PTR(folder->stored));
	folder->stored_bytes = folder->padding_bytes = folder->stored_count = 0;
}

void trace_folder_deinit(struct trace_folder *folder)
{
	forget_stored(folder);
	FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
		disk_reserve_deinit(reserve);
	UNLINK(*folder->all, folder);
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

static void measure_room(struct trace_folder *folder)
{
	uint64_t unused = folder->free_bytes, used = 0;
	FOR_EACH_LINKED(other, *folder->all) {
		if (other->device != folder->device)
			continue;
		unused += trace_folder_reserved_bytes(other);
		used += other->stored_bytes + other->padding_bytes;
		FOR_EACH_LINKED(file, other->open_files)
			used += file->chain.file.size - file->chain.file.pending.size;
	}
	// We leave an eighth free. If most of that is gone, another program has filled the disk,
	// and the figure says nothing about our room.
	if (unused >= (used + unused) / 16)
		folder->peak_room_bytes = MAX(folder->peak_room_bytes, used + unused);
}

static void look_at_disk(struct trace_folder *folder, int folder_fd)
{
	struct stat status;
	struct statvfs disk;
	folder->free_bytes = UINT64_MAX;
	if (fstat(folder_fd, &status) < 0 || statvfs(folder->path, &disk) < 0)
		return;
	if (status.st_dev != folder->device) { // another disk has been mounted there
		folder->device = status.st_dev;
		folder->peak_room_bytes = 0;
		FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
			disk_reserve_deinit(reserve);
	}
	if (!disk.f_blocks)
		return;
	folder->free_bytes = (uint64_t)(geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize;
	measure_room(folder);
}

void trace_folder_rescan(struct trace_folder *folder)
{
	forget_stored(folder);
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO_CLOSE int at = open_folder(folder);
	file_list(at, ".", &names);
	FOR_EACH(name, names.items, names.count) {
		uint64_t number = number_of(folder, *name, SUFFIX);
		struct stat status;
		if (!number || fstatat(at, *name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !S_ISREG(status.st_mode))
			continue;
		uint64_t size = (uint64_t)status.st_size;
		*APPEND(folder->stored, folder->stored_count) = (struct stored_file){
			.name = xstrdup(*name),
			.size = size,
			.class = folder->snapshot_bytes[FILE_UNTRUSTED] ? class_of(at, *name)
									: FILE_TRUSTED,
		};
		folder->stored_bytes += size;
		folder->padding_bytes += MAX((uint64_t)status.st_blocks * 512, size) - size;
		folder->last_number = MAX(folder->last_number, number);
	}
	look_at_disk(folder, at);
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
	AUTO_CLOSE int at = open_folder(folder);
	if (at >= 0 && unlinkat(at, file->name, 0) == 0) {
		log_info("deleted %s/%s: %s", folder->path, file->name, reason);
		folder->deleted_count++;
	} else if (at >= 0 && errno != ENOENT) {
		log_warning("cannot delete %s/%s, so the quota is exceeded: %s", folder->path,
			    file->name, strerror(errno));
	}
	folder->stored_bytes -= file->size;
	free(file->name);
	memmove(file, file + 1, (--folder->stored_count - index) * sizeof(*file));
}

int trace_file_create(struct trace_file **out, struct trace_folder *folder, enum file_class class,
		      struct failure *err)
{
	AUTO_CLOSE int at = trace_folder_open(folder->path, err);
	if (at < 0)
		return at;
	trace_folder_rescan(folder);
	char now[TIME_SIZE + 1] = "19700101T000000Z";
	struct tm utc;
	if (gmtime_r(&(time_t){ time(NULL) }, &utc))
		strftime(now, sizeof(now), "%Y%m%dT%H%M%SZ", &utc);
	AUTO_FREE char *name = xasprintf("%s-%0*" PRIu64 "-%s" SUFFIX, folder->session,
					 NUMBER_DIGITS, ++folder->last_number, now);
	AUTO_FREE char *partial = xasprintf("%s" PARTIAL, name);
	uint64_t reserved_bytes = folder->reserves[class].size;
	int fd = disk_reserve_use(&folder->reserves[class], at, partial);
	if (fd < 0) {
		reserved_bytes = 0;
		fd = openat(at, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, TRACE_FILE_MODE);
	}
	if (fd < 0)
		return fail(err, errno, "cannot create %s/%s", folder->path, partial);
	flock(fd, LOCK_EX | LOCK_NB);

	struct trace_file **end = &folder->open_files;
	while (*end)
		end = &(*end)->next;
	struct trace_file *file = *out = *end = xmalloc(sizeof(*file));
	*file = (struct trace_file){ .folder = folder,
				     .name = TAKE_PTR(name),
				     .fd = fd,
				     .reserved_bytes = reserved_bytes,
				     .class = class };
	output_chain_init(&file->chain, fd, folder->compress);
	if (class == FILE_UNTRUSTED)
		sink_write(&file->chain.file.sink,
			   (struct span){ untrusted_mark + 2, sizeof(untrusted_mark) - 2 });
	return 0;
}

static void close_file(struct trace_file *file, uint64_t kept_bytes)
{
	struct trace_folder *folder = file->folder;
	folder->spare_bytes[file->class] =
		file->reserved_bytes - MIN(file->reserved_bytes, kept_bytes);
	UNLINK(folder->open_files, file);
	output_chain_deinit(&file->chain);
	close_fd(&file->fd);
	free(file->name);
	free(file);
	trace_folder_rescan(folder);
}

int trace_file_finish(struct trace_file *file, char **path, struct failure *err)
{
	struct trace_folder *folder = file->folder;
	int result = output_chain_flush(&file->chain);
	uint64_t size = file->chain.file.size;
	// That gives back what the reserve had to spare.
	if (file->reserved_bytes && ftruncate(file->fd, (off_t)size) < 0 && result == 0)
		result = -errno;
	int published = publish(folder, file->name, file->fd, size);
	if (result == 0)
		result = published;
	if (result < 0)
		failure_set(err, -result, "cannot write all of %s/%s", folder->path, file->name);
	if (path)
		*path = size && published == 0 ? xasprintf("%s/%s", folder->path, file->name)
					       : NULL;
	close_file(file, size);
	return result;
}

void trace_file_discard(struct trace_file *file)
{
	publish(file->folder, file->name, file->fd, 0);
	close_file(file, 0);
}
