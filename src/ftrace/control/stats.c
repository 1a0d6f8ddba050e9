#include "ftrace/control/stats.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "ftrace/translate/translator.h"
#include "wire/writer.h"

// Turns "SECONDS.MICROSECONDS" into nanoseconds. A clock that does not count nanoseconds shows a
// bare number, which is returned as it is.
static uint64_t parse_time(const char *text)
{
	if (!text)
		return 0;
	uint64_t time = text_leading_u64(text);
	text += strspn(text, TEXT_DIGITS);
	if (*text++ != '.')
		return time;
	for (int digit = 0; digit < 9; digit++) {
		time *= 10;
		if (isdigit((unsigned char)*text))
			time += (uint64_t)(*text++ - '0');
	}
	return time;
}

// The kernel prints these unsigned longs as signed ones.
static uint64_t parse_count(const char *stats, const char *key)
{
	const char *text = or_empty(text_value_of(stats, key));
	if (*text == '-')
		return (uint32_t)-text_leading_u64(text + 1); // only 32 bits can get that far
	return text_leading_u64(text);
}

bool cpu_stats_read(const struct tracefs *fs, uint32_t cpu, struct cpu_stats *stats)
{
	AUTO_FREE char *text = file_text(fs->fd, "per_cpu/cpu%u/stats", cpu);
	if (!text || !*text)
		return false;
	*stats = cpu_stats_parse(cpu, text);
	return true;
}

struct cpu_stats cpu_stats_parse(uint32_t cpu, const char *text)
{
	const char *now = text_value_of(text, "now ts");
	return (struct cpu_stats){
		.cpu = cpu,
		.entries = parse_count(text, "entries"),
		.overrun = parse_count(text, "overrun"),
		.commit_overrun = parse_count(text, "commit overrun"),
		.bytes = parse_count(text, "bytes"),
		.dropped_events = parse_count(text, "dropped events"),
		.read_events = parse_count(text, "read events"),
		.has_read_events = text_value_of(text, "read events") != NULL,
		.oldest_event_ns = parse_time(text_value_of(text, "oldest event ts")),
		.now_ns = parse_time(now),
		.counts_ticks = now && now[strspn(now, TEXT_DIGITS)] != '.',
	};
}

void ftrace_stats_init(struct ftrace_stats *stats, const struct tracefs *fs)
{
	*stats = (struct ftrace_stats){ 0 };
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(fs);
	FOR_EACH(cpu, cpus.items, cpus.count) {
		struct cpu_stats one;
		if (*cpu < TRANSLATOR_MAX_CPUS && cpu_stats_read(fs, *cpu, &one))
			*APPEND(stats->cpus, stats->cpu_count) = one;
	}
}

uint64_t ftrace_unread_events(const struct tracefs *fs)
{
	AUTO(ftrace_stats_deinit) struct ftrace_stats stats;
	ftrace_stats_init(&stats, fs);
	uint64_t count = 0;
	FOR_EACH(cpu, stats.cpus, stats.cpu_count)
		count += cpu->entries;
	return count;
}

void ftrace_stats_deinit(struct ftrace_stats *stats)
{
	free(stats->cpus);
	*stats = (struct ftrace_stats){ 0 };
}

void setup_report_deinit(struct setup_report *report)
{
	free(TAKE_PTR(report->exclusive_error));
	buffer_deinit(&report->atrace_errors);
}

