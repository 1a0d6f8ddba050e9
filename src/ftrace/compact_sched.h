// Perfetto's column-wise encoding of sched_switch and sched_waking, for one bundle.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/plan.h"
#include "wire/varint.h"

enum {
	COMPACT_MAX_ROWS = 2048,
	COMPACT_MAX_NAMES = 128, // so an index is one byte
	COMPACT_NAME_SLOTS = 512,
};

enum compact_column {
	COLUMN_TIME,
	COLUMN_PID,
	COLUMN_PRIO,
	COLUMN_STATE_OR_CPU,
	COLUMN_NAME,
	COLUMN_FLAGS, // wakings only
	COLUMN_COUNT,
};

struct compact_rows {
	uint8_t *ends[COLUMN_COUNT];
	uint64_t last_time;
	size_t count;
	uint8_t *memory;
};

// A thread's name as two little-endian words, zero after its end.
struct compact_name {
	uint64_t words[2];
};

struct compact_sched {
	struct compact_rows switches, wakings;
	size_t name_count;
	uint8_t slots[COMPACT_NAME_SLOTS]; // by hash, one more than an index into the names
	struct compact_name names[COMPACT_MAX_NAMES];
};

void compact_sched_init(struct compact_sched *compact);
void compact_sched_deinit(struct compact_sched *compact);

// Appends the bundle's compact_sched field, if there are rows, and starts afresh.
void compact_sched_write(struct compact_sched *compact, struct buffer *bundle);

// All ones up to the word's first zero byte, which may be past its end.
static ALWAYS_INLINE uint64_t compact_text_mask(uint64_t word)
{
	uint64_t nuls = (word - UINT64_C(0x0101010101010101)) & ~word & UINT64_C(0x8080808080808080);
	return (nuls & -nuls) - 1;
}

static ALWAYS_INLINE uint8_t compact_intern(struct compact_sched *compact, const uint8_t *comm)
{
	// The kernel leaves the tail of an earlier name after the NUL.
	uint64_t low = load_u64(comm, false), high = load_u64(comm + 8, false);
	uint64_t low_mask = compact_text_mask(low);
	low &= low_mask;
	high &= compact_text_mask(high) & -(low_mask >> 63);

	size_t at = (size_t)((low + 31 * high) * UINT64_C(0x9e3779b97f4a7c15) >> 55);
	for (; compact->slots[at]; at = (at + 1) % COMPACT_NAME_SLOTS) {
		uint8_t index = (uint8_t)(compact->slots[at] - 1);
		if (LIKELY(compact->names[index].words[0] == low &&
			   compact->names[index].words[1] == high))
			return index;
	}
	compact->names[compact->name_count++] = (struct compact_name){ { low, high } };
	compact->slots[at] = (uint8_t)compact->name_count;
	return (uint8_t)(compact->name_count - 1);
}

// False if the bundle can take no more after this one.
static ALWAYS_INLINE bool compact_sched_add(struct compact_sched *compact,
					    const struct compact_steps *steps, enum compact_kind kind,
					    const uint8_t *record, uint64_t time, bool big_endian)
{
	struct compact_rows *rows = kind == COMPACT_SWITCH ? &compact->switches : &compact->wakings;
	uint8_t **ends = rows->ends;
	uint64_t pid = number_load(&steps->pid, record, big_endian);
	uint64_t prio = number_load(&steps->prio, record, big_endian);
	uint64_t state_or_cpu = number_load(&steps->state_or_cpu, record, big_endian);
	uint8_t name = compact_intern(compact, record + steps->comm_offset);

	ends[COLUMN_TIME] = varint_put(ends[COLUMN_TIME], time - rows->last_time);
	rows->last_time = time;
	ends[COLUMN_PID] = varint_put(ends[COLUMN_PID], pid);
	ends[COLUMN_PRIO] = varint_put_small(ends[COLUMN_PRIO], prio);
	*ends[COLUMN_NAME]++ = name;
	if (kind == COMPACT_SWITCH) {
		ends[COLUMN_STATE_OR_CPU] = varint_put(ends[COLUMN_STATE_OR_CPU], state_or_cpu);
	} else {
		ends[COLUMN_STATE_OR_CPU] = varint_put_small(ends[COLUMN_STATE_OR_CPU], state_or_cpu);
		ends[COLUMN_FLAGS] = varint_put_small(ends[COLUMN_FLAGS],
						      number_load(&steps->flags, record, big_endian));
	}
	return ++rows->count < COMPACT_MAX_ROWS && compact->name_count < COMPACT_MAX_NAMES;
}
