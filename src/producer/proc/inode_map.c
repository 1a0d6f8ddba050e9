#include "producer/proc/inode_map.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/map.h"
#include "base/text.h"
#include "producer/proc/file_walk.h"
#include "wire/writer.h"

enum {
	DEFAULT_DELAY_MS = 10000,
	DEFAULT_INTERVAL_MS = 10000,
	DEFAULT_BATCH_SIZE = 15000,
	LONGEST_BATCH_MS = 100, // short, because ftrace's buffers are not read during a batch
	LAST_SEARCH_MS = 1000,	// for the search when the session stops
	MAX_INODES = 1 << 18,	// for each device
};

// A search is one walk of one device.
//
//   an event           the device's next            the walk finds the inode,
//   mentions it        search begins                or ends without it
//   ---------> WAITING ----------------> SEARCHING ------------------------> DONE
//                 |                                                            ^
//                 +------------------------------------------------------------+
//                          a walk that is under way happens to find it
enum inode_state {
	WAITING = 1, // a map cannot hold 0
	SEARCHING,
	DONE
};

struct device {
	uint64_t id;
	struct map inodes; // from an inode's number to its inode_state
	size_t waiting_count, searching_count;
};

struct inode_map {
	const Pb__InodeFileConfig *config;
	struct timer *timer;
	bool timer_running;
	bool overflowed; // an inode was ignored because of MAX_INODES
	struct device *devices;
	size_t device_count;

	// The current search.
	bool searching;
	size_t device_index;
	struct strings mount_points;
	struct file_walk walk;
	struct buffer entries; // fields of an InodeFileMap that has not been sent yet
};

static uint32_t or_default(uint32_t value, uint32_t fallback)
{
	return value ? value : fallback;
}

static void change_states(struct device *device, enum inode_state from, enum inode_state to)
{
	FOR_EACH(slot, device->inodes.slots, device->inodes.capacity)
		if (slot->value == from)
			slot->value = to;
}

// Adds the folders to search for a mount point. The config can exclude the mount point, or name
// other folders in its place.
static void add_roots(const Pb__InodeFileConfig *config, const char *mount_point,
		      struct strings *roots)
{
	struct strings allowed = { config->scan_mount_points, config->n_scan_mount_points };
	if (allowed.count && !strings_contain(&allowed, mount_point))
		return;
	FOR_EACH(mapping, config->mount_point_mapping, config->n_mount_point_mapping) {
		if (!(*mapping)->mountpoint || !text_equal((*mapping)->mountpoint, mount_point))
			continue;
		FOR_EACH(root, (*mapping)->scan_roots, (*mapping)->n_scan_roots)
			strings_add(roots, *root);
		return;
	}
	strings_add(roots, mount_point);
}

// Begins a search of the next device, in rotation, that has inodes waiting. False if none has.
static bool begin_search(struct inode_map *map)
{
	for (size_t i = 0; i < map->device_count; i++) {
		map->device_index = (map->device_index + 1) % map->device_count;
		struct device *device = &map->devices[map->device_index];
		if (!device->waiting_count)
			continue;
		change_states(device, WAITING, SEARCHING);
		device->searching_count = device->waiting_count;
		device->waiting_count = 0;
		map->walk = (struct file_walk){ .device = device->id };
		file_walk_find_mounts(device->id, &map->mount_points);
		FOR_EACH(mount_point, map->mount_points.items, map->mount_points.count)
			add_roots(map->config, *mount_point, &map->walk.pending);
		map->searching = true;
		return true;
	}
	return false;
}

static void send_entries(struct source *source)
{
	struct inode_map *map = source->state;
	if (!map->entries.size)
		return;
	wire_uint(&map->entries, INODE_FILE_MAP_BLOCK_DEVICE_ID, map->walk.device);
	FOR_EACH(mount_point, map->mount_points.items, map->mount_points.count)
		wire_string(&map->entries, INODE_FILE_MAP_MOUNT_POINTS, *mount_point);
	wire_bytes(&source->packet, TRACE_PACKET_INODE_FILE_MAP, map->entries.data,
		   map->entries.size);
	map->entries.size = 0;
	source_send(source, clock_boot_ns());
}

// The inodes that the walk has not found are given up: they were deleted, or lie outside the roots.
static void end_search(struct source *source)
{
	struct inode_map *map = source->state;
	struct device *device = &map->devices[map->device_index];
	send_entries(source);
	change_states(device, SEARCHING, DONE);
	device->searching_count = 0;
	// Forgetting the finished inodes makes room, at the cost of searching again for any that
	// recur.
	if (!device->waiting_count && device->inodes.count > MAX_INODES / 2)
		map_clear(&device->inodes);
	file_walk_deinit(&map->walk);
	strings_deinit(&map->mount_points);
	map->searching = false;
}

