// The kernel's counters for each CPU's buffer, and the FtraceStats packet that carries them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/outcome.h"
#include "base/buffer.h"
#include "base/string_list.h"
#include "ftrace/control/tracefs.h"

// The lines of per_cpu/cpuN/stats.
struct cpu_stats {
	uint32_t cpu;
	uint64_t entries, overrun, commit_overrun, bytes, dropped_events, read_events;
	uint64_t dropped_by_producer; // not the kernel's; a part of dropped_events
	uint64_t oldest_event_ns, now_ns;
	bool counts_ticks;    // the two times are not in nanoseconds
	bool has_read_events; // a counter that is missing reads as 0
};

// False if the CPU has no readable stats.
bool cpu_stats_read(const struct tracefs *fs, uint32_t cpu, struct cpu_stats *stats);
struct cpu_stats cpu_stats_parse(uint32_t cpu, const char *text);

// Returns how many events, in the buffers of all CPUs, nobody has read.
uint64_t ftrace_unread_events(const struct tracefs *fs);

// The counters at the start or the end of a trace. Zeroed fields are left out of the packet.
struct ftrace_stats {
	struct cpu_stats *cpus;
	size_t cpu_count;
	size_t symbol_count, symbol_bytes;
	uint64_t buffer_pages, requested_buffer_pages;
	bool has_kprobes;
	uint64_t kprobe_hits, kprobe_misses;
	uint64_t unpaired_slices;
};

// Zeroes `stats` and fills in the CPUs.
void ftrace_stats_init(struct ftrace_stats *stats, const struct tracefs *fs);
void ftrace_stats_deinit(struct ftrace_stats *stats);

// What went wrong in a session's set-up, which Perfetto shows as notices. A zeroed struct is empty.
struct setup_report {
	const struct outcomes *outcomes; // borrowed; may be NULL
	char *exclusive_error;
	struct buffer atrace_errors;
	bool preserved_buffer; // tells the importer to keep events from before the start
};

void setup_report_deinit(struct setup_report *report);

// Appends FtraceStats to a TracePacket: those of the trace's start if there is a report, and those
// of its end if `report` is NULL.
void ftrace_stats_write(const struct ftrace_stats *stats, const struct setup_report *report,
			struct buffer *packet);
