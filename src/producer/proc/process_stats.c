#include "producer/proc/process_stats.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/procfs.h"
#include "producer/proc/process_counters.h"
#include "producer/proc/process_tree.h"
#include "wire/writer.h"

enum {
	MIN_POLL_MS = 100
};

struct process_stats {
	const Pb__ProcessStatsConfig *config;
	struct process_tree tree;
	struct process_counters counters;
	bool on_demand; // threads are described when events mention them
	bool cleared;	// the incremental state was cleared, and no packet has said so yet
	struct timer *timer;
	uint32_t poll_ms;
	uint32_t polls_since_repeat; // since all counters were last written, changed or not
};

// Has every process and counter written again, the next time that it turns up.
static void forget_written(struct source *source)
{
	struct process_stats *stats = source->state;
	source->knows_all_tasks = false;
	map_clear(&stats->tree.known);
	map_clear(&stats->counters.written);
}

// Sends `entries` as the packet's field `number`, and empties that buffer.
static void send_entries(struct source *source, uint32_t number, struct buffer *entries,
			 uint32_t end_time_number, uint64_t start_time)
{
	struct process_stats *stats = source->state;
	if (!entries->size)
		return;
	if (stats->cleared)
		wire_uint(&source->packet, TRACE_PACKET_INCREMENTAL_STATE_CLEARED, true);
	stats->cleared = false;
	wire_uint(entries, end_time_number, clock_boot_ns());
	wire_bytes(&source->packet, number, entries->data, entries->size);
	entries->size = 0;
	if (!source_send(source, start_time))
		forget_written(source); // the packet was lost
}

static void send_all(struct source *source, uint64_t start_time)
{
	struct process_stats *stats = source->state;
	send_entries(source, TRACE_PACKET_PROCESS_TREE, &stats->tree.entries,
		     PROCESS_TREE_COLLECTION_END_TIMESTAMP, start_time);
	send_entries(source, TRACE_PACKET_PROCESS_STATS, &stats->counters.entries,
		     PROCESS_STATS_COLLECTION_END_TIMESTAMP, start_time);
}

static void scan_all(struct source *source)
{
	struct process_stats *stats = source->state;
	uint64_t start_time = clock_boot_ns();
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(pid, pids.items, pids.count) {
		process_tree_add_whole(&stats->tree, *pid);
		process_counters_add_descriptors(&stats->counters, *pid);
	}
	send_all(source, start_time);
}

static void poll_all(void *context)
{
	struct source *source = context;
	struct process_stats *stats = source->state;
	uint64_t start_time = clock_boot_ns();
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(pid, pids.items, pids.count)
		if (process_counters_poll(&stats->counters, *pid))
			process_tree_add(&stats->tree, *pid);
	send_all(source, start_time);

	// Unchanged counters are repeated once in every proc_stats_cache_ttl_ms.
	uint32_t polls_per_repeat = stats->config->proc_stats_cache_ttl_ms / stats->poll_ms;
	if (++stats->polls_since_repeat >= polls_per_repeat) {
		stats->polls_since_repeat = 0;
		map_clear(&stats->counters.written);
	}
	timer_start_aligned(stats->timer, stats->poll_ms);
}

static void setup(struct source *source)
{
	const Pb__ProcessStatsConfig *config = source->config->process_stats_config;
	if (config && config->proc_stats_poll_ms && config->proc_stats_poll_ms < MIN_POLL_MS)
		outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED,
			     "proc_stats_poll_ms", "it is raised to its minimum, %d", MIN_POLL_MS);
}

static void start(struct source *source)
{
	static const Pb__ProcessStatsConfig empty_config = PB__PROCESS_STATS_CONFIG__INIT;
	struct process_stats *stats = source->state;
	const Pb__ProcessStatsConfig *config = source->config->process_stats_config;
	if (!config)
		config = &empty_config;
	stats->config = config;
	stats->tree.config = config;
	stats->counters.config = config;
	// Our /proc would name the wrong processes. The ftrace source reports that in the trace.
	if (source_session_has_foreign_pids(source))
		return;
	stats->on_demand = true;
	FOR_EACH(quirk, config->quirks, config->n_quirks)
		if (*quirk == PB__PROCESS_STATS_CONFIG__QUIRKS__DISABLE_ON_DEMAND)
			stats->on_demand = false;

	source->knows_all_tasks =
		config->scan_all_processes_on_start && !config->resolve_process_fds;
	source->observes_descriptors = config->resolve_process_fds;
	if (config->scan_all_processes_on_start)
		scan_all(source);
	if (!config->proc_stats_poll_ms)
		return;
	stats->poll_ms = MAX(config->proc_stats_poll_ms, MIN_POLL_MS);
	stats->timer = loop_timer_create(source->host->loop, poll_all, source);
	timer_start(stats->timer, 0);
}

