#include "reader/samples.h"

#include <inttypes.h>
#include <stdarg.h>

#include "base/cleanup.h"
#include "base/name_table.h"
#include "reader/track_events.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/track_writer.h"
#include "wire/writer.h"

#include "counters.inc"

#define GET(message, name) wire_get_uint(message, SYS_STATS_##name)

// The names of a message's counters, by their field numbers.
static const char *const cpu_times[] = {
	[SYS_STATS_CPU_TIMES_USER_NS] = "user_ns",
	[SYS_STATS_CPU_TIMES_USER_NICE_NS] = "nice_ns",
	[SYS_STATS_CPU_TIMES_SYSTEM_MODE_NS] = "system_ns",
	[SYS_STATS_CPU_TIMES_IDLE_NS] = "idle_ns",
	[SYS_STATS_CPU_TIMES_IO_WAIT_NS] = "io_wait_ns",
	[SYS_STATS_CPU_TIMES_IRQ_NS] = "irq_ns",
	[SYS_STATS_CPU_TIMES_SOFTIRQ_NS] = "softirq_ns",
	[SYS_STATS_CPU_TIMES_STEAL_NS] = "steal_ns",
};
static const char *const disk_values[] = {
	[SYS_STATS_DISK_STAT_READ_SECTORS] = "read_sectors",
	[SYS_STATS_DISK_STAT_READ_TIME_MS] = "read_time_ms",
	[SYS_STATS_DISK_STAT_WRITE_SECTORS] = "write_sectors",
	[SYS_STATS_DISK_STAT_WRITE_TIME_MS] = "write_time_ms",
	[SYS_STATS_DISK_STAT_DISCARD_SECTORS] = "discard_sectors",
	[SYS_STATS_DISK_STAT_DISCARD_TIME_MS] = "discard_time_ms",
	[SYS_STATS_DISK_STAT_FLUSH_COUNT] = "flush_count",
	[SYS_STATS_DISK_STAT_FLUSH_TIME_MS] = "flush_time_ms",
};
static const char *const slab_values[] = {
	[SYS_STATS_SLAB_INFO_PAGES_PER_SLAB] = "pages_per_slab",
	[SYS_STATS_SLAB_INFO_NUM_SLABS] = "slabs",
};
static const char *const totals[] = {
	[SYS_STATS_NUM_FORKS] = "forks",
	[SYS_STATS_NUM_IRQ_TOTAL] = "irq.total",
	[SYS_STATS_NUM_SOFTIRQ_TOTAL] = "softirq.total",
};
static const char *const process_values[] = {
	[PROCESS_STATS_PROCESS_VM_SIZE_KB] = "vm_size_kb",
	[PROCESS_STATS_PROCESS_VM_RSS_KB] = "vm_rss_kb",
	[PROCESS_STATS_PROCESS_RSS_ANON_KB] = "rss_anon_kb",
	[PROCESS_STATS_PROCESS_RSS_FILE_KB] = "rss_file_kb",
	[PROCESS_STATS_PROCESS_RSS_SHMEM_KB] = "rss_shmem_kb",
	[PROCESS_STATS_PROCESS_VM_SWAP_KB] = "vm_swap_kb",
	[PROCESS_STATS_PROCESS_VM_LOCKED_KB] = "vm_locked_kb",
	[PROCESS_STATS_PROCESS_VM_HWM_KB] = "vm_hwm_kb",
	[PROCESS_STATS_PROCESS_OOM_SCORE_ADJ] = "oom_score_adj",
	[PROCESS_STATS_PROCESS_SMR_RSS_KB] = "smr_rss_kb",
	[PROCESS_STATS_PROCESS_SMR_PSS_KB] = "smr_pss_kb",
	[PROCESS_STATS_PROCESS_SMR_PSS_ANON_KB] = "smr_pss_anon_kb",
	[PROCESS_STATS_PROCESS_SMR_PSS_FILE_KB] = "smr_pss_file_kb",
	[PROCESS_STATS_PROCESS_SMR_PSS_SHMEM_KB] = "smr_pss_shmem_kb",
	[PROCESS_STATS_PROCESS_SMR_SWAP_PSS_KB] = "smr_swap_pss_kb",
	[PROCESS_STATS_PROCESS_DMABUF_RSS_KB] = "dmabuf_rss_kb",
	[PROCESS_STATS_PROCESS_RUNTIME_USER_MODE] = "user_ns",
	[PROCESS_STATS_PROCESS_RUNTIME_KERNEL_MODE] = "system_ns",
};
// By enum PsiResource.
static const char *const pressures[] = { "unknown", "cpu_some",	   "cpu_full",	 "io_some",
					 "io_full", "memory_some", "memory_full" };

