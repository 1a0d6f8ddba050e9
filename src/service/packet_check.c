#include "service/packet_check.h"

#include "trace_numbers.h"
#include "wire/varint.h"

enum {
	MAX_PACKET_SIZE = (1 << 28) - 64 // with what the service appends, a length of 4 bytes
};

struct cursor {
	struct span current;
	const struct span *next;
	size_t left; // in all pieces
};

static bool skip(struct cursor *cursor, uint64_t size)
{
	if (size > cursor->left)
		return false;
	cursor->left -= (size_t)size;
	for (; size > cursor->current.size; cursor->current = *cursor->next++)
		size -= cursor->current.size;
	cursor->current = span_from(cursor->current, (size_t)size);
	return true;
}

static bool take_varint(struct cursor *cursor, uint64_t *value)
{
	*value = 0;
	for (unsigned shift = 0; shift < 64 && cursor->left; shift += 7) {
		while (!cursor->current.size)
			cursor->current = *cursor->next++;
		uint8_t byte = *(const uint8_t *)cursor->current.data;
		skip(cursor, 1);
		*value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}

static bool is_reserved(uint64_t number)
{
	switch (number) {
	case 0:
	case TRACE_PACKET_TRUSTED_UID:
	case TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID:
	case TRACE_PACKET_TRUSTED_PID:
	case TRACE_PACKET_TRACE_CONFIG:
	case TRACE_PACKET_TRACE_STATS:
	case TRACE_PACKET_TRACE_PROVENANCE:
	case TRACE_PACKET_SYNCHRONIZATION_MARKER:
	case TRACE_PACKET_COMPRESSED_PACKETS:
	case TRACE_PACKET_ZSTD_COMPRESSED_PACKETS:
	case TRACE_PACKET_SERVICE_EVENT:
	case TRACE_PACKET_MACHINE_ID:
	case TRACE_PACKET_PROTOVMS:
		return true;
	default:
		// A reader that cuts the number to 32 bits could take it for one of the above.
		return number >> 29;
	}
}

// What the kernel, the service or the recorder reports. An importer believes these whichever data
// source wrote them, so it is not enough to guard the sources' names.
static bool needs_trust(uint64_t number)
{
	switch (number) {
	case TRACE_PACKET_FTRACE_EVENTS:
	case TRACE_PACKET_FTRACE_STATS:
	case TRACE_PACKET_PROCESS_TREE:
	case TRACE_PACKET_PROCESS_STATS:
	case TRACE_PACKET_SYS_STATS:
	case TRACE_PACKET_INODE_FILE_MAP:
	case TRACE_PACKET_SYSTEM_INFO:
	case TRACE_PACKET_CPU_INFO:
	case TRACE_PACKET_INTERRUPT_INFO:
	case TRACE_PACKET_PERF_SAMPLE:
	case TRACE_PACKET_JOURNALD_EVENT:
	case TRACE_PACKET_KERNEL_WAKELOCK_DATA:
	case TRACE_PACKET_GENERIC_KERNEL_TASK_STATE_EVENT:
	case TRACE_PACKET_GENERIC_KERNEL_CPU_FREQ_EVENT:
	case TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT:
	case TRACE_PACKET_GENERIC_KERNEL_PROCESS_TREE:
	case TRACE_PACKET_TRIGGER:
	case TRACE_PACKET_CLONE_SNAPSHOT_TRIGGER:
	case TRACE_PACKET_TRACE_UUID:
	case TRACE_PACKET_REMOTE_CLOCK_SYNC:
	case TRACE_PACKET_LOST_EVENT_COUNT:
	case TRACE_PACKET_CPU:
	case TRACE_PACKET_INSTANCE_NAME:
	case TRACE_PACKET_COMPLETE_UNTIL:
	case TRACE_PACKET_UNTRUSTED_SNAPSHOT:
		return true;
	default:
		return false;
	}
}

static bool skip_value(struct cursor *cursor, uint64_t type)
{
	uint64_t value;
	switch (type) {
	case WIRE_VARINT:
		return take_varint(cursor, &value);
	case WIRE_FIXED64:
		return skip(cursor, 8);
	case WIRE_FIXED32:
		return skip(cursor, 4);
	case WIRE_DELIMITED:
		return take_varint(cursor, &value) && skip(cursor, value);
	default:
		return false;
	}
}

bool packet_is_acceptable(const struct span *pieces, size_t count, bool is_trusted)
{
	struct cursor cursor = { .next = pieces, .left = spans_size(pieces, count) };
	if (cursor.left > MAX_PACKET_SIZE)
		return false;
	for (uint64_t tag; cursor.left;)
		if (!take_varint(&cursor, &tag) || is_reserved(tag >> 3) ||
		    (!is_trusted && needs_trust(tag >> 3)) || !skip_value(&cursor, tag & 7))
			return false;
	return true;
}