static void write_cpu(const struct cpu_stats *cpu, struct buffer *out)
{
	size_t message = wire_begin(out, FTRACE_STATS_CPU_STATS);
	wire_uint(out, FTRACE_CPU_STATS_CPU, cpu->cpu);
	wire_uint(out, FTRACE_CPU_STATS_ENTRIES, cpu->entries);
	wire_uint(out, FTRACE_CPU_STATS_OVERRUN, cpu->overrun);
	wire_uint(out, FTRACE_CPU_STATS_COMMIT_OVERRUN, cpu->commit_overrun);
	wire_uint(out, FTRACE_CPU_STATS_BYTES_READ, cpu->bytes);
	wire_double(out, FTRACE_CPU_STATS_OLDEST_EVENT_TS, (double)cpu->oldest_event_ns / NS_PER_S);
	wire_double(out, FTRACE_CPU_STATS_NOW_TS, (double)cpu->now_ns / NS_PER_S);
	wire_uint(out, FTRACE_CPU_STATS_DROPPED_EVENTS, cpu->dropped_events);
	wire_uint(out, FTRACE_CPU_STATS_READ_EVENTS, cpu->read_events);
	if (cpu->dropped_by_producer)
		wire_uint(out, FTRACE_CPU_STATS_DROPPED_BY_PRODUCER, cpu->dropped_by_producer);
	wire_end(out, message);
}

static void write_outcome(const struct setup_report *report, const struct outcome *outcome,
			  struct buffer *out)
{
	// These two have fields of their own.
	if ((outcome->kind == OUTCOME_ATRACE && outcome->result == OUTCOME_FAILED) ||
	    (outcome->kind == OUTCOME_SOURCE && report->exclusive_error))
		return;
	AUTO_FREE char *text = outcome_describe(outcome);
	if (outcome->result != OUTCOME_ABSENT)
		wire_string(out, FTRACE_STATS_FAILED_FTRACE_EVENTS, text);
	else if (outcome->kind == OUTCOME_EVENT)
		wire_string(out, FTRACE_STATS_UNKNOWN_FTRACE_EVENTS, outcome->name);
}

static void write_report(const struct setup_report *report, struct buffer *out)
{
	if (report->outcomes) {
		FOR_EACH(outcome, report->outcomes->items, report->outcomes->count)
			write_outcome(report, outcome, out);
	}
	if (report->atrace_errors.size)
		wire_span(out, FTRACE_STATS_ATRACE_ERRORS, span_of(&report->atrace_errors));
	if (report->exclusive_error)
		wire_string(out, FTRACE_STATS_EXCLUSIVE_FEATURE_ERROR, report->exclusive_error);
	if (report->preserved_buffer)
		wire_uint(out, FTRACE_STATS_PRESERVE_FTRACE_BUFFER, true);
}

void ftrace_stats_write(const struct ftrace_stats *stats, const struct setup_report *report,
			struct buffer *packet)
{
	size_t message = wire_begin(packet, TRACE_PACKET_FTRACE_STATS);
	wire_uint(packet, FTRACE_STATS_PHASE,
		  report ? FTRACE_STATS_START_OF_TRACE : FTRACE_STATS_END_OF_TRACE);
	FOR_EACH(cpu, stats->cpus, stats->cpu_count)
		write_cpu(cpu, packet);
	if (stats->symbol_count) {
		wire_uint(packet, FTRACE_STATS_KERNEL_SYMBOLS_PARSED, stats->symbol_count);
		wire_uint(packet, FTRACE_STATS_KERNEL_SYMBOLS_MEM_KB, stats->symbol_bytes / 1024);
	}
	if (stats->buffer_pages)
		wire_uint(packet, FTRACE_STATS_CPU_BUFFER_SIZE_PAGES, stats->buffer_pages);
	if (stats->requested_buffer_pages)
		wire_uint(packet, FTRACE_STATS_CACHED_CPU_BUFFER_SIZE_PAGES,
			  stats->requested_buffer_pages);
	if (stats->unpaired_slices)
		wire_uint(packet, FTRACE_STATS_UNPAIRED_SLICES, stats->unpaired_slices);
	if (stats->has_kprobes) {
		size_t kprobes = wire_begin(packet, FTRACE_STATS_KPROBE_STATS);
		wire_uint(packet, FTRACE_KPROBE_STATS_HITS, stats->kprobe_hits);
		wire_uint(packet, FTRACE_KPROBE_STATS_MISSES, stats->kprobe_misses);
		wire_end(packet, kprobes);
	}
	if (report)
		write_report(report, packet);
	wire_end(packet, message);
}