static void visit(struct inode_map *map, const struct walk_entry *file)
{
	struct device *device = &map->devices[map->device_index];
	uint64_t state = map_get(&device->inodes, file->inode);
	if (state != WAITING && state != SEARCHING)
		return;
	map_set(&device->inodes, file->inode, DONE);
	if (state == WAITING)
		device->waiting_count--;
	else
		device->searching_count--;

	AUTO_FREE char *path =
		xasprintf("%s%s%s", file->folder, *file->name ? "/" : "", file->name);
	size_t entry = wire_begin(&map->entries, INODE_FILE_MAP_ENTRIES);
	wire_uint(&map->entries, INODE_FILE_MAP_ENTRY_INODE_NUMBER, file->inode);
	wire_string(&map->entries, INODE_FILE_MAP_ENTRY_PATHS, path);
	wire_uint(&map->entries, INODE_FILE_MAP_ENTRY_TYPE,
		  file->is_folder ? INODE_FILE_MAP_ENTRY_DIRECTORY : INODE_FILE_MAP_ENTRY_FILE);
	wire_end(&map->entries, entry);
}

// Looks at up to `count` files, for at most `longest_ms`. True if there may be more to do.
static bool search(struct source *source, uint64_t count, uint64_t longest_ms)
{
	struct inode_map *map = source->state;
	uint64_t deadline = clock_boot_ns() + longest_ms * NS_PER_MS;
	for (; count && clock_boot_ns() < deadline; count--) {
		if (!map->searching && !begin_search(map))
			return false;
		struct walk_entry file;
		if (map->devices[map->device_index].searching_count &&
		    file_walk_next(&map->walk, &file))
			visit(map, &file);
		else
			end_search(source);
	}
	send_entries(source);
	return true;
}

static void on_timer(void *context)
{
	struct source *source = context;
	struct inode_map *map = source->state;
	map->timer_running =
		search(source, or_default(map->config->scan_batch_size, DEFAULT_BATCH_SIZE),
		       LONGEST_BATCH_MS);
	if (map->timer_running)
		timer_start(map->timer,
			    or_default(map->config->scan_interval_ms, DEFAULT_INTERVAL_MS));
}

static struct device *find_or_add_device(struct inode_map *map, uint64_t id)
{
	FOR_EACH(device, map->devices, map->device_count)
		if (device->id == id)
			return device;
	struct device *device = APPEND(map->devices, map->device_count);
	device->id = id;
	return device;
}

static void observe(struct source *source, const struct ftrace_metadata *metadata)
{
	struct inode_map *map = source->state;
	if (map->config->do_not_scan)
		return;
	FOR_EACH(item, metadata->items, metadata->count) {
		if (item->kind != METADATA_INODE)
			continue;
		struct device *device = find_or_add_device(map, item->owner);
		if (map_get(&device->inodes, item->id))
			continue;
		if (device->inodes.count == MAX_INODES) {
			map->overflowed = true;
			continue;
		}
		map_set(&device->inodes, item->id, WAITING);
		device->waiting_count++;
		if (!map->timer_running)
			timer_start(map->timer,
				    or_default(map->config->scan_delay_ms, DEFAULT_DELAY_MS));
		map->timer_running = true;
	}
}

static void start(struct source *source)
{
	static const Pb__InodeFileConfig empty_config = PB__INODE_FILE_CONFIG__INIT;
	struct inode_map *map = source->state;
	map->config = source->config->inode_file_config ? source->config->inode_file_config
							: &empty_config;
	map->timer = loop_timer_create(source->host->loop, on_timer, source);
}

static void stop(struct source *source)
{
	struct inode_map *map = source->state;
	// Without this last search, a trace that is shorter than the delay would get no paths at
	// all.
	if (search(source, UINT64_MAX, LAST_SEARCH_MS) || map->overflowed)
		log_warning("linux.inode_file_map: some inodes were not looked up in time; "
			    "narrow scan_mount_points or lower scan_interval_ms");
	if (map->searching)
		end_search(source);
	FOR_EACH(device, map->devices, map->device_count)
		map_deinit(&device->inodes);
	free(map->devices);
	buffer_deinit(&map->entries);
	loop_timer_destroy(map->timer);
}

const struct source_type inode_map_source = {
	.name = "linux.inode_file_map",
	.state_size = sizeof(struct inode_map),
	.start = start,
	.observe = observe,
	.stop = stop,
};
