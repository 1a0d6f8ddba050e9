#include "ftrace/compact_sched.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "wire/writer.h"

#define NUMBER(name) FTRACE_EVENT_BUNDLE_COMPACT_SCHED_##name

// The odd size keeps the columns' ends out of each other's cache sets.
enum { COLUMN_SIZE = COMPACT_MAX_ROWS * VARINT_MAX_SIZE + 320 };

static const uint8_t switch_numbers[COLUMN_COUNT] = {
	[COLUMN_TIME] = NUMBER(SWITCH_TIMESTAMP),
	[COLUMN_PID] = NUMBER(SWITCH_NEXT_PID),
	[COLUMN_PRIO] = NUMBER(SWITCH_NEXT_PRIO),
	[COLUMN_STATE_OR_CPU] = NUMBER(SWITCH_PREV_STATE),
	[COLUMN_NAME] = NUMBER(SWITCH_NEXT_COMM_INDEX),
};

static const uint8_t waking_numbers[COLUMN_COUNT] = {
	[COLUMN_TIME] = NUMBER(WAKING_TIMESTAMP),
	[COLUMN_PID] = NUMBER(WAKING_PID),
	[COLUMN_PRIO] = NUMBER(WAKING_PRIO),
	[COLUMN_STATE_OR_CPU] = NUMBER(WAKING_TARGET_CPU),
	[COLUMN_NAME] = NUMBER(WAKING_COMM_INDEX),
	[COLUMN_FLAGS] = NUMBER(WAKING_COMMON_FLAGS),
};

static uint8_t *column_start(const struct compact_rows *rows, size_t column)
{
	return rows->memory + column * COLUMN_SIZE;
}

static void rows_clear(struct compact_rows *rows)
{
	for (size_t column = 0; column < COLUMN_COUNT; column++)
		rows->ends[column] = column_start(rows, column);
	rows->last_time = 0;
	rows->count = 0;
}

void compact_sched_init(struct compact_sched *compact)
{
	memset(compact, 0, sizeof(*compact));
	compact->switches.memory = xmalloc((size_t)COLUMN_COUNT * COLUMN_SIZE);
	compact->wakings.memory = xmalloc((size_t)COLUMN_COUNT * COLUMN_SIZE);
	rows_clear(&compact->switches);
	rows_clear(&compact->wakings);
}

void compact_sched_deinit(struct compact_sched *compact)
{
	free(compact->switches.memory);
	free(compact->wakings.memory);
}

static void rows_write(struct compact_rows *rows, const uint8_t *numbers, struct buffer *out)
{
	for (size_t column = 0; column < COLUMN_COUNT; column++) {
		const uint8_t *start = column_start(rows, column);
		if (rows->ends[column] > start)
			wire_bytes(out, numbers[column], start, (size_t)(rows->ends[column] - start));
	}
	rows_clear(rows);
}

void compact_sched_write(struct compact_sched *compact, struct buffer *bundle)
{
	if (!compact->name_count)
		return;
	size_t message = wire_begin(bundle, FTRACE_EVENT_BUNDLE_COMPACT_SCHED);
	FOR_EACH(name, compact->names, compact->name_count) {
		char text[sizeof(*name)];
		store_le64(text, name->words[0]);
		store_le64(text + 8, name->words[1]);
		wire_bytes(bundle, NUMBER(INTERN_TABLE), text, strnlen(text, sizeof(text)));
	}
	rows_write(&compact->switches, switch_numbers, bundle);
	rows_write(&compact->wakings, waking_numbers, bundle);
	wire_end(bundle, message);
	compact->name_count = 0;
	memset(compact->slots, 0, sizeof(compact->slots));
}
