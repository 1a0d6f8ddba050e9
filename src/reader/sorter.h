// Puts records in the order of their times, and equal ones in the order in which they came. What
// does not fit in a fixed amount of memory waits in a temporary file.
#pragma once

#include "base/failure.h"
#include "base/heap.h"
#include "base/span.h"

enum {
	RECORD_SLACK = 16
};

// Its body follows it, and in one that the sorter gives, at least RECORD_SLACK readable bytes.
struct record {
	uint64_t time;
	uint32_t size; // of the body
	uint32_t type;
	uint32_t tid;
	uint16_t cpu, instance;
};

// A zeroed struct is empty.
struct sorter {
	struct buffer filling; // the batch that records are added to
	uint64_t last_time;
	bool is_disordered;
	struct heap batches;
	uint64_t batch_count;
	size_t held_bytes, stored_count;
	bool has_given; // a record of the first batch, which has yet to move on
	bool has_file;
	int fd;
	uint64_t file_size;
	int error; // the first negative errno; nothing comes out after it
	struct failure failure;
};

void sorter_deinit(struct sorter *sorter);

// For the two functions below.
void sorter_prepare(struct sorter *sorter, uint64_t time, size_t room);
enum {
	SORTER_BATCH_BYTES = 128 << 10
};

static inline size_t record_stride(size_t body_size)
{
	return sizeof(struct record) + (body_size + 7) / 8 * 8;
}

// Starts a record, and returns where up to `room` bytes of its body go.
static inline uint8_t *sorter_open(struct sorter *sorter, const struct record *record, size_t room)
{
	struct buffer *filling = &sorter->filling;
	if (UNLIKELY(record->time < sorter->last_time || filling->size >= SORTER_BATCH_BYTES ||
		     filling->capacity - filling->size < record_stride(room)))
		sorter_prepare(sorter, record->time, room);
	sorter->last_time = record->time;
	// One wide load would wait for the narrow stores that have just filled the record in.
	struct record *added = (struct record *)(filling->data + filling->size);
	added->time = record->time;
	added->type = record->type;
	added->tid = record->tid;
	added->cpu = record->cpu;
	added->instance = record->instance;
	return (uint8_t *)(added + 1);
}

static inline void sorter_close(struct sorter *sorter, const uint8_t *end)
{
	struct record *record = (struct record *)(sorter->filling.data + sorter->filling.size);
	record->size = (uint32_t)(end - (const uint8_t *)(record + 1));
	sorter->filling.size += record_stride(record->size);
}

static inline void sorter_add(struct sorter *sorter, const struct record *record, struct span body)
{
	uint8_t *out = sorter_open(sorter, record, body.size);
	sorter_close(sorter, body.size ? mempcpy(out, body.data, body.size) : out);
}

// The earliest record if it is before `until`, which UINT64_MAX always is; else NULL. It lasts
// until the next call.
const struct record *sorter_take(struct sorter *sorter, uint64_t until);
