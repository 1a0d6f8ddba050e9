// What the decoder remembers from one packet to the next, and the records that it makes. This is
// shared by decoder.c and the modules that it hands each kind of packet to.
#pragma once

#include "reader/facts.h"

// A record's type says what its body is:
//
//   RECORD_FIRST_KERNEL + event_type.index   the kernel event's protobuf message
//   EVENT_LOSS                               struct loss
//   RECORD_GAP                               struct gap_record
//   any other type                           | struct track_start | name | debug annotations |
enum {
	RECORD_GAP = EVENT_LOSS + 1,
	RECORD_POLLED_COUNTER,
	RECORD_POLLED_ENTRY,
	RECORD_TRIGGER,
	RECORD_STACK_SAMPLE,
	RECORD_FIRST_KERNEL,
	RECORD_CONTEXT_SHIFT = 24, // the type of a kernel event has its `context` from this bit on
};

// From the record's time on, its sequence lacks events of its CPU.
struct gap_record {
	uint64_t until;
	// The stream_end_key of the last missing event, which another part may have. 0 if the
	// events were lost.
	uint64_t last_missing;
};

struct loss {
	uint64_t count;		// of events; 0 if it is not known
	uint64_t default_track; // of the sequence, or 0
	bool is_of_track;	// only track events or samples were lost
	bool may_hide_slices;	// beginnings or ends on tracks may be among the lost events
};

struct track_start {
	uint64_t uuid;
	uint32_t name_size;
	// The track is its sequence's default, which is taken to have no other writer.
	bool is_default;
};

// What one sequence has said about a CPU.
struct cpu_state {
	bool is_in_gap;		// a loss has been marked, and no event has followed
	bool knows_task;	// whether tid and priority hold
	uint64_t tid, priority; // of the running task, by the latest sched_switch
	uint64_t last_time;	// of its latest event, as recorded; 0 before the first
	uint64_t to_timeline;	// added to last_time for the time on the timeline
	uint64_t lost_at_start; // the kernel's count of lost events when the trace began
	uint64_t lost;		// since then
};

struct sequence_state {
	// Where each interned text is in `texts`, as (offset + 1) << 32 | size.
	struct map interned;
	struct buffer texts;
	struct map stacks;	       // from a callstack's iid to its number in the facts
	struct buffer sample_defaults; // a PerfSampleDefaults or a StackSampleDefaults
	uint64_t default_track;
	uint32_t default_clock;
	struct trace_clock *clocks; // those that only this sequence knows
	size_t clock_count;
	struct map cpus;  // from a CPU's number to its struct cpu_state
	struct map types; // from a field number of FtraceEvent to its struct event_type
	struct machine *machine;
	bool has_track_events;
	uint16_t origin;     // an index into the facts'
	uint64_t first_time; // of its first bundle's earliest event; 0 before that
	uint64_t latest;     // the time of the sequence's latest event
};

// Set the first three members, and zero the rest.
struct decoder {
	struct trace_facts *facts; // borrowed
	bool is_prescan;	   // only the facts are learnt, and each packet's earliest time
	bool lists_processes;	   // the entries of the process table become records

	uint32_t part;
	struct machine *host;	 // of the part; NULL before the first packet
	struct machine *machine; // of the current packet
	struct sorter *sorter;	 // of its timeline; NULL in a prescan

	struct map sequences;		 // from a sequence id to its struct sequence_state
	struct sequence_state *sequence; // of the current packet
	size_t state_bytes;		 // charged against the limit on all this state
	uint64_t earliest;		 // the time of the current packet's earliest event
	uint64_t complete_until; // no later packet has an earlier event; the reader resets it to 0
	struct buffer scratch, descriptor; // for rewriting one event
	struct span *names;		   // the intern table of a bundle's compact events
	size_t name_capacity;
};

void decoder_deinit(struct decoder *decoder);

// Makes a machine's sequence the current one, on which the functions below act. decoder->sequence
// is NULL if it is new and there is no room for it. Returns true if the sequence was known already.
bool decoder_select_sequence(struct decoder *decoder, uint32_t machine_id, uint64_t id);
// Notes where the bundles of each sequence's CPUs end. Call this after the last packet.
void decoder_end_streams(struct decoder *decoder);
// Has a field number of FtraceEvent mean this type in the current sequence. Accepts NULL.
void decoder_set_type(struct decoder *decoder, uint64_t number, const struct event_type *type);

// Takes an InternedData message.
void decoder_add_interned(struct decoder *decoder, struct span data);
// `table` is a field number of InternedData. The result is a text, or for a table of frames,
// mappings or callstacks the whole entry. Its data is NULL if the id is unknown.
struct span decoder_interned(const struct decoder *decoder, uint32_t table, uint64_t id);
// Takes a TracePacketDefaults message.
void decoder_set_defaults(struct decoder *decoder, struct span defaults);
// Forgets the sequence's interned texts and defaults.
void decoder_clear_incremental_state(struct decoder *decoder);

// Takes a ClockSnapshot message.
void decoder_add_clock_snapshot(struct decoder *decoder, struct span snapshot);
// Converts a time to the boot clock, and advances an incremental clock. A time on an unknown clock
// is returned as it is.
uint64_t decoder_boot_time(struct decoder *decoder, uint32_t clock, uint64_t time);

// Finds or adds the CPU's state. Returns NULL past the limits.
struct cpu_state *decoder_cpu(struct decoder *decoder, uint64_t cpu);

// Adds a record of a loss, with the time and the CPU of `record`.
void decoder_add_loss(struct decoder *decoder, struct record record, struct loss loss);
