#include "output/quota.h"

#include "base/cleanup.h"

enum {
	PACKET_OVERHEAD = 128,
	BLOCK_BYTES = 4096,
};

static bool is_flight_recorder(const struct trace_folder *folder)
{
	return folder->snapshot_bytes[FILE_TRUSTED];
}

uint64_t quota_disk_limit(const struct trace_folder *folder)
{
	if (!folder->peak_room_bytes)
		return UINT64_MAX;
	uint64_t limit = folder->peak_room_bytes - folder->peak_room_bytes / 8,
		 taken = folder->padding_bytes;
	// On a disk that sessions share, continuous ones give way to flight recorders.
	FOR_EACH_LINKED(other, *folder->all)
		if (other != folder && other->device == folder->device &&
		    (is_flight_recorder(other) || !is_flight_recorder(folder)))
			taken += trace_folder_bytes(other) + other->padding_bytes +
				 trace_folder_reserved_bytes(other);
	// What the others take must not keep a flight recorder from using its own reserve.
	return MAX(limit - MIN(limit, taken), 2 * trace_folder_reserved_bytes(folder));
}

static uint64_t stored_bytes(const struct trace_folder *folder, enum file_class class)
{
	uint64_t bytes = 0;
	FOR_EACH(file, folder->stored, folder->stored_count)
		bytes += file->class == class ? file->size : 0;
	return bytes;
}

// Marks the oldest files of the class, until `total` less their sizes is within the limit. The
// newest file of all goes only if the total is still over `hard_limit`. Returns the bytes marked.
static uint64_t mark_oldest(struct trace_folder *folder, enum file_class class, uint64_t total,
			    uint64_t limit, uint64_t hard_limit)
{
	uint64_t freed = 0;
	for (size_t i = 0; i < folder->stored_count; i++) {
		struct stored_file *file = &folder->stored[i];
		bool is_newest = i + 1 == folder->stored_count;
		if (file->class == class && total - freed > (is_newest ? hard_limit : limit)) {
			file->is_marked = true;
			freed += file->size;
		}
	}
	return freed;
}

// Marks what has to go for all files to be within the limit, once `size` is added. False if that is
// not enough.
static bool mark_for_limit(struct trace_folder *folder, uint64_t size, enum file_class class,
			   uint64_t limit, uint64_t *freed)
{
	FOR_EACH(file, folder->stored, folder->stored_count)
		file->is_marked = false;
	uint64_t total = trace_folder_bytes(folder) + size;
	*freed = 0;
	if (class == FILE_TRUSTED) {
		uint64_t left_free = MIN(folder->snapshot_bytes[FILE_UNTRUSTED], limit / 4);
		*freed = mark_oldest(folder, FILE_TRUSTED,
				     total - stored_bytes(folder, FILE_UNTRUSTED),
				     limit - left_free, folder->quota_bytes);
	}
	*freed += mark_oldest(folder, FILE_UNTRUSTED, total - *freed, limit, limit);
	return total - *freed <= limit;
}

static bool mark(struct trace_folder *folder, uint64_t size, enum file_class class, uint64_t *freed)
{
	uint64_t limit = MIN(folder->quota_bytes, quota_disk_limit(folder));
	if (mark_for_limit(folder, size, class, limit, freed))
		return true;
	// Deleting for the disk's sake would not help, but the eighth that we leave free may.
	return class == FILE_TRUSTED &&
	       mark_for_limit(folder, size, class, folder->quota_bytes, freed);
}

static void delete_marked(struct trace_folder *folder)
{
	const char *reason = quota_disk_limit(folder) < folder->quota_bytes
				     ? "the disk is too small for quota_kb"
				     : "quota_kb is reached";
	for (size_t i = 0; i < folder->stored_count;) {
		if (folder->stored[i].is_marked)
			trace_folder_delete(folder, i, reason);
		else
			i++;
	}
}

bool quota_make_room_for_packet(struct trace_folder *folder, size_t packet_size)
{
	uint64_t size = packet_size + packet_size / 256 + PACKET_OVERHEAD, freed;
	if (trace_folder_bytes(folder) + size <= MIN(folder->quota_bytes, quota_disk_limit(folder)))
		return true;
	if (!mark(folder, size, FILE_TRUSTED, &freed))
		return false;
	delete_marked(folder);
	return true;
}

bool quota_has_room(struct trace_folder *folder, uint64_t size, enum file_class class)
{
	// The newest file is spared, so one that took a whole disk would be the last ever.
	uint64_t freed;
	if (size > quota_disk_limit(folder) / 4 * 3 || !mark(folder, size, class, &freed))
		return false;
	return folder->free_bytes == UINT64_MAX ||
	       size + BLOCK_BYTES <= folder->free_bytes + folder->reserves[class].size + freed;
}

void quota_make_room(struct trace_folder *folder, uint64_t size, enum file_class class)
{
	if (quota_has_room(folder, size, class))
		delete_marked(folder);
}

bool quota_reserve(struct trace_folder *folder)
{
	bool is_done = true;
	AUTO_CLOSE int folder_fd = trace_folder_open(folder->path, &(struct failure){ 0 });
	for (enum file_class class = 0; class < FILE_CLASSES; class ++) {
		struct disk_reserve *reserve = &folder->reserves[class];
		uint64_t wanted = MIN(folder->snapshot_bytes[class], folder->quota_bytes);
		if (reserve->size >= wanted)
			continue;
		trace_folder_rescan(folder);
		if (folder->free_bytes == UINT64_MAX)
			continue;
		uint64_t at_hand = folder->free_bytes + reserve->size;
		uint64_t size = MAX(at_hand / 4, MIN(folder->spare_bytes[class], at_hand)) /
				BLOCK_BYTES * BLOCK_BYTES;
		int result =
			disk_reserve_grow(reserve, folder_fd, TRACE_FILE_MODE, MIN(size, wanted));
		is_done &= reserve->size >= wanted || (result < 0 && result != -ENOSPC);
	}
	return is_done;
}
