// Deleting has two steps, so that nothing is deleted in vain. The files that would have to go are
// marked first, and are deleted only if that makes enough room.
#include "output/quota.h"

#include "base/cleanup.h"
#include "base/text.h"

enum {
	PACKET_OVERHEAD = 128, // for a packet's tag and length, and the compressor's header
	BLOCK_BYTES = 4096,
};

// On a disk that sessions share, a flight recorder need not leave room for a continuous session.
static bool leaves_room_for(const struct trace_folder *folder, const struct trace_folder *other)
{
	if (other == folder || other->device != folder->device)
		return false;
	return other->share.is_flight_recorder || !folder->share.is_flight_recorder;
}

uint64_t quota_disk_limit(const struct trace_folder *folder)
{
	if (!folder->peak_room_bytes)
		return UINT64_MAX;
	// An eighth of the room is left free.
	uint64_t room = folder->peak_room_bytes - folder->peak_room_bytes / 8;
	uint64_t taken = folder->padding_bytes;
	FOR_EACH_LINKED(other, folder->set->folders)
		if (leaves_room_for(folder, other))
			taken += trace_folder_bytes(other) + other->padding_bytes +
				 trace_folder_reserved_bytes(other);
	uint64_t left = room > taken ? room - taken : 0;
	// What the others take must not keep a flight recorder from using its own reserve.
	return MAX(left, 2 * trace_folder_reserved_bytes(folder));
}

// The lower of the quota and the disk's limit.
static uint64_t effective_limit(const struct trace_folder *folder)
{
	uint64_t disk_limit = quota_disk_limit(folder);
	return MIN(folder->quota_bytes, disk_limit);
}

static uint64_t stored_bytes(const struct trace_folder *folder, enum file_class class)
{
	uint64_t bytes = 0;
	FOR_EACH(file, folder->stored.items, folder->stored.count)
		if (file->class == class)
			bytes += file->size;
	return bytes;
}

// Marks the oldest files of the class, until `total` less their sizes is within `limit`. The newest
// file of all is marked only if the rest is over `hard_limit`. Returns the bytes marked.
static uint64_t mark_oldest(struct trace_folder *folder, enum file_class class, uint64_t total,
			    uint64_t limit, uint64_t hard_limit)
{
	uint64_t freed = 0;
	for (size_t i = 0; i < folder->stored.count; i++) {
		struct stored_file *file = &folder->stored.items[i];
		if (file->class != class)
			continue;
		bool is_newest = i + 1 == folder->stored.count;
		uint64_t allowed = is_newest ? hard_limit : limit;
		if (total - freed > allowed) {
			file->is_marked = true;
			freed += file->size;
		}
	}
	return freed;
}

// Marks the files that have to go for `size` more bytes of the class to fit within `limit`, and
// sets *freed to their size. False if even that is not enough.
static bool mark_for_limit(struct trace_folder *folder, uint64_t size, enum file_class class,
			   uint64_t limit, uint64_t *freed)
{
	FOR_EACH(file, folder->stored.items, folder->stored.count)
		file->is_marked = false;
	uint64_t total = trace_folder_bytes(folder) + size;
	*freed = 0;
	if (class == FILE_TRUSTED) {
		// The trusted files are weighed alone, so that untrusted ones cannot push them out.
		uint64_t trusted_total = total - stored_bytes(folder, FILE_UNTRUSTED);
		uint64_t untrusted_share = MIN(folder->snapshot_bytes[FILE_UNTRUSTED], limit / 4);
		*freed = mark_oldest(folder, FILE_TRUSTED, trusted_total, limit - untrusted_share,
				     folder->quota_bytes);
	}
	*freed += mark_oldest(folder, FILE_UNTRUSTED, total - *freed, limit, limit);
	return total - *freed <= limit;
}

// Calls mark_for_limit with whichever limit applies.
static bool mark_for_deletion(struct trace_folder *folder, uint64_t size, enum file_class class,
			      uint64_t *freed)
{
	if (mark_for_limit(folder, size, class, effective_limit(folder), freed))
		return true;
	if (class != FILE_TRUSTED)
		return false;
	// No deletion meets the disk's limit. Trusted data may still fit into the eighth of the
	// disk that is left free, so only the quota counts.
	return mark_for_limit(folder, size, class, folder->quota_bytes, freed);
}

static void delete_marked(struct trace_folder *folder)
{
	const char *reason = "quota_kb is reached";
	if (quota_disk_limit(folder) < folder->quota_bytes)
		reason = "the disk is too small for quota_kb";
	for (size_t i = 0; i < folder->stored.count;) {
		struct stored_file *file = &folder->stored.items[i];
		if (file->is_marked)
			trace_folder_delete(folder, &folder->stored, file, reason);
		else
			i++;
	}
}

