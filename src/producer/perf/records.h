// Turns the records of a linux.perf source's rings into packets.
#pragma once

#include "account/checkpoint.h"
#include "producer/ftrace/live_symbols.h"
#include "producer/perf/cpus.h"
#include "stacks/waits.h"

struct task_ids {
	uint32_t pid, tid;
};

struct sample_start {
	struct perf_event_header header;
	struct task_ids ids;
	uint64_t time;
};

// Set `plan` and `processes.files`, zero the rest, and call record_reader_init. It must not move.
struct record_reader {
	const struct sampling_plan *plan;
	struct processes processes;
	struct sample_writer writer;
	struct waits waits;
	struct live_symbols kernel_symbols;
	struct losses losses; // that the caller has not taken yet
	uint64_t to_wall_ns;  // what turns a record's time into one of CLOCK_REALTIME
	uint64_t blind_until; // context switches before this time may have been lost

	struct code_file *kernel;
	struct strings additional_commands;
	struct stack stack;
	struct kernel_symbol kernel_names[PERF_MAX_STACK_DEPTH];
};

// What is counted for each CPU.
struct cpu_counts {
	uint64_t period_sum;
	uint64_t lost_by_records; // the sum of the kernel's PERF_RECORD_LOST
	uint64_t lost_told;	  // how many lost samples have been reported
};

void record_reader_init(struct record_reader *reader, struct packet_sink *sink);

uint64_t record_time(struct span record);
// Records must come in the order of their times.
void record_reader_take_sample(struct record_reader *reader, uint32_t cpu,
			       struct cpu_counts *counts, struct span record);
void record_reader_take_task(struct record_reader *reader, struct span record);
// Tells of the CPU's lost samples, if that total has grown.
void record_reader_tell_lost(struct record_reader *reader, uint32_t cpu, struct cpu_counts *counts,
			     uint64_t total, uint64_t time);
// For when a ring of tasks has lost records before that time.
void record_reader_miss_tasks(struct record_reader *reader, uint64_t time);
