#include "output/packet_role.h"

#include "trace_numbers.h"
#include "wire/reader.h"

static const uint16_t part_fields[PREAMBLE_PARTS] = {
	[PREAMBLE_CLOCKS] = TRACE_PACKET_CLOCK_SNAPSHOT,
	[PREAMBLE_CONFIG] = TRACE_PACKET_TRACE_CONFIG,
	[PREAMBLE_SYSTEM_INFO] = TRACE_PACKET_SYSTEM_INFO,
	[PREAMBLE_CPU_INFO] = TRACE_PACKET_CPU_INFO,
	[PREAMBLE_INTERRUPT_INFO] = TRACE_PACKET_INTERRUPT_INFO,
	[PREAMBLE_FTRACE_SETUP] = TRACE_PACKET_FTRACE_STATS,
	[PREAMBLE_PROCESS_TREES] = TRACE_PACKET_PROCESS_TREE,
	[PREAMBLE_PRINT_FORMATS] = TRACE_PACKET_PRINT_FORMAT,
};

struct packet_role packet_role_of(struct span packet)
{
	struct packet_role role = { .part = PREAMBLE_NONE };
	FOR_EACH_FIELD(field, packet) {
		for (enum preamble_part part = 0; part < PREAMBLE_PARTS; part++)
			if (field->number == part_fields[part])
				role.part = part;

		switch (field->number) {
		case TRACE_PACKET_FTRACE_STATS:
			// Only the first statistics hold for every file: they describe the setup.
			if (wire_get_uint(field->bytes, FTRACE_STATS_PHASE) !=
			    FTRACE_STATS_START_OF_TRACE)
				role.part = PREAMBLE_NONE;
			break;
		case TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID:
			role.sequence = field->value;
			break;
		case TRACE_PACKET_PROCESS_TREE:
		case TRACE_PACKET_PROCESS_STATS:
			role.is_of_processes = true;
			break;
		case TRACE_PACKET_CHECKPOINT:
			role.is_checkpoint = true;
			role.follows_flush = wire_get_uint(field->bytes, CHECKPOINT_TIME);
			break;
		case TRACE_PACKET_TRACE_UUID:
			role.has_uuid = true;
			break;
		case TRACE_PACKET_INCREMENTAL_STATE_CLEARED:
			if (field->value)
				role.clears_state = true;
			break;
		case TRACE_PACKET_SEQUENCE_FLAGS:
			if (field->value & TRACE_PACKET_SEQ_INCREMENTAL_STATE_CLEARED)
				role.clears_state = true;
			break;
		default:
			break;
		}
	}
	// A producer's own clocks are a part of its sequence's state, and not of the system.
	if (role.part == PREAMBLE_CLOCKS && role.sequence != SERVICE_SEQUENCE_ID)
		role.part = PREAMBLE_NONE;
	return role;
}