struct sampler {
	struct decoder *decoder;
	struct record record;
	struct buffer name;
};

static void add_number(struct buffer *out, const char *name, uint64_t value)
{
	annotate_number(out, name, DEBUG_ANNOTATION_INT_VALUE, value);
}

static PRINTF_LIKE(3, 4) void add_counter(struct sampler *s, uint64_t value, const char *format,
					  ...)
{
	va_list args;
	va_start(args, format);
	s->name.size = 0;
	buffer_vprintf(&s->name, format, args);
	va_end(args);
	s->decoder->scratch.size = 0;
	add_number(&s->decoder->scratch, "value", value);
	s->record.type = RECORD_POLLED_COUNTER;
	add_named_record(s->decoder, s->record, 0, span_of(&s->name));
}

static void add_each(struct sampler *s, const char *prefix, struct span message,
		     const char *const *names, size_t count)
{
	FOR_EACH_FIELD(field, message)
		if (field->number < count && names[field->number])
			add_counter(s, field->value, "%s%s", prefix, names[field->number]);
}

static void add_keyed(struct sampler *s, const char *file, const struct name_table *keys,
		      struct span entry, const char *unit)
{
	uint64_t key = GET(entry, MEMINFO_VALUE_KEY), value = GET(entry, MEMINFO_VALUE_VALUE);
	FOR_EACH(known, keys->entries, keys->count) {
		if ((uint64_t)known->number == key) {
			add_counter(s, value, "%s.%s%s", file, keys->names + known->name, unit);
			return;
		}
	}
	add_counter(s, value, "%s.%" PRIu64 "%s", file, key, unit);
}

// A text field, cut to a length that suits a part of a counter's name. The caller frees it.
static char *get_name(struct span message, uint32_t number)
{
	struct span text = wire_get_bytes(message, number);
	text.size = MIN(text.size, THREAD_NAME_MAX);
	return span_to_text(text);
}

static void add_free_blocks(struct sampler *s, struct span zone)
{
	AUTO_FREE char *node = get_name(zone, SYS_STATS_BUDDY_INFO_NODE);
	AUTO_FREE char *name = get_name(zone, SYS_STATS_BUDDY_INFO_ZONE);
	unsigned order = 0;
	FOR_EACH_NUMBERED(count, zone, SYS_STATS_BUDDY_INFO_ORDER_PAGES)
		add_counter(s, count->value, "buddyinfo.node%s.%s.order%u", node, name, order++);
}

static void add_idle_times(struct sampler *s, struct span cpu)
{
	uint64_t number = GET(cpu, CPU_IDLE_STATE_CPU_ID);
	FOR_EACH_NUMBERED(entry, cpu, SYS_STATS_CPU_IDLE_STATE_CPUIDLE_STATE_ENTRY) {
		AUTO_FREE char *state =
			get_name(entry->bytes, SYS_STATS_CPU_IDLE_STATE_ENTRY_STATE);
		add_counter(s, GET(entry->bytes, CPU_IDLE_STATE_ENTRY_DURATION_US),
			    "cpu%" PRIu64 ".idle.%s_us", number, state);
	}
}

// In each of these messages, field 1 says what the others are about.
static void add_system_entry(struct sampler *s, uint32_t number, struct span entry)
{
	uint64_t id = wire_get_uint(entry, 1);
	AUTO_FREE char *name = get_name(entry, 1);
	AUTO_FREE char *text = NULL;
	switch (number) {
	case SYS_STATS_MEMINFO:
		add_keyed(s, "meminfo", &meminfo_keys, entry, "_kb");
		break;
	case SYS_STATS_VMSTAT:
		add_keyed(s, "vmstat", &vmstat_keys, entry, "");
		break;
	case SYS_STATS_CPU_STAT:
		text = xasprintf("cpu%" PRIu64 ".", id);
		add_each(s, text, entry, cpu_times, ARRAY_SIZE(cpu_times));
		break;
	case SYS_STATS_NUM_IRQ:
	case SYS_STATS_NUM_SOFTIRQ:
		add_counter(s, GET(entry, INTERRUPT_COUNT_COUNT), "%sirq.%" PRIu64,
			    number == SYS_STATS_NUM_IRQ ? "" : "soft", id);
		break;
	case SYS_STATS_DEVFREQ:
		add_counter(s, GET(entry, DEVFREQ_VALUE_VALUE), "devfreq.%s_hz", name);
		break;
	case SYS_STATS_BUDDY_INFO:
		add_free_blocks(s, entry);
		break;
	case SYS_STATS_DISK_STAT:
		text = xasprintf("disk.%s.", name);
		add_each(s, text, entry, disk_values, ARRAY_SIZE(disk_values));
		break;
	case SYS_STATS_PSI:
		add_counter(s, GET(entry, PSI_SAMPLE_TOTAL_NS), "psi.%s_ns",
			    pressures[id < ARRAY_SIZE(pressures) ? id : 0]);
		break;
	case SYS_STATS_THERMAL_ZONE:
		text = get_name(entry, SYS_STATS_THERMAL_ZONE_TYPE);
		add_counter(s, GET(entry, THERMAL_ZONE_TEMP), "%s.%s_celsius", name, text);
		break;
	case SYS_STATS_CPUIDLE_STATE:
		add_idle_times(s, entry);
		break;
	case SYS_STATS_SLAB_INFO:
		text = xasprintf("slab.%s.", name);
		add_each(s, text, entry, slab_values, ARRAY_SIZE(slab_values));
		break;
	default:
		break;
	}
}

