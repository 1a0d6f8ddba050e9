// Perfetto's column-wise encoding of sched_switch and sched_waking, for one bundle.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/translate/plan.h"
#include "wire/sink.h"
#include "wire/varint.h"

enum {
	COMPACT_MAX_ROWS = 2048,
	COMPACT_MAX_NAMES = 128, // so an index is one byte
	COMPACT_NAME_SLOTS = 512,
	COMPACT_TASK_SLOTS = 128,
	COMPACT_COLUMN_START = 8, // after room for its tag and length
	// The odd size keeps the columns' ends out of each other's cache sets.
	COMPACT_COLUMN_SIZE = (COMPACT_MAX_ROWS + 1) * VARINT_MAX_SIZE + 320,
};

enum compact_column {
	COLUMN_TIME,
	COLUMN_PID,
	COLUMN_PRIO,
	COLUMN_NAME,
	COLUMN_STATE_OR_CPU,
	COLUMN_FLAGS, // wakings only
	COLUMN_COUNT,
};

// A thread that has been seen in this bundle.
struct compact_slot {
	uint64_t comm[2], pid_and_prio; // as in the record
	// Ready encoded.
	uint32_t pid_bytes;
	uint16_t prio_bytes;
	uint8_t name;
	size_t pid_size, prio_size;
};

struct compact_rows {
	struct compact_steps steps;
	uint64_t last_time;
	uint8_t *ends[COLUMN_COUNT];
	uint8_t columns[COLUMN_COUNT][COMPACT_COLUMN_SIZE];
};

// A thread's name in two words, zero after its end.
struct compact_name {
	uint64_t words[2];
};

// Large, but only the part in use is touched. Set the rows' steps after compact_sched_init.
struct compact_sched {
	struct compact_slot slots[COMPACT_TASK_SLOTS]; // by the low bits of the pid
	size_t name_count;
	uint8_t name_slots[COMPACT_NAME_SLOTS]; // by hash, one more than an index into the names
	struct compact_name names[COMPACT_MAX_NAMES];
	struct compact_rows switches, wakings;
};

// The struct must be zeroed.
void compact_sched_init(struct compact_sched *compact);

enum {
	COMPACT_MAX_PIECES = 2 * COLUMN_COUNT
};

// Appends the start of the bundle's compact_sched field, if there are rows, and gives the pieces
// that must follow it. They last until the next record is added.
size_t compact_sched_write(struct compact_sched *compact, struct buffer *bundle,
			   struct span pieces[COMPACT_MAX_PIECES]);

// Adds any record. The bundle must have room.
void compact_sched_add(struct compact_sched *compact, struct compact_rows *rows,
		       const uint8_t *record, uint64_t time, bool big_endian);

static ALWAYS_INLINE struct compact_rows *compact_rows_of(struct compact_sched *compact,
							  enum compact_kind kind)
{
	return kind == COMPACT_SWITCH ? &compact->switches : &compact->wakings;
}

// The name column has a byte for each row.
static ALWAYS_INLINE bool compact_rows_are_full(const struct compact_rows *rows)
{
	return rows->ends[COLUMN_NAME] >=
	       rows->columns[COLUMN_NAME] + COMPACT_COLUMN_START + COMPACT_MAX_ROWS;
}

static inline bool compact_sched_has_room(const struct compact_sched *compact)
{
	return !compact_rows_are_full(&compact->switches) &&
	       !compact_rows_are_full(&compact->wakings) && compact->name_count < COMPACT_MAX_NAMES;
}

// Adds the usual record: of a thread that the bundle knows, with small values. False for any other,
// and if there is no room.
static ALWAYS_INLINE bool compact_sched_add_usual(struct compact_sched *compact,
						  enum compact_kind kind, const uint8_t *record,
						  uint64_t time, bool big_endian)
{
	struct compact_rows *rows = compact_rows_of(compact, kind);
	const uint8_t *comm = record + rows->steps.comm, *pid = comm + COMM_SIZE;
	const struct compact_slot *slot =
		&compact->slots[load_u32(pid, big_endian) % COMPACT_TASK_SLOTS];
	uint64_t delta = time - rows->last_time;
	uint64_t value = kind == COMPACT_SWITCH
				 ? number_load_signed(&rows->steps.state_or_cpu, record, big_endian)
				 : load_u32(record + rows->steps.state_or_cpu.offset, big_endian);
	uint64_t misfit = (load_u64(pid, false) ^ slot->pid_and_prio) |
			  (load_u64(comm, false) ^ slot->comm[0]) |
			  (load_u64(comm + 8, false) ^ slot->comm[1]) | (delta | value) >> 28;
	if (UNLIKELY(misfit || compact_rows_are_full(rows)))
		return false;

	uint8_t **ends = rows->ends, *end;
	rows->last_time = time;
	ends[COLUMN_TIME] = varint_put28(ends[COLUMN_TIME], delta);
	ends[COLUMN_STATE_OR_CPU] = varint_put28(ends[COLUMN_STATE_OR_CPU], value);
	store_le32(end = ends[COLUMN_PID], slot->pid_bytes);
	ends[COLUMN_PID] = end + slot->pid_size;
	store_le16(end = ends[COLUMN_PRIO], slot->prio_bytes);
	ends[COLUMN_PRIO] = end + slot->prio_size;
	*ends[COLUMN_NAME]++ = slot->name;
	if (kind == COMPACT_WAKING)
		ends[COLUMN_FLAGS] = varint_put_byte(ends[COLUMN_FLAGS], record[rows->steps.flags]);
	return true;
}
