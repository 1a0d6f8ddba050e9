#include "output/trace_file.h"

#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/worker.h"
#include "output/crash_repair.h"
#include "output/file_name.h"
#include "output/folder_state.h"
#include "output/sync_rename.h"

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
static void recover_file(const struct trace_folder *folder, int folder_fd, const char *partial_name)
{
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

void trace_files_recover(struct trace_folder *folder)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO_CLOSE int folder_fd = trace_folder_open(folder);
	WAIT_FOR(file_list_all(folder_fd, ".", &names));
	FOR_EACH(name, names.items, names.count) {
		if (**name == '.' && text_ends_with(*name, FOLDER_STATE_SUFFIX))
			folder_state_restore(folder, folder_fd, *name);
		struct file_name parts;
		if (!file_name_parse(*name, &parts) || !parts.is_partial ||
		    !file_name_is_of(*name, &parts, folder->session))
			continue;
		worker_begin_wait();
		recover_file(folder, folder_fd, *name);
		worker_end_wait();
	}
	trace_folder_rescan(folder);
}

void trace_files_prepay(struct trace_folder *folder, uint64_t bytes)
{
	folder->prepaid_bytes += bytes;
	folder_state_charge(folder, (int64_t)bytes);
}

void trace_files_settle(struct trace_folder *folder)
{
	uint64_t written = 0;
	FOR_EACH_LINKED(file, folder->open_files) {
		written += file->chain.size - file->settled_bytes;
		file->settled_bytes = file->chain.size;
	}
	if (written)
		folder->last_write_ns = clock_boot_ns();
	int64_t correction = (int64_t)(written - folder->prepaid_bytes);
	folder->prepaid_bytes = folder->promised_bytes = 0;
	folder_state_charge(folder, correction);
}

void trace_file_write_header(const struct trace_folder *folder, enum file_class class,
			     const char *trigger, struct buffer *trace)
{
	if (class == FILE_UNTRUSTED) {
		struct span mark = file_class_untrusted_mark(false);
		buffer_append(trace, mark.data, mark.size);
	}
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
	folder_access_share(folder_fd, group); // the directory may be a new one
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
	AUTO(buffer_deinit) struct buffer header = { 0 };
	trace_file_write_header(folder, class, trigger, &header);
	folder->last_number++;
	folder_state_save(folder, false);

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
	// The empty mark comes before the filter is set, and the header before the compression is.
	if (folder->encoding.filter && class == FILE_UNTRUSTED)
		output_chain_write(&file->chain, file_class_untrusted_mark(true));
	output_chain_use_filter(&file->chain, folder->encoding.filter);
	output_chain_write(&file->chain, span_of(&header));
	file->header_bytes = file->chain.size;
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

// Frees the struct. `kept_bytes` is the size with which the file stays on the disk.
static void close_file(struct trace_file *file, uint64_t kept_bytes)
{
	struct trace_folder *folder = file->folder;
	folder->spare_bytes[file->class] =
		file->reserved_bytes - MIN(file->reserved_bytes, kept_bytes);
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
	trace_files_settle(folder);
	uint64_t size = file->chain.size > file->header_bytes ? file->chain.size : 0;
	// Truncating frees the blocks of the reserve that the file did not need.
	if (file->reserved_bytes && WAIT_FOR(ftruncate(file->fd, (off_t)size)) < 0 && result == 0)
		result = -errno;
	int published = publish(file->folder_fd, file->name, file->fd, size);
	// A file that a user has moved away is complete all the same, under the name that it has.
	// That is a failure only for a caller who wants its path.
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
	trace_files_settle(file->folder);
	publish(file->folder_fd, file->name, file->fd, 0);
	close_file(file, 0);
}
