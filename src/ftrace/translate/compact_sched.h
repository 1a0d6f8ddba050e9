// Perfetto's column-wise encoding of sched_switch and sched_waking, for one bundle.
//
// Each event is a row, and each column is one packed field of varints in the CompactSched message.
// Switches and wakings have separate columns, and share the table of names:
//
//                 time    pid   prio   name   state or CPU   flags        intern_table
//   switches      1000     42    120      0              1                0 "bash"
//                  250      0    120      1              0                1 "swapper/0"
//   wakings       1400     42    120      0              3       1
//
// A time is the distance from the row above, or from 0 in the first row. The pid, prio and name are
// those of the task that runs next or is woken. The task that was running is not stored: a
// reader takes it from the switch before. So an event becomes a row only if that gives the right
// task, with the right name and priority. Any other is written in full, as is each bundle's first
// switch, since a reader may not have the bundles before it.
//
// Each column grows in a buffer of its own, from which the sink takes it without a further copy:
//
//   columns[c]          + COMPACT_COLUMN_START        ends[c]
//   | ... tag, length   | varint | varint | ...       | free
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
	COMPACT_COLUMN_START = 8, // leaves room for the column's tag and length
	// The extra 320 bytes keep the ends of the columns out of each other's cache sets.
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

// A task's comm, pid and prio, as a record has them.
struct task_bytes {
	uint64_t comm[2], pid_and_prio;
};

static ALWAYS_INLINE struct task_bytes task_bytes_at(const uint8_t *comm)
{
	return (struct task_bytes){ { load_u64(comm, false), load_u64(comm + 8, false) },
				    load_u64(comm + COMM_SIZE, false) };
}

// 0 if they are equal.
static ALWAYS_INLINE uint64_t task_bytes_differ(struct task_bytes a, const struct task_bytes *b)
{
	return (a.comm[0] ^ b->comm[0]) | (a.comm[1] ^ b->comm[1]) |
	       (a.pid_and_prio ^ b->pid_and_prio);
}

// A cache entry for a task that already has a row in this bundle. A record with the same bytes
// reuses the encoded values.
struct compact_task {
	struct task_bytes bytes;
	uint32_t pid_bytes;  // a varint of pid_size bytes
	uint16_t prio_bytes; // a varint of prio_size bytes
	uint8_t name;	     // an index into the names
	size_t pid_size, prio_size;
};

struct compact_rows {
	struct compact_layout layout;
	uint64_t last_time;
	uint8_t *ends[COLUMN_COUNT];
	uint8_t columns[COLUMN_COUNT][COMPACT_COLUMN_SIZE];
};

// A thread's name in two words, zero after its end.
struct compact_name {
	uint64_t words[2];
};

// The struct is large, but only the part in use is touched. Set the layout of both kinds of rows
// before adding any.
struct compact_sched {
	struct task_bytes running; // by the bundle's latest switch
	bool knows_running;
	struct compact_task tasks[COMPACT_TASK_SLOTS]; // by the low bits of the pid
	size_t name_count;
	// A hash table with linear probing. A slot is 0, or one more than an index into the names.
	uint8_t name_slots[COMPACT_NAME_SLOTS];
	struct compact_name names[COMPACT_MAX_NAMES];
	struct compact_rows switches, wakings;
};

// Empties the rows, the names and the cache. The layouts stay as they are.
void compact_sched_init(struct compact_sched *compact);

enum {
	COMPACT_MAX_PIECES = 2 * COLUMN_COUNT
};

// If there are rows, appends the start of the compact_sched field to `bundle`, fills `pieces` with
// the columns that must follow, and empties the rows. Returns the number of pieces. They are valid
// until the next record is added.
size_t compact_sched_write(struct compact_sched *compact, struct buffer *bundle,
			   struct span pieces[COMPACT_MAX_PIECES]);

