// Reads from a packet's fields what decides which rotated files it goes to.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

// The kinds of packet that every file needs, in the order in which its preamble has them.
enum preamble_part {
	// Of each of these, the latest packet is enough.
	PREAMBLE_CLOCKS,
	PREAMBLE_CONFIG,
	PREAMBLE_SYSTEM_INFO,
	PREAMBLE_CPU_INFO,
	PREAMBLE_INTERRUPT_INFO,
	PREAMBLE_FTRACE_SETUP,
	// The packets of these add up.
	PREAMBLE_PROCESS_TREES,
	PREAMBLE_PRINT_FORMATS,
	PREAMBLE_PARTS,
	PREAMBLE_NONE = PREAMBLE_PARTS,
};

struct packet_role {
	uint64_t sequence;
	enum preamble_part part;
	bool is_of_processes; // it is from linux.process_stats
	bool has_uuid, is_checkpoint;
	bool follows_flush; // a checkpoint after a flush, across which our sources keep no state
	bool clears_state;  // no later packet of the sequence refers to an earlier one
};

// Any bytes are safe input.
struct packet_role packet_role_of(struct span packet);
