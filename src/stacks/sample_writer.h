// Writes samples as trace packets, with their stacks, frames, names and files interned.
//
// The interned data starts anew from time to time, so that its memory is bounded, and so that a
// ring buffer which has overwritten some packets leaves the later ones readable.
#pragma once

#include "base/string_table.h"
#include "stacks/unwinder.h"
#include "wire/sink.h"

struct sample {
	uint64_t time;
	uint32_t cpu, pid, tid;
	int cpu_mode;		// a PROFILING_MODE_*
	const uint64_t *counts; // of the timebase, and then of each follower
	size_t count_count;
	const struct stack *stack; // may be NULL
	bool is_out_of_scope;
};

// Set the first two members, and zero the rest.
struct sample_writer {
	struct packet_sink *sink;
	struct span defaults; // a TracePacketDefaults

	bool has_begun;	     // since the state was last cleared
	uint64_t generation; // counts the beginnings
	struct map mappings; // from a file's id to the mapping's iid
	struct string_table names, path_parts, frames, callstacks;
	size_t sample_bytes, interned_bytes;
	struct buffer packet, interned, scratch;
};

// Clears the interned data, so that the next packet depends on no earlier one.
void sample_writer_clear(struct sample_writer *writer);

// Writes the thread's name, unless that has been done.
void sample_writer_name(struct sample_writer *writer, struct process *process, uint32_t tid,
			uint64_t time);
// A PerfSample.
void sample_writer_add(struct sample_writer *writer, const struct sample *sample);
// A StackSample, with the wait as its weight.
void sample_writer_add_wait(struct sample_writer *writer, const struct sample *sample,
			    uint64_t wait_ns);
// A PerfSample that has only these fields, to report a loss or a stop.
void sample_writer_add_notice(struct sample_writer *writer, uint64_t time, struct span fields);