// Takes any record, whose common_pid is at `pid`. If it can be a row, this adds it, caches its task
// and returns true. Otherwise it must be written in full. compact_sched_has_room must be true.
bool compact_sched_add(struct compact_sched *compact, struct compact_rows *rows,
		       const uint8_t *record, const uint8_t *pid, uint64_t time, bool must_be_full,
		       bool big_endian);

// 0 if a reader would infer the task that the record says was running.
static ALWAYS_INLINE uint64_t compact_running_differs(const struct compact_sched *compact,
						      enum compact_kind kind, const uint8_t *record,
						      const uint8_t *pid)
{
	uint64_t difference = load_u32(pid, false) ^ (uint32_t)compact->running.pid_and_prio;
	if (kind == COMPACT_WAKING)
		return difference;
	return difference |
	       task_bytes_differ(task_bytes_at(record + compact->switches.layout.prev_comm),
				 &compact->running);
}

static ALWAYS_INLINE struct compact_rows *compact_rows_of(struct compact_sched *compact,
							  enum compact_kind kind)
{
	return kind == COMPACT_SWITCH ? &compact->switches : &compact->wakings;
}

// The name column has a byte for each row.
static inline size_t compact_sched_row_count(const struct compact_sched *compact)
{
	const struct compact_rows *switches = &compact->switches, *wakings = &compact->wakings;
	return (size_t)((switches->ends[COLUMN_NAME] - switches->columns[COLUMN_NAME]) +
			(wakings->ends[COLUMN_NAME] - wakings->columns[COLUMN_NAME])) -
	       2 * (size_t)COMPACT_COLUMN_START;
}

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

// Adds a record whose task is cached and whose time delta fits into 28 bits, and whose state or CPU
// into 14. Returns false, and adds nothing, for any other record or if the rows are full.
static ALWAYS_INLINE bool compact_sched_add_fast(struct compact_sched *compact,
						 enum compact_kind kind, const uint8_t *record,
						 uint64_t time, bool big_endian)
{
	struct compact_rows *rows = compact_rows_of(compact, kind);
	const uint8_t *comm = record + rows->layout.comm, *pid = comm + COMM_SIZE;
	const struct compact_task *task =
		&compact->tasks[load_u32(pid, big_endian) % COMPACT_TASK_SLOTS];
	uint64_t delta = time - rows->last_time;
	uint64_t value =
		kind == COMPACT_SWITCH
			? number_load_signed(&rows->layout.state_or_cpu, record, big_endian)
			: load_u32(record + rows->layout.state_or_cpu.offset, big_endian);
	// One branch decides all: this is 0 only if both tasks match and both values are small. No
	// task is cached while the running one is unknown.
	struct task_bytes bytes = task_bytes_at(comm);
	uint64_t mismatch =
		task_bytes_differ(bytes, &task->bytes) | delta >> 28 | value >> 14 |
		compact_running_differs(compact, kind, record, record + PLAN_FAST_PID_OFFSET);
	if (UNLIKELY(mismatch || compact_rows_are_full(rows)))
		return false;
	if (kind == COMPACT_SWITCH)
		compact->running = bytes;

	uint8_t **ends = rows->ends;
	rows->last_time = time;
	ends[COLUMN_TIME] = varint_put28(ends[COLUMN_TIME], delta);
	ends[COLUMN_STATE_OR_CPU] = varint_put14(ends[COLUMN_STATE_OR_CPU], (size_t)value);
	uint8_t *pid_out = ends[COLUMN_PID];
	store_le32(pid_out, task->pid_bytes);
	ends[COLUMN_PID] = pid_out + task->pid_size;
	uint8_t *prio_out = ends[COLUMN_PRIO];
	store_le16(prio_out, task->prio_bytes);
	ends[COLUMN_PRIO] = prio_out + task->prio_size;
	*ends[COLUMN_NAME]++ = task->name;
	if (kind == COMPACT_WAKING)
		ends[COLUMN_FLAGS] =
			varint_put_byte(ends[COLUMN_FLAGS], record[rows->layout.flags]);
	return true;
}
