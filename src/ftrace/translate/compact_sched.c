#include "ftrace/translate/compact_sched.h"

#include <string.h>

#include "wire/writer.h"

#define NUMBER(name) FTRACE_EVENT_BUNDLE_COMPACT_SCHED_##name

static const uint8_t switch_numbers[COLUMN_COUNT] = {
	[COLUMN_TIME] = NUMBER(SWITCH_TIMESTAMP),
	[COLUMN_PID] = NUMBER(SWITCH_NEXT_PID),
	[COLUMN_PRIO] = NUMBER(SWITCH_NEXT_PRIO),
	[COLUMN_NAME] = NUMBER(SWITCH_NEXT_COMM_INDEX),
	[COLUMN_STATE_OR_CPU] = NUMBER(SWITCH_PREV_STATE),
};

static const uint8_t waking_numbers[COLUMN_COUNT] = {
	[COLUMN_TIME] = NUMBER(WAKING_TIMESTAMP),
	[COLUMN_PID] = NUMBER(WAKING_PID),
	[COLUMN_PRIO] = NUMBER(WAKING_PRIO),
	[COLUMN_NAME] = NUMBER(WAKING_COMM_INDEX),
	[COLUMN_STATE_OR_CPU] = NUMBER(WAKING_TARGET_CPU),
	[COLUMN_FLAGS] = NUMBER(WAKING_COMMON_FLAGS),
};

static void rows_clear(struct compact_rows *rows)
{
	for (size_t column = 0; column < COLUMN_COUNT; column++)
		rows->ends[column] = rows->columns[column] + COMPACT_COLUMN_START;
	rows->last_time = 0;
}

void compact_sched_init(struct compact_sched *compact)
{
	rows_clear(&compact->switches);
	rows_clear(&compact->wakings);
	compact->name_count = 0;
	memset(compact->name_slots, 0, sizeof(compact->name_slots));
	// An empty entry must match no record. A zeroed one has pid 0, which is only ever looked up
	// in entry 0, so that entry gets a pid that belongs elsewhere.
	memset(compact->tasks, 0, sizeof(compact->tasks));
	compact->tasks[0].bytes.pid_and_prio = UINT64_MAX;
	compact->knows_running = false;
}

// Returns the index of the name, which is added if it is new.
static uint8_t intern(struct compact_sched *compact, const uint8_t *comm)
{
	// The kernel leaves the tail of an earlier name after the NUL.
	struct compact_name name = { 0 };
	memcpy(name.words, comm, strnlen((const char *)comm, sizeof(name)));

	// The top 9 bits of a multiplicative hash choose among the 512 slots.
	size_t at =
		(size_t)((name.words[0] + 31 * name.words[1]) * UINT64_C(0x9e3779b97f4a7c15) >> 55);
	for (; compact->name_slots[at]; at = (at + 1) % COMPACT_NAME_SLOTS) {
		uint8_t index = (uint8_t)(compact->name_slots[at] - 1);
		if (memcmp(&compact->names[index], &name, sizeof(name)) == 0)
			return index;
	}
	compact->names[compact->name_count++] = name;
	compact->name_slots[at] = (uint8_t)compact->name_count;
	return (uint8_t)(compact->name_count - 1);
}

// Returns the size of the varint.
static uint8_t append(struct compact_rows *rows, enum compact_column column, uint64_t value)
{
	uint8_t *start = rows->ends[column];
	rows->ends[column] = varint_put(start, value);
	return (uint8_t)(rows->ends[column] - start);
}

static uint64_t load_int32(const uint8_t *from, bool big_endian)
{
	return sign_extend(load_u32(from, big_endian), sizeof(int32_t));
}

static void add_row(struct compact_sched *compact, struct compact_rows *rows, const uint8_t *record,
		    uint64_t time, bool big_endian)
{
	const struct compact_layout *layout = &rows->layout;
	const uint8_t *comm = record + layout->comm;
	uint64_t pid = load_int32(comm + COMM_SIZE, big_endian);
	uint8_t pid_size = append(rows, COLUMN_PID, pid);
	uint8_t prio_size = append(rows, COLUMN_PRIO, load_int32(comm + COMM_SIZE + 4, big_endian));
	const struct compact_task task = {
		.bytes = task_bytes_at(comm),
		.pid_bytes = load_u32(rows->ends[COLUMN_PID] - pid_size, false),
		.prio_bytes = load_u16(rows->ends[COLUMN_PRIO] - prio_size, false),
		.pid_size = pid_size,
		.prio_size = prio_size,
		.name = intern(compact, comm),
	};
	if (pid_size <= sizeof(task.pid_bytes) && prio_size <= sizeof(task.prio_bytes))
		compact->tasks[pid % COMPACT_TASK_SLOTS] = task;

	append(rows, COLUMN_NAME, task.name);
	append(rows, COLUMN_TIME, time - rows->last_time);
	append(rows, COLUMN_STATE_OR_CPU,
	       number_load_signed(&layout->state_or_cpu, record, big_endian));
	if (layout->kind == COMPACT_WAKING)
		append(rows, COLUMN_FLAGS, record[layout->flags]);
	rows->last_time = time;
}

bool compact_sched_add(struct compact_sched *compact, struct compact_rows *rows,
		       const uint8_t *record, const uint8_t *pid, uint64_t time, bool must_be_full,
		       bool big_endian)
{
	bool is_row = !must_be_full && compact->knows_running &&
		      !compact_running_differs(compact, rows->layout.kind, record, pid);
	if (is_row)
		add_row(compact, rows, record, time, big_endian);
	if (rows->layout.kind == COMPACT_SWITCH) {
		compact->running = task_bytes_at(record + rows->layout.comm);
		compact->knows_running = true;
	}
	return is_row;
}

// Puts the tag and length before each column that is not empty, and returns how many there are.
static size_t list_columns(struct compact_rows *rows, const uint8_t *numbers, struct span *pieces)
{
	size_t count = 0;
	for (size_t column = 0; column < COLUMN_COUNT; column++) {
		uint8_t *start = rows->columns[column] + COMPACT_COLUMN_START;
		size_t size = (size_t)(rows->ends[column] - start);
		if (!size)
			continue;
		uint8_t header[1 + VARINT_MAX_SIZE];
		header[0] = (uint8_t)WIRE_TAG(numbers[column], WIRE_DELIMITED);
		size_t header_size = (size_t)(varint_put(header + 1, size) - header);
		memcpy(start - header_size, header, header_size);
		pieces[count++] = (struct span){ start - header_size, header_size + size };
	}
	return count;
}

size_t compact_sched_write(struct compact_sched *compact, struct buffer *bundle,
			   struct span pieces[COMPACT_MAX_PIECES])
{
	compact->knows_running = false;
	if (!compact->name_count)
		return 0;
	size_t count = list_columns(&compact->switches, switch_numbers, pieces);
	count += list_columns(&compact->wakings, waking_numbers, pieces + count);

	// Each name takes a byte for its tag and one for its length.
	size_t size = spans_size(pieces, count);
	FOR_EACH(name, compact->names, compact->name_count)
		size += 2 + strnlen((const char *)name->words, sizeof(*name));
	wire_header(bundle, FTRACE_EVENT_BUNDLE_COMPACT_SCHED, size);
	FOR_EACH(name, compact->names, compact->name_count) {
		const char *text = (const char *)name->words;
		wire_bytes(bundle, NUMBER(INTERN_TABLE), text, strnlen(text, sizeof(*name)));
	}
	compact_sched_init(compact);
	return count;
}
