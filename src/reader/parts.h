// Passes on the packets of a Perfetto file so that they can stand beside those of other inputs. It
// finds the traces that were joined in the file and the boot of each, gives their sequences and
// machines ids of their own, and strips repeated packets.
//
// A trace starts with a run of the service's packets: its config, uuid, system and clocks. Such
// runs are held back until they end, since only then is it known whether a new part has begun, and
// where it is from.
#pragma once

#include "reader/conversion.h"
#include "trace_numbers.h"

// The fields of a packet that decide what becomes of it.
struct packet_outline {
	uint64_t sequence;
	uint32_t machine_id;
	bool describes_trace; // it may belong to such a run
	bool has_track;	      // a track's descriptor
};

static inline void packet_outline_add(struct packet_outline *outline, uint32_t number,
				      uint64_t value)
{
	switch (number) {
	case TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID:
		outline->sequence = value;
		break;
	case TRACE_PACKET_MACHINE_ID:
		outline->machine_id = (uint32_t)value;
		break;
	case TRACE_PACKET_TRACK_DESCRIPTOR:
		outline->has_track = true;
		break;
	case TRACE_PACKET_TRACE_CONFIG:
	case TRACE_PACKET_TRACE_UUID:
	case TRACE_PACKET_SYSTEM_INFO:
	case TRACE_PACKET_CLOCK_SNAPSHOT:
	case TRACE_PACKET_SYNCHRONIZATION_MARKER:
	case TRACE_PACKET_SERVICE_EVENT:
	case TRACE_PACKET_REMOTE_CLOCK_SYNC:
	case TRACE_PACKET_IDENTITY:
	case TRACE_PACKET_UNTRUSTED_SNAPSHOT:
	case TRACE_PACKET_TRIGGER:
	case TRACE_PACKET_CLONE_SNAPSHOT_TRIGGER:
		outline->describes_trace = true;
		break;
	default:
		break;
	}
}

// Set the first three members, and zero the rest. The file is read twice, and only the second pass
// writes to the conversion.
struct parts {
	struct conversion *conversion;
	const char *path;
	struct failure *err;

	int error; // a negative errno, with `err` set
	bool is_second_pass;
	// The earliest time of the events that the first pass has given to the prescan. The owner
	// resets it.
	uint64_t earliest;
	size_t *boots;	     // of each part, as an index into the conversion's
	size_t count, begun; // the parts that the first pass has found, and that this one has begun
	uint32_t first_number;
	struct buffer uuid;	 // of the current part
	uint32_t own_machine_id; // the id that the current part's own machine has in the file
	struct buffer held;	 // a Trace
	struct map sequences;	 // from an id of the current part to its new one
	struct map machines;	 // from an id in the file to its new one, plus 1
	struct buffer stripped, stamped;
};

void parts_deinit(struct parts *parts);
void parts_add(struct parts *parts, struct span packet, struct packet_outline outline);
void parts_end_pass(struct parts *parts);
