// Perfetto's column-wise encoding of sched_switch and sched_waking, for one bundle. Records are
// first staged as rows, and then a batch of rows is encoded: two small loops keep their state in
// registers, which one large one cannot.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/plan.h"
#include "wire/sink.h"
#include "wire/varint.h"

enum {
	COMPACT_MAX_STAGED = 128,
	COMPACT_MAX_ROWS = 2048,
	COMPACT_MAX_NAMES = 128, // so an index is one byte
	COMPACT_NAME_SLOTS = 512,
	COMPACT_TASK_SLOTS = 128,
	COMPACT_COLUMN_START = 8, // after room for its tag and length
	// The odd size keeps the columns' ends out of each other's cache sets.
	COMPACT_COLUMN_SIZE = (COMPACT_MAX_ROWS + COMPACT_MAX_STAGED + 1) * VARINT_MAX_SIZE + 320,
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

// A thread, ready encoded.
struct compact_task {
	uint32_t pid_bytes;
	uint16_t prio_bytes; // for its size, see compact_short_size
	uint8_t pid_size;
	uint8_t name;
};

// A thread that has been seen in this bundle.
struct compact_slot {
	uint64_t comm[2], pid_and_prio; // as in the record
	struct compact_task task;
};

struct compact_row {
	struct compact_task task;
	uint32_t delta;	       // from the row before
	uint16_t state_or_cpu; // below 2^14
	uint8_t flags;
};

struct compact_rows {
	struct compact_steps steps;
	uint64_t last_time;
	size_t count, staged_count; // the staged ones are not in the count
	uint8_t *ends[COLUMN_COUNT];
	struct compact_row staged[COMPACT_MAX_STAGED];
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
// that must follow it. They last until the next record is added. No row may be staged.
size_t compact_sched_write(struct compact_sched *compact, struct buffer *bundle,
			   struct span pieces[COMPACT_MAX_PIECES]);

// Adds any record straight to the columns. The bundle must have room, and none of its kind be
// staged.
void compact_sched_add(struct compact_sched *compact, enum compact_kind kind, const uint8_t *record,
		       uint64_t time, bool big_endian);

static ALWAYS_INLINE struct compact_rows *compact_rows_of(struct compact_sched *compact,
							  enum compact_kind kind)
{
	return kind == COMPACT_SWITCH ? &compact->switches : &compact->wakings;
}

static ALWAYS_INLINE bool compact_sched_has_room(const struct compact_sched *compact)
{
	return compact->switches.count < COMPACT_MAX_ROWS &&
	       compact->wakings.count < COMPACT_MAX_ROWS && compact->name_count < COMPACT_MAX_NAMES;
}

// Fills a row from the usual record: a thread that the bundle knows, and small values. False for
// any other.
static ALWAYS_INLINE bool compact_stage(struct compact_sched *compact, enum compact_kind kind,
					struct compact_row *row, const uint8_t *record,
					uint64_t delta, bool big_endian)
{
	const struct compact_steps *steps = &compact_rows_of(compact, kind)->steps;
	const uint8_t *comm = record + steps->comm, *pid = comm + COMPACT_COMM_SIZE;
	const struct compact_slot *slot =
		&compact->slots[load_u32(pid, big_endian) % COMPACT_TASK_SLOTS];
	uint64_t value = kind == COMPACT_SWITCH
				 ? number_load_signed(&steps->prev_state, record, big_endian)
				 : load_u32(pid + 8, big_endian);
	uint64_t misfit = (load_u64(pid, false) ^ slot->pid_and_prio) |
			  (load_u64(comm, false) ^ slot->comm[0]) |
			  (load_u64(comm + 8, false) ^ slot->comm[1]) | delta >> 28 |
			  value >> (kind == COMPACT_SWITCH ? 14 : 7);
	if (UNLIKELY(misfit))
		return false;
	row->task = slot->task;
	row->delta = (uint32_t)delta;
	row->state_or_cpu = (uint16_t)value;
	if (kind == COMPACT_WAKING)
		row->flags = record[steps->flags];
	return true;
}

// The size of a varint of one or two bytes.
static ALWAYS_INLINE size_t compact_short_size(uint8_t first_byte)
{
	return 1 + (size_t)(first_byte >> 7);
}

static ALWAYS_INLINE void compact_encode_staged(struct compact_rows *rows, enum compact_kind kind)
{
	size_t count = rows->staged_count;
	uint8_t *time = rows->ends[COLUMN_TIME], *pid = rows->ends[COLUMN_PID];
	uint8_t *prio = rows->ends[COLUMN_PRIO], *name = rows->ends[COLUMN_NAME];
	uint8_t *value = rows->ends[COLUMN_STATE_OR_CPU], *flags = rows->ends[COLUMN_FLAGS];
	FOR_EACH(row, rows->staged, count) {
		time = varint_put28(time, row->delta);
		store_le32(pid, row->task.pid_bytes);
		pid += row->task.pid_size;
		store_le16(prio, row->task.prio_bytes);
		prio += compact_short_size((uint8_t)row->task.prio_bytes);
		*name++ = row->task.name;
		if (kind == COMPACT_SWITCH) {
			value = varint_put28(value, row->state_or_cpu);
		} else {
			*value++ = (uint8_t)row->state_or_cpu;
			// A byte's top bit is also its continuation bit, and then a 1 follows.
			store_le16(flags, row->flags | 0x100);
			flags += compact_short_size(row->flags);
		}
	}
	rows->ends[COLUMN_TIME] = time;
	rows->ends[COLUMN_PID] = pid;
	rows->ends[COLUMN_PRIO] = prio;
	rows->ends[COLUMN_NAME] = name;
	rows->ends[COLUMN_STATE_OR_CPU] = value;
	rows->ends[COLUMN_FLAGS] = flags;
	rows->count += count;
	rows->staged_count = 0;
}
