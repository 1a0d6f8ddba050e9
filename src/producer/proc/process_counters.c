#include "producer/proc/process_counters.h"

#include <inttypes.h>
#include <limits.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/procfs.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define FIELD(name) PROCESS_STATS_PROCESS_##name

// A key of `written` is laid out like this:
//
//    63            32   31   30                                   0
//   +----------------+-----+---------------------------------------+
//   |      pid       |  0  | field number of a counter             |
//   |      pid       |  1  | number of a descriptor                |
//   +----------------+-----+---------------------------------------+
#define DESCRIPTOR_BIT (UINT32_C(1) << 31)

// A line "KEY: VALUE" of a file in /proc/PID, and the field that takes its value.
struct counter {
	char key[11];
	uint8_t number;
};

static const struct counter status_counters[] = {
	{ "VmSize", FIELD(VM_SIZE_KB) },     { "VmLck", FIELD(VM_LOCKED_KB) },
	{ "VmHWM", FIELD(VM_HWM_KB) },	     { "VmRSS", FIELD(VM_RSS_KB) },
	{ "RssAnon", FIELD(RSS_ANON_KB) },   { "RssFile", FIELD(RSS_FILE_KB) },
	{ "RssShmem", FIELD(RSS_SHMEM_KB) }, { "VmSwap", FIELD(VM_SWAP_KB) },
};

static const struct counter rollup_counters[] = {
	{ "Rss", FIELD(SMR_RSS_KB) },
	{ "Pss", FIELD(SMR_PSS_KB) },
	{ "Pss_Anon", FIELD(SMR_PSS_ANON_KB) },
	{ "Pss_File", FIELD(SMR_PSS_FILE_KB) },
	{ "Pss_Shmem", FIELD(SMR_PSS_SHMEM_KB) },
	{ "SwapPss", FIELD(SMR_SWAP_PSS_KB) },
};

// One process's entry while it is being written. If nothing follows the pid, entry_end removes it.
struct entry {
	struct process_counters *counters;
	uint32_t pid;
	size_t size_before, size_when_empty; // of counters->entries
	size_t message;			     // from wire_begin
};

void process_counters_deinit(struct process_counters *counters)
{
	map_deinit(&counters->written);
	buffer_deinit(&counters->entries);
}

static struct entry entry_begin(struct process_counters *counters, uint32_t pid)
{
	struct entry entry = { .counters = counters,
			       .pid = pid,
			       .size_before = counters->entries.size };
	entry.message = wire_begin(&counters->entries, PROCESS_STATS_PROCESSES);
	wire_uint(&counters->entries, FIELD(PID), pid);
	entry.size_when_empty = counters->entries.size;
	return entry;
}

static void entry_end(const struct entry *entry)
{
	struct buffer *out = &entry->counters->entries;
	if (out->size == entry->size_when_empty)
		out->size = entry->size_before;
	else
		wire_end(out, entry->message);
}

// Remembers the value, and tells whether it differs from the last one.
static bool has_changed(const struct entry *entry, uint32_t what, int64_t value)
{
	uint64_t key = (uint64_t)entry->pid << 32 | what;
	// A map cannot hold 0. With the top bit flipped, only INT64_MIN becomes 0, and no counter
	// has that value.
	uint64_t never_zero = (uint64_t)value ^ (UINT64_C(1) << 63);
	if (map_get(&entry->counters->written, key) == never_zero)
		return false;
	map_set(&entry->counters->written, key, never_zero);
	return true;
}

static void write_counter(const struct entry *entry, uint32_t number, int64_t value)
{
	if (has_changed(entry, number, value))
		wire_int(&entry->counters->entries, number, value);
}

static void write_counters(const struct entry *entry, const char *text, const struct counter *table,
			   size_t count)
{
	FOR_EACH(counter, table, count) {
		const char *value = text_value_of(text, counter->key);
		if (value)
			write_counter(entry, counter->number, (int64_t)text_leading_u64(value));
	}
}

static void write_descriptor(const struct entry *entry, uint32_t fd)
{
	AUTO_FREE char *link = xasprintf("/proc/%" PRIu32 "/fd/%" PRIu32, entry->pid, fd);
	AUTO_FREE char *path = xmalloc(PATH_MAX);
	ssize_t size = readlink(link, path, PATH_MAX);
	if (size < 0)
		return;
	struct buffer *out = &entry->counters->entries;
	size_t info = wire_begin(out, FIELD(FDS));
	wire_uint(out, PROCESS_STATS_FDINFO_FD, fd);
	wire_bytes(out, PROCESS_STATS_FDINFO_PATH, path, (size_t)size);
	wire_end(out, info);
}

static void write_descriptors(const struct entry *entry)
{
	if (!entry->counters->config->resolve_process_fds)
		return;
	AUTO_FREE char *folder = xasprintf("/proc/%" PRIu32 "/fd", entry->pid);
	AUTO(numbers_deinit) struct numbers fds = file_list_numbered(AT_FDCWD, folder, "");
	FOR_EACH(fd, fds.items, fds.count)
		if (has_changed(entry, *fd | DESCRIPTOR_BIT, 0))
			write_descriptor(entry, *fd);
}

// False if the process has gone, or has no memory of its own, like a kernel thread.
static bool write_memory(const struct entry *entry)
{
	const Pb__ProcessStatsConfig *config = entry->counters->config;
	AUTO_FREE char *status = procfs_text(entry->pid, "status");
	if (!status || !text_value_of(status, "VmSize"))
		return false;
	write_counters(entry, status, status_counters, ARRAY_SIZE(status_counters));
	if (config->scan_smaps_rollup) {
		AUTO_FREE char *rollup = procfs_text(entry->pid, "smaps_rollup");
		if (rollup)
			write_counters(entry, rollup, rollup_counters, ARRAY_SIZE(rollup_counters));
	}
	if (config->record_process_dmabuf_rss) {
		AUTO_FREE char *bytes = procfs_text(entry->pid, "dmabuf_rss");
		if (bytes)
			write_counter(entry, FIELD(DMABUF_RSS_KB),
				      (int64_t)(text_leading_u64(bytes) / 1024));
	}
	AUTO_FREE char *score = procfs_text(entry->pid, "oom_score_adj");
	if (score)
		write_counter(entry, FIELD(OOM_SCORE_ADJ), strtol(score, NULL, 10));
	return true;
}

bool process_counters_poll(struct process_counters *counters, uint32_t pid)
{
	struct entry entry = entry_begin(counters, pid);
	struct process_times times;
	bool has_times = counters->config->record_process_runtime && procfs_times(pid, &times);
	if (has_times) {
		write_counter(&entry, FIELD(RUNTIME_USER_MODE), (int64_t)times.user_ns);
		write_counter(&entry, FIELD(RUNTIME_KERNEL_MODE), (int64_t)times.system_ns);
	}
	bool has_memory = write_memory(&entry);
	if (has_memory)
		write_descriptors(&entry);
	entry_end(&entry);
	return has_times || has_memory;
}

void process_counters_add_descriptors(struct process_counters *counters, uint32_t pid)
{
	struct entry entry = entry_begin(counters, pid);
	write_descriptors(&entry);
	entry_end(&entry);
}

void process_counters_add_new_descriptor(struct process_counters *counters, uint32_t pid,
					 uint32_t fd)
{
	if (!counters->config->resolve_process_fds)
		return;
	struct entry entry = entry_begin(counters, pid);
	write_descriptor(&entry, fd);
	entry_end(&entry);
}
