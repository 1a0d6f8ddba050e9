#include "producer/proc/sys_readers.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/name_table.h"
#include "base/procfs.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#include "counters.inc"

// The index of a word in a line, and the number of the field that takes the word's value.
struct column {
	uint8_t word, number;
};

enum {
	MAX_WORDS = 24
};

// Older kernels have fewer columns, and the missing ones are left out.
static void write_columns(struct buffer *out, char *const *words, size_t word_count,
			  const struct column *columns, size_t column_count)
{
	FOR_EACH(column, columns, column_count)
		if (column->word < word_count)
			wire_uint(out, column->number, text_leading_u64(words[column->word]));
}

// An empty list asks for everything.
static bool is_listed(int32_t wanted, const int32_t *list, size_t count)
{
	FOR_EACH(item, list, count)
		if (*item == wanted)
			return true;
	return count == 0;
}

// Reads lines of "KEY: VALUE" or "KEY VALUE", and writes each wanted one as the field `number`.
static bool read_keyed(const char *path, const struct name_table *keys, const int32_t *wanted,
		       size_t wanted_count, uint32_t number, struct buffer *out)
{
	_Static_assert(SYS_STATS_MEMINFO_VALUE_KEY == SYS_STATS_VMSTAT_VALUE_KEY &&
			       SYS_STATS_MEMINFO_VALUE_VALUE == SYS_STATS_VMSTAT_VALUE_VALUE,
		       "one writer serves both messages");
	AUTO_FREE char *text = file_text(AT_FDCWD, "%s", path);
	if (!text)
		return false;
	for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
		char *value = line + strcspn(line, ": ");
		if (!*value)
			continue;
		*value++ = '\0';
		int32_t key = name_table_find(keys, line);
		if (key < 0 || !is_listed(key, wanted, wanted_count))
			continue;
		size_t entry = wire_begin(out, number);
		wire_int(out, SYS_STATS_MEMINFO_VALUE_KEY, key);
		wire_uint(out, SYS_STATS_MEMINFO_VALUE_VALUE, text_leading_u64(value));
		wire_end(out, entry);
	}
	return true;
}

bool sys_read_meminfo(const Pb__SysStatsConfig *config, struct buffer *out)
{
	return read_keyed("/proc/meminfo", &meminfo_keys, config->meminfo_counters,
			  config->n_meminfo_counters, SYS_STATS_MEMINFO, out);
}

bool sys_read_vmstat(const Pb__SysStatsConfig *config, struct buffer *out)
{
	return read_keyed("/proc/vmstat", &vmstat_keys, config->vmstat_counters,
			  config->n_vmstat_counters, SYS_STATS_VMSTAT, out);
}

static void write_cpu_times(struct buffer *out, const char *cpu, char *line)
{
	size_t entry = wire_begin(out, SYS_STATS_CPU_STAT);
	wire_uint(out, SYS_STATS_CPU_TIMES_CPU_ID, text_leading_u64(cpu));
	// The fields are numbered in the order of the file's columns.
	for (uint32_t number = SYS_STATS_CPU_TIMES_USER_NS; number <= SYS_STATS_CPU_TIMES_STEAL_NS;
	     number++)
		wire_uint(out, number, text_leading_u64(text_next_word(&line)) * procfs_tick_ns());
	wire_end(out, entry);
}

// The line has a total, and then a count for each interrupt.
static void write_interrupts(struct buffer *out, char *line, uint32_t total_number, uint32_t number,
			     bool with_zeros)
{
	wire_uint(out, total_number, text_leading_u64(text_next_word(&line)));
	const char *word;
	for (uint32_t irq = 0; (word = text_next_word(&line)); irq++) {
		uint64_t count = text_leading_u64(word);
		if (!count && !with_zeros)
			continue;
		size_t entry = wire_begin(out, number);
		wire_uint(out, SYS_STATS_INTERRUPT_COUNT_IRQ, irq);
		wire_uint(out, SYS_STATS_INTERRUPT_COUNT_COUNT, count);
		wire_end(out, entry);
	}
}

#define WANTS(config, what)                                         \
	is_listed(PB__SYS_STATS_CONFIG__STAT_COUNTERS__STAT_##what, \
		  (const int32_t *)(config)->stat_counters, (config)->n_stat_counters)

bool sys_read_stat(const Pb__SysStatsConfig *config, struct buffer *out)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/stat");
	if (!text)
		return false;
	for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
		const char *key = text_next_word(&line);
		if (!key)
			continue;
		const char *cpu = text_after(key, "cpu");
		if (cpu && *cpu && WANTS(config, CPU_TIMES))
			write_cpu_times(out, cpu, line);
		else if (text_equal(key, "intr") && WANTS(config, IRQ_COUNTS))
			write_interrupts(out, line, SYS_STATS_NUM_IRQ_TOTAL, SYS_STATS_NUM_IRQ,
					 false);
		else if (text_equal(key, "softirq") && WANTS(config, SOFTIRQ_COUNTS))
			write_interrupts(out, line, SYS_STATS_NUM_SOFTIRQ_TOTAL,
					 SYS_STATS_NUM_SOFTIRQ, true);
		else if (text_equal(key, "processes") && WANTS(config, FORK_COUNT))
			wire_uint(out, SYS_STATS_NUM_FORKS, text_leading_u64(line));
	}
	return true;
}