static void add_system(struct sampler *s, struct span stats)
{
	unsigned cpu = 0, gpu = 0;
	add_each(s, "", stats, totals, ARRAY_SIZE(totals));
	FOR_EACH_FIELD(field, stats) {
		if (field->type == WIRE_DELIMITED) {
			add_system_entry(s, field->number, field->bytes);
		} else if (field->number == SYS_STATS_CPUFREQ_KHZ) {
			if (field->value) // 0 holds the place of a CPU whose frequency is unknown
				add_counter(s, field->value, "cpu%u.frequency_khz", cpu);
			cpu++;
		} else if (field->number == SYS_STATS_GPUFREQ_MHZ) {
			add_counter(s, field->value, "gpu%u.frequency_mhz", gpu++);
		}
	}
}

static void add_entry(struct sampler *s, const char *name)
{
	s->record.type = RECORD_POLLED_ENTRY;
	add_named_record(s->decoder, s->record, 0, span_of_text(name));
}

static void add_descriptor(struct sampler *s, struct span file)
{
	struct buffer *out = &s->decoder->scratch;
	out->size = 0;
	add_number(out, "fd", wire_get_uint(file, PROCESS_STATS_FDINFO_FD));
	add_text_argument(out, "path", wire_get_bytes(file, PROCESS_STATS_FDINFO_PATH));
	add_entry(s, "process.fd");
}

static void add_process_values(struct sampler *s, struct span process)
{
	s->record.tid = (uint32_t)wire_get_uint(process, PROCESS_STATS_PROCESS_PID);
	add_each(s, "process.", process, process_values, ARRAY_SIZE(process_values));
	FOR_EACH_NUMBERED(file, process, PROCESS_STATS_PROCESS_FDS)
		if (s->decoder->lists_processes)
			add_descriptor(s, file->bytes);
}

static void add_table_entry(struct sampler *s, struct span process)
{
	struct buffer *out = &s->decoder->scratch;
	out->size = 0;
	s->record.tid = (uint32_t)wire_get_uint(process, PROCESS_TREE_PROCESS_PID);
	FOR_EACH_NUMBERED(parent, process, PROCESS_TREE_PROCESS_PPID)
		add_number(out, "ppid", parent->value);
	FOR_EACH_NUMBERED(user, process, PROCESS_TREE_PROCESS_UID)
		add_number(out, "uid", (uint32_t)user->value);
	size_t list = wire_begin(out, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_string(out, DEBUG_ANNOTATION_NAME, "cmdline");
	wire_uint(out, DEBUG_ANNOTATION_NESTED_VALUE, DEBUG_ANNOTATION_NESTED_VALUE_ARRAY);
	FOR_EACH_NUMBERED(word, process, PROCESS_TREE_PROCESS_CMDLINE) {
		size_t item = wire_begin(out, DEBUG_ANNOTATION_ARRAY_VALUES);
		wire_span(out, DEBUG_ANNOTATION_STRING_VALUE, word->bytes);
		wire_end(out, item);
	}
	wire_end(out, list);
	add_entry(s, PROCESS_ENTRY);
}

void decode_samples(struct decoder *d, uint32_t number, struct span payload, struct record record)
{
	struct sampler s = { .decoder = d, .record = record };
	if (number == TRACE_PACKET_SYS_STATS) {
		add_system(&s, payload);
	} else if (number == TRACE_PACKET_PROCESS_STATS) {
		FOR_EACH_NUMBERED(process, payload, PROCESS_STATS_PROCESSES)
			add_process_values(&s, process->bytes);
	} else {
		FOR_EACH_NUMBERED(process, payload, PROCESS_TREE_PROCESSES)
			add_table_entry(&s, process->bytes);
	}
	buffer_deinit(&s.name);
}
