#include "output/trace_folder.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/worker.h"
#include "output/file_name.h"

enum {
	STAT_BLOCK_BYTES = 512
};

// What a scan of the directory finds. The scan is a wait, so it must not fill the folder itself.
struct scan {
	const char *session;
	bool wants_classes, wants_others;
	struct stored_files own;    // the session's finished files
	struct stored_files others; // all other traces
	uint64_t padding_bytes, last_number;
};

void trace_folder_init(struct trace_folder *folder)
{
	folder->share.budget = &folder->set->budget;
	folder->next = folder->set->folders;
	folder->set->folders = folder;
}

static void free_list(struct stored_files *list)
{
	FOR_EACH(file, list->items, list->count)
		free(file->name);
	free(list->items);
}

static void remove_from_list(struct stored_files *list, struct stored_file *file)
{
	list->bytes -= file->size;
	free(file->name);
	list->count--;
	memmove(file, file + 1, (size_t)(list->items + list->count - file) * sizeof(*file));
}

void trace_folder_deinit(struct trace_folder *folder)
{
	UNLINK(folder->set->folders, folder);
	free_list(&folder->stored);
	free_list(&folder->orphans);
	free(folder->last_finished);
	trace_folder_release_reserves(folder);
}

int trace_folder_open(const struct trace_folder *folder)
{
	struct failure ignored;
	return WAIT_FOR(safe_path_open_folder(folder->path, 0, &ignored));
}

uint64_t trace_folder_bytes(const struct trace_folder *folder)
{
	uint64_t bytes = folder->stored.bytes;
	FOR_EACH_LINKED(file, folder->open_files)
		bytes += output_chain_max_size(&file->chain);
	return bytes;
}

uint64_t trace_folder_reserved_bytes(const struct trace_folder *folder)
{
	return folder->reserves[FILE_TRUSTED].size + folder->reserves[FILE_UNTRUSTED].size;
}

void trace_folder_release_reserves(struct trace_folder *folder)
{
	FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
		disk_reserve_deinit(reserve);
}

// Updates peak_room_bytes. The room is what all sessions' files on the disk take, and what is free.
static void update_peak_room(struct trace_folder *folder)
{
	uint64_t unused = folder->free_bytes, used = 0;
	FOR_EACH_LINKED(other, folder->set->folders) {
		if (other->device != folder->device)
			continue;
		unused += trace_folder_reserved_bytes(other);
		used += other->stored.bytes + other->padding_bytes;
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
		trace_folder_release_reserves(folder);
	}
	if (!disk.f_blocks) // the file system does not tell its size
		return;
	// Root may also use the blocks that the file system keeps back.
	uint64_t free_blocks = geteuid() == 0 ? disk.f_bfree : disk.f_bavail;
	folder->free_bytes = free_blocks * disk.f_frsize;
	update_peak_room(folder);
}

static void scan_entry(struct scan *scan, int folder_fd, const char *name)
{
	struct file_name parts;
	if (!file_name_parse(name, &parts))
		return;
	bool is_own = !parts.is_partial && file_name_is_of(name, &parts, scan->session);
	struct stat status;
	if ((!is_own && !scan->wants_others) ||
	    fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
		return;

	uint64_t size = (uint64_t)status.st_size;
	struct stored_files *list = is_own ? &scan->own : &scan->others;
	struct stored_file *file = APPEND(list->items, list->count);
	*file = (struct stored_file){ xstrdup(name), size, status.st_mtime, FILE_TRUSTED, false };
	list->bytes += size;
	if (!is_own)
		return;
	if (scan->wants_classes)
		file->class = file_class_read(folder_fd, name);
	uint64_t allocated = (uint64_t)status.st_blocks * STAT_BLOCK_BYTES;
	if (allocated > size)
		scan->padding_bytes += allocated - size;
	// Counting on from a stray file's number could outgrow the digits of a name, and the quota
	// would not see such files.
	if (parts.number <= UINT32_MAX)
		scan->last_number = MAX(scan->last_number, parts.number);
}

// True if the trace belongs to a session that is in the config, or is still finishing its files.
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

void trace_folder_rescan(struct trace_folder *folder)
{
	struct scan scan = { .session = folder->session,
			     .wants_classes = folder->snapshot_bytes[FILE_UNTRUSTED],
			     .wants_others = folder->set->quota_bytes,
			     .last_number = folder->last_number };
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO_CLOSE int folder_fd = trace_folder_open(folder);
	worker_begin_wait();
	file_list(folder_fd, ".", &names);
	FOR_EACH(name, names.items, names.count)
		scan_entry(&scan, folder_fd, *name);
	worker_end_wait();

	for (size_t i = scan.others.count; i--;)
		if (has_owner(folder, scan.others.items[i].name))
			remove_from_list(&scan.others, &scan.others.items[i]);
	free_list(&folder->stored);
	free_list(&folder->orphans);
	folder->stored = scan.own;
	folder->orphans = scan.others;
	folder->padding_bytes = scan.padding_bytes;
	folder->last_number = scan.last_number;
	measure_disk(folder, folder_fd);
}

void trace_folder_delete(struct trace_folder *folder, struct stored_files *list,
			 struct stored_file *file, const char *reason)
{
	AUTO_CLOSE int folder_fd = trace_folder_open(folder);
	if (folder_fd >= 0 && WAIT_FOR(unlinkat(folder_fd, file->name, 0)) == 0) {
		log_info("deleted %s/%s: %s", folder->path, file->name, reason);
		folder->deleted_count++;
	} else if (folder_fd >= 0 && errno != ENOENT) {
		log_warning("cannot delete %s/%s, so the quota is exceeded: %s", folder->path,
			    file->name, strerror(errno));
	}
	remove_from_list(list, file);
}