// Perfetto's importer prefers a name in a process tree to one in an event, so a thread that a tree
// has named needs another entry for a new name.
static void write_thread(struct source *source, const struct task_update *update, uint32_t pid,
			 bool has_name, const bool *is_32_bit)
{
	struct buffer *out = &source->packet;
	size_t tree = wire_begin(out, TRACE_PACKET_PROCESS_TREE);
	size_t thread = wire_begin(out, PROCESS_TREE_THREADS);
	wire_uint(out, PROCESS_TREE_THREAD_TID, update->tid);
	wire_uint(out, PROCESS_TREE_THREAD_TGID, pid);
	if (has_name)
		wire_string(out, PROCESS_TREE_THREAD_NAME, update->name);
	if (is_32_bit)
		wire_uint(out, PROCESS_TREE_THREAD_IS_32_BIT, *is_32_bit);
	wire_end(out, thread);
	wire_end(out, tree);
	source_send(source, update->time + 1); // after the event that makes the thread
}

static void write_rename(struct source *source, const struct task_update *update)
{
	struct buffer *out = &source->packet;
	size_t event = wire_begin(out, TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT);
	wire_uint(out, GENERIC_KERNEL_TASK_RENAME_EVENT_TID, update->tid);
	wire_string(out, GENERIC_KERNEL_TASK_RENAME_EVENT_COMM, update->name);
	wire_end(out, event);
	source_send(source, update->time + 1);
}

// This makes Perfetto start a new thread at the next event with that id.
static void write_end(struct source *source, const struct task_update *update)
{
	struct buffer *out = &source->packet;
	size_t event = wire_begin(out, TRACE_PACKET_GENERIC_KERNEL_TASK_STATE_EVENT);
	wire_uint(out, GENERIC_KERNEL_TASK_STATE_EVENT_TID, update->tid);
	wire_uint(out, GENERIC_KERNEL_TASK_STATE_EVENT_STATE,
		  GENERIC_KERNEL_TASK_STATE_EVENT_TASK_STATE_DESTROYED);
	wire_end(out, event);
	source_send(source, update->time);
}

// 0 if it is not known.
static uint32_t process_of(const struct process_stats *stats, uint32_t tid)
{
	uint32_t pid = process_tree_process_of(&stats->tree, tid);
	return pid || !stats->on_demand ? pid : procfs_process_of(tid);
}

// Writes what the trace's own events do not say about a task's creation, name or end.
static void apply_update(struct source *source, const struct task_update *update)
{
	struct process_stats *stats = source->state;
	if (update->kind == TASK_MAKES_CALLS) {
		bool is_32_bit;
		uint32_t pid = stats->on_demand ? procfs_process_of(update->tid) : 0;
		if (pid && procfs_is_32_bit(update->tid, &is_32_bit))
			write_thread(source, update, pid, false, &is_32_bit);
		return;
	}
	// A new name usually means a new program, with a new command line.
	process_tree_mark_stale(&stats->tree, update->tid);
	if (update->kind == TASK_HAS_ENDED)
		write_end(source, update);
	if (update->kind == TASK_HAS_ENDED || (update->kind == TASK_IS_NEW && update->is_in_trace))
		map_remove(&stats->tree.known, update->tid);
	if (update->kind == TASK_IS_STALE || update->kind == TASK_HAS_ENDED)
		return;

	uint32_t pid = process_tree_process_of(&stats->tree, update->tid);
	bool was_named = pid;
	if (update->kind == TASK_IS_NEW && !update->is_in_trace) {
		pid = update->sibling == update->tid ? update->tid
						     : process_of(stats, update->sibling);
		if (!pid) // the sibling has gone, and was most likely the main thread
			pid = update->sibling;
		if (was_named)
			map_set(&stats->tree.known, update->tid, pid);
		process_tree_mark_stale(&stats->tree, update->tid);
	}
	if (was_named || (pid && stats->on_demand))
		write_thread(source, update, pid, was_named && update->name[0], NULL);
	if (!update->is_in_trace && update->name[0])
		write_rename(source, update);
}

static void observe(struct source *source, const struct ftrace_metadata *metadata)
{
	struct process_stats *stats = source->state;
	FOR_EACH(update, metadata->updates, metadata->update_count)
		apply_update(source, update);
	uint64_t start_time = clock_boot_ns();
	FOR_EACH(item, metadata->items, metadata->count) {
		if (item->id > INT32_MAX)
			continue;
		uint32_t id = (uint32_t)item->id;
		if (item->kind == METADATA_DESCRIPTOR) {
			uint32_t pid = process_tree_process_of(&stats->tree, (uint32_t)item->owner);
			if (pid)
				process_counters_add_new_descriptor(&stats->counters, pid, id);
		} else if (item->kind == METADATA_TASK && stats->on_demand) {
			process_tree_add(&stats->tree, id);
		}
	}
	send_all(source, start_time);
}

static void clear(struct source *source)
{
	struct process_stats *stats = source->state;
	forget_written(source);
	stats->polls_since_repeat = 0;
	stats->cleared = true;
}

static void stop(struct source *source)
{
	struct process_stats *stats = source->state;
	loop_timer_destroy(stats->timer);
	process_tree_deinit(&stats->tree);
	process_counters_deinit(&stats->counters);
}

const struct source_type process_stats_source = {
	.name = "linux.process_stats",
	.state_size = sizeof(struct process_stats),
	.setup = setup,
	.start = start,
	.clear = clear,
	.observe = observe,
	.stop = stop,
};