// Different sessions' numbers cannot be compared, so this goes by the files' times.
static void delete_oldest_orphan(struct trace_folder *folder)
{
	struct stored_file *oldest = folder->orphans.items;
	FOR_EACH(file, folder->orphans.items, folder->orphans.count)
		if (file->modified_s < oldest->modified_s)
			oldest = file;
	trace_folder_delete(folder, &folder->orphans, oldest,
			    "its session is gone, and the folder's quota_kb is reached");
}

// The sessions' own quotas add up to no more than the directory's, so only orphans can be in the
// way.
static void make_room_in_directory(struct trace_folder *folder, uint64_t size)
{
	while (folder->orphans.count && folder->set->quota_bytes) {
		uint64_t total = folder->orphans.bytes + size;
		FOR_EACH_LINKED(other, folder->set->folders)
			if (text_equal(other->path, folder->path))
				total += MAX(trace_folder_bytes(other),
					     other->stored.bytes + other->promised_bytes);
		if (total <= folder->set->quota_bytes)
			return;
		delete_oldest_orphan(folder);
	}
}

void quota_enforce(struct trace_folder *folder)
{
	uint64_t freed;
	if (trace_folder_bytes(folder) > folder->quota_bytes) {
		mark_for_limit(folder, 0, FILE_TRUSTED, folder->quota_bytes, &freed);
		delete_marked(folder);
	}
	make_room_in_directory(folder, 0);
}

bool quota_make_room_for_packet(struct trace_folder *folder, size_t packet_size)
{
	// Compression makes incompressible data slightly larger.
	uint64_t size = packet_size + packet_size / 256 + PACKET_OVERHEAD;
	if (trace_folder_bytes(folder) + size > effective_limit(folder)) {
		uint64_t freed;
		if (!mark_for_deletion(folder, size, FILE_TRUSTED, &freed))
			return false;
		delete_marked(folder);
	}
	make_room_in_directory(folder, size);
	return true;
}

bool quota_has_room(struct trace_folder *folder, uint64_t size, enum file_class class)
{
	// The newest file is not deleted for the disk's sake, so one that took the whole disk would
	// be the last ever.
	if (size > quota_disk_limit(folder) / 4 * 3)
		return false;
	uint64_t freed;
	if (!mark_for_deletion(folder, size, class, &freed))
		return false;
	if (folder->free_bytes == UINT64_MAX)
		return true;
	return size + BLOCK_BYTES <= folder->free_bytes + folder->reserves[class].size + freed;
}

void quota_make_room(struct trace_folder *folder, uint64_t size, enum file_class class)
{
	if (quota_has_room(folder, size, class)) // which marks the files
		delete_marked(folder);
	folder->promised_bytes = size;
	make_room_in_directory(folder, 0);
}

// Grows one class's reserve. False if a later call may get more.
static bool reserve_for_class(struct trace_folder *folder, int folder_fd, enum file_class class)
{
	struct disk_reserve *reserve = &folder->reserves[class];
	uint64_t wanted = MIN(folder->snapshot_bytes[class], folder->quota_bytes);
	if (!wanted) // a reload may have done away with the class
		disk_reserve_deinit(reserve);
	if (reserve->size >= wanted)
		return true;
	trace_folder_rescan(folder);
	if (folder->free_bytes == UINT64_MAX)
		return true;

	uint64_t available = folder->free_bytes + reserve->size;
	uint64_t left_by_last = MIN(folder->spare_bytes[class], available);
	uint64_t allowed = MAX(available / 4, left_by_last) / BLOCK_BYTES * BLOCK_BYTES;
	int result = disk_reserve_grow(reserve, folder_fd, TRACE_FILE_MODE, MIN(allowed, wanted));
	// Any error but a full disk means that there can be no reserve here.
	if (result < 0 && result != -ENOSPC)
		return true;
	return reserve->size >= wanted;
}

bool quota_reserve(struct trace_folder *folder)
{
	struct failure ignored; // growing a reserve then fails too
	AUTO_CLOSE int folder_fd = folder_access_open(folder->path, &ignored);
	bool is_trusted_done = reserve_for_class(folder, folder_fd, FILE_TRUSTED);
	bool is_untrusted_done = reserve_for_class(folder, folder_fd, FILE_UNTRUSTED);
	return is_trusted_done && is_untrusted_done;
}
