#include "producer/proc/process_counters.h"

#include <inttypes.h>
#include <limits.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "producer/proc/procfs.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define FIELD(name) PROCESS_STATS_PROCESS_##name

// In a key of `written`, this tells a descriptor from a counter's field number.
#define DESCRIPTOR_BIT (UINT32_C(1) << 31)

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

// One process's entry while it is being written.
struct entry {
	struct process_counters *counters;
	uint32_t pid;
	size_t before, begun, empty; // sizes of the buffer
};

void process_counters_deinit(struct process_counters *counters)
{
	map_deinit(&counters->written);
	buffer_deinit(&counters->entries);
}

static struct entry entry_begin(struct process_counters *counters, uint32_t pid)
{
	struct entry entry = { .counters = counters, .pid = pid, .before = counters->entries.size };
	entry.begun = wire_begin(&counters->entries, PROCESS_STATS_PROCESSES);
	wire_uint(&counters->entries, FIELD(PID), pid);
	entry.empty = counters->entries.size;
	return entry;
}

static void entry_end(const struct entry *entry)
{
	struct buffer *out = &entry->counters->entries;
	if (out->size == entry->empty)
		out->size = entry->before;
	else
		wire_end(out, entry->begun);
}

// Remembers the value, and tells whether it is new.
static bool has_changed(const struct entry *entry, uint32_t what, int64_t value)
{
	uint64_t key = (uint64_t)entry->pid << 32 | what;
	uint64_t never_zero = (uint64_t)value ^ UINT64_C(1) << 63;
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
		const char *value = text ? text_value_of(text, counter->key) : NULL;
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

static bool write_memory(const struct entry *entry)
{
	const Pb__ProcessStatsConfig *config = entry->counters->config;
	AUTO_FREE char *status = procfs_text(entry->pid, "status");
	if (!status || !text_value_of(status, "VmSize"))
		return false;
	write_counters(entry, status, status_counters, ARRAY_SIZE(status_counters));
	AUTO_FREE char *rollup =
		config->scan_smaps_rollup ? procfs_text(entry->pid, "smaps_rollup") : NULL;
	write_counters(entry, rollup, rollup_counters, ARRAY_SIZE(rollup_counters));
	AUTO_FREE char *dmabuf =
		config->record_process_dmabuf_rss ? procfs_text(entry->pid, "dmabuf_rss") : NULL;
	if (dmabuf)
		write_counter(entry, FIELD(DMABUF_RSS_KB),
			      (int64_t)(text_leading_u64(dmabuf) / 1024));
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