// Writes one entry for each line that has at least `min_words`, after `skipped` lines of headings.
static bool read_lines(const char *path, size_t skipped, size_t min_words, uint32_t number,
		       void (*write)(struct buffer *out, char **words, size_t count),
		       struct buffer *out)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "%s", path);
	size_t index = 0;
	if (!text)
		return false;
	for (char *cursor = text, *line; (line = text_next_line(&cursor)); index++) {
		char *words[MAX_WORDS];
		size_t count = text_split(line, words, MAX_WORDS);
		if (index < skipped || count < min_words)
			continue;
		size_t entry = wire_begin(out, number);
		write(out, words, count);
		wire_end(out, entry);
	}
	return true;
}

// A line is "Node 0, zone   Normal   12   7 ...", with the count of free blocks of each order.
static void write_buddy_line(struct buffer *out, char **words, size_t count)
{
	wire_bytes(out, SYS_STATS_BUDDY_INFO_NODE, words[1], strcspn(words[1], ","));
	wire_string(out, SYS_STATS_BUDDY_INFO_ZONE, words[3]);
	for (size_t i = 4; i < count; i++)
		wire_uint(out, SYS_STATS_BUDDY_INFO_ORDER_PAGES, text_leading_u64(words[i]));
}

bool sys_read_buddyinfo(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	return read_lines("/proc/buddyinfo", 0, 4, SYS_STATS_BUDDY_INFO, write_buddy_line, out);
}

static void write_disk_line(struct buffer *out, char **words, size_t count)
{
	static const struct column columns[] = {
		{ 5, SYS_STATS_DISK_STAT_READ_SECTORS },
		{ 6, SYS_STATS_DISK_STAT_READ_TIME_MS },
		{ 9, SYS_STATS_DISK_STAT_WRITE_SECTORS },
		{ 10, SYS_STATS_DISK_STAT_WRITE_TIME_MS },
		{ 16, SYS_STATS_DISK_STAT_DISCARD_SECTORS },
		{ 17, SYS_STATS_DISK_STAT_DISCARD_TIME_MS },
		{ 18, SYS_STATS_DISK_STAT_FLUSH_COUNT },
		{ 19, SYS_STATS_DISK_STAT_FLUSH_TIME_MS },
	};
	wire_string(out, SYS_STATS_DISK_STAT_DEVICE_NAME, words[2]);
	write_columns(out, words, count, columns, ARRAY_SIZE(columns));
}

bool sys_read_diskstats(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	return read_lines("/proc/diskstats", 0, 3, SYS_STATS_DISK_STAT, write_disk_line, out);
}

static void write_slab_line(struct buffer *out, char **words, size_t count)
{
	static const struct column columns[] = {
		{ 5, SYS_STATS_SLAB_INFO_PAGES_PER_SLAB },
		{ 14, SYS_STATS_SLAB_INFO_NUM_SLABS },
	};
	wire_string(out, SYS_STATS_SLAB_INFO_NAME, words[0]);
	write_columns(out, words, count, columns, ARRAY_SIZE(columns));
}

bool sys_read_slabinfo(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	return read_lines("/proc/slabinfo", 2, 1, SYS_STATS_SLAB_INFO, write_slab_line, out);
}

bool sys_read_pressure(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	static const struct {
		char file[8];
		uint8_t some, full;
	} resources[] = {
		{ "cpu", SYS_STATS_PSI_SAMPLE_PSI_RESOURCE_CPU_SOME,
		  SYS_STATS_PSI_SAMPLE_PSI_RESOURCE_CPU_FULL },
		{ "io", SYS_STATS_PSI_SAMPLE_PSI_RESOURCE_IO_SOME,
		  SYS_STATS_PSI_SAMPLE_PSI_RESOURCE_IO_FULL },
		{ "memory", SYS_STATS_PSI_SAMPLE_PSI_RESOURCE_MEMORY_SOME,
		  SYS_STATS_PSI_SAMPLE_PSI_RESOURCE_MEMORY_FULL },
	};
	size_t before = out->size;
	FOR_EACH(resource, resources, ARRAY_SIZE(resources)) {
		AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/pressure/%s", resource->file);
		if (!text)
			continue;
		// The lines are "some ... total=MICROSECONDS" and "full ... total=MICROSECONDS".
		for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
			const char *total_us = strstr(line, "total=");
			if (!total_us)
				continue;
			size_t entry = wire_begin(out, SYS_STATS_PSI);
			wire_uint(out, SYS_STATS_PSI_SAMPLE_RESOURCE,
				  text_after(line, "some") ? resource->some : resource->full);
			wire_uint(out, SYS_STATS_PSI_SAMPLE_TOTAL_NS,
				  1000 * text_leading_u64(text_after(total_us, "total=")));
			wire_end(out, entry);
		}
	}
	return out->size > before;
}
