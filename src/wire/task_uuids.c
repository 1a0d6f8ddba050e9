#include "wire/task_uuids.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/procfs.h"
#include "base/text.h"

enum {
	MAX_THREADS = 1 << 17 // that are remembered
};

void task_uuids_deinit(struct task_uuids *tasks)
{
	map_deinit(&tasks->processes);
	map_deinit(&tasks->starts);
	map_deinit(&tasks->thread_uuids);
	map_deinit(&tasks->process_uuids);
}

static void remember(struct map *map, uint32_t id, uint64_t value)
{
	if (map->count == MAX_THREADS)
		map_clear(map);
	map_set(map, id, value);
}

void task_uuids_set_process(struct task_uuids *tasks, uint32_t tid, uint32_t pid)
{
	if (pid)
		remember(&tasks->processes, tid, pid);
	map_remove(&tasks->thread_uuids, tid);
}

// In clock ticks, plus 1. 0 if the process has gone.
static uint64_t read_start(struct task_uuids *tasks, uint32_t pid)
{
	struct process_times times;
	if (tasks->has_foreign_pids || !procfs_times(pid, &times))
		return 0;
	return times.start_ns / procfs_tick_ns() + 1;
}

void task_uuids_learn_starts(struct task_uuids *tasks)
{
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(pid, pids.items, pids.count) {
		uint64_t start = read_start(tasks, *pid);
		if (start)
			remember(&tasks->starts, *pid, start);
	}
}

void task_uuids_forget(struct task_uuids *tasks)
{
	map_clear(&tasks->processes);
	map_clear(&tasks->starts);
	map_clear(&tasks->thread_uuids);
	map_clear(&tasks->process_uuids);
}

void task_uuids_set_start(struct task_uuids *tasks, uint32_t pid, uint64_t time)
{
	map_remove(&tasks->process_uuids, pid);
	remember(&tasks->starts, pid,
		 (time + clock_namespace_offset(CLOCK_BOOTTIME)) / procfs_tick_ns() + 1);
}

// An id as the thread itself sees it: the last of the line "KEY:\tOUTER\tINNER" in its status.
static uint32_t inner_id(const char *status, const char *key, uint32_t id)
{
	const char *line = status ? text_value_of(status, key) : NULL;
	const char *tab = line ? memrchr(line, '\t', strcspn(line, "\n")) : NULL;
	return tab ? (uint32_t)text_leading_u64(tab) : id;
}

static uint64_t add_fnv1a(uint64_t hash, const void *bytes, size_t size)
{
	FOR_EACH(byte, (const uint8_t *)bytes, size)
		hash = (hash ^ *byte) * UINT64_C(0x100000001b3);
	return hash;
}

// Perfetto's importer takes a second uuid for a thread to mean that its id was reused. The thread
// may also write its own events through Perfetto's SDK, so this is the uuid that the SDK gives it:
// the FNV-1a hash of its process's start and id, with its own id mixed in. With a tid of 0, it is
// the process's uuid.
static uint64_t make_uuid(struct task_uuids *tasks, uint32_t pid, uint32_t tid)
{
	// The event that tells of a start comes just after it, and so may fall in the next tick.
	uint64_t start = map_get(&tasks->starts, pid), now = read_start(tasks, pid);
	if (!start || now + 1 == start)
		start = now;
	if (start)
		remember(&tasks->starts, pid, start--);
	AUTO_FREE char *status = now == start + 1 ? procfs_text(tid ? tid : pid, "status") : NULL;
	uint32_t inner_pid = inner_id(status, "NStgid", pid);
	uint64_t hash = add_fnv1a(UINT64_C(0xcbf29ce484222325), &start, sizeof(start));
	return add_fnv1a(hash, &inner_pid, sizeof(inner_pid)) ^
	       (tid ? inner_id(status, "NSpid", tid) : 0);
}

uint32_t task_uuids_process_of(struct task_uuids *tasks, uint32_t tid)
{
	uint32_t pid = (uint32_t)map_get(&tasks->processes, tid);
	if (pid || !tid)
		return pid;
	if (!tasks->has_foreign_pids)
		pid = procfs_process_of(tid);
	// If /proc cannot tell, as when the thread has gone, guess: most threads lead their
	// process.
	if (!pid)
		pid = tid;
	task_uuids_set_process(tasks, tid, pid);
	return pid;
}

uint64_t task_uuids_of(struct task_uuids *tasks, uint32_t pid, uint32_t tid)
{
	struct map *known = tid ? &tasks->thread_uuids : &tasks->process_uuids;
	uint32_t id = tid ? tid : pid;
	uint64_t uuid = map_get(known, id);
	if (!uuid) {
		uuid = make_uuid(tasks, pid, tid);
		remember(known, id, uuid);
	}
	return uuid;
}
