#include "service/packet_check.h"

#include "trace_numbers.h"
#include "wire/pieces.h"
#include "wire/reader.h"

enum {
	// With the fields that the service appends, the packet's length still fits a 4-byte varint.
	MAX_PACKET_SIZE = (1 << 28) - 64
};

// A position in a packet's pieces. A field can be cut at any byte.
struct cursor {
	struct piece_reader reader;
	size_t left; // bytes, in all pieces
};

static bool skip(struct cursor *cursor, uint64_t size)
{
	if (size > cursor->left)
		return false;
	cursor->left -= (size_t)size;
	while (size)
		size -= pieces_take(&cursor->reader, (size_t)size).size;
	return true;
}

// The slow path, for a varint that does not end in the current piece: decodes a joined copy.
static NO_INLINE bool take_split_varint(struct cursor *cursor, uint64_t *value)
{
	uint8_t joined[VARINT_MAX_SIZE];
	size_t size = MIN(cursor->left, sizeof(joined));
	struct piece_reader ahead = cursor->reader;
	pieces_copy(&ahead, joined, size);
	size_t used = varint_decode(joined, size, value);
	return used && skip(cursor, used);
}

static bool take_varint(struct cursor *cursor, uint64_t *value)
{
	size_t before = cursor->reader.current.size;
	if (!wire_take_varint(&cursor->reader.current, value))
		return take_split_varint(cursor, value);
	cursor->left -= before - cursor->reader.current.size;
	return true;
}

// True for the fields that no producer may write.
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
	case TRACE_PACKET_IDENTITY:
		return true;
	default:
		// A field number has 29 bits. A reader that cuts a longer tag to 32 bits could take
		// it for one of the above.
		return number >> 29 != 0;
	}
}

// True for what the kernel, the service or the recorder reports. An importer believes these
// whichever data source wrote them, so it is not enough to guard the sources' names.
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
	case TRACE_PACKET_CHECKPOINT:
	case TRACE_PACKET_IS_COPY:
	case TRACE_PACKET_REPEATED_EVENT_COUNT:
	case TRACE_PACKET_PART:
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
	if (!count)
		return true;
	struct cursor cursor = { { pieces[0], pieces + 1 }, spans_size(pieces, count) };
	if (cursor.left > MAX_PACKET_SIZE)
		return false;
	while (cursor.left) {
		uint64_t tag;
		if (!take_varint(&cursor, &tag))
			return false;
		uint64_t number = tag >> 3, type = tag & 7;
		if (is_reserved(number) || (!is_trusted && needs_trust(number)))
			return false;
		if (!skip_value(&cursor, type))
			return false;
	}
	return true;
}
