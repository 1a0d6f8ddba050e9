// Turns trace packets into records for the sorter. A record depends on no earlier packet: its time
// is on the boot clock, and nothing in it is interned or compact. Any bytes are safe input.
#pragma once

#include "reader/facts.h"
#include "reader/sorter.h"

// A record's type is an enum event_kind, or this plus the index of a kernel event's type. The body
// of a kernel event is its message, that of a loss a struct loss, and that of a track event is a
// track_start, the name, and the arguments.
enum {
	RECORD_FIRST_KERNEL = EVENT_LOSS + 1
};

struct loss {
	uint64_t count, is_of_track;
};

struct track_start {
	uint64_t uuid, name_size;
};

enum {
	FIRST_SEQUENCE_CLOCK = 64,
	LAST_SEQUENCE_CLOCK = 127
};

struct trace_clock {
	uint32_t id;
	bool is_incremental;
	uint64_t unit, to_boot, latest;
};

struct cpu_track {
	bool knows_task;
	uint64_t tid, priority;
	uint64_t lost_at_start, lost;
};

struct sequence_state {
	struct map interned; // to (offset + 1) << 32 | size
	struct buffer texts;
	uint64_t default_track;
	uint32_t default_clock;
	struct trace_clock *clocks;
	size_t clock_count;
	struct map cpus; // to a cpu_track
	uint16_t instance;
	uint64_t latest; // the time of its latest event
};

// Set the first two, and zero the rest.
struct decoder {
	struct trace_facts *facts;
	struct sorter *sorter; // NULL to only learn the facts, and each packet's earliest time

	struct map sequences, described;
	struct sequence_state *sequence; // of the current packet
	struct trace_clock *clocks;
	size_t clock_count, state_bytes;
	uint64_t earliest; // in the current packet
	uint64_t complete_until;
	struct buffer scratch, descriptor;
	struct span *names; // of a bundle's compact events
	size_t name_capacity;
};

void decoder_deinit(struct decoder *decoder);

// Gives the time of the packet's earliest event, or UINT64_MAX.
uint64_t decoder_add(struct decoder *decoder, struct span packet);

// The rest is for the files of this folder. `table` is a field of InternedData; the data of the
// result is NULL if the id is unknown.
struct span decoder_interned(const struct decoder *decoder, uint32_t table, uint64_t id);
uint64_t decoder_boot_time(struct decoder *decoder, uint32_t clock, uint64_t time);
struct cpu_track *decoder_cpu(struct decoder *decoder, uint64_t cpu); // NULL past the limits
void decoder_add_loss(struct decoder *decoder, struct record record, struct loss loss);
void decode_bundle(struct decoder *decoder, struct span bundle);
void decode_track_event(struct decoder *decoder, struct span event, struct record record);
