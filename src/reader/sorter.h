// Puts records in the order of their times, and equal ones in the order in which they came. What
// does not fit in a fixed amount of memory waits in a temporary file.
//
// Records mostly arrive in long ascending runs. Each run becomes a batch, and a heap merges the
// batches. A batch is a buffer of records, each padded to a multiple of 8 bytes:
//
//   | struct record | body | padding | struct record | body | padding |
#pragma once

#include "base/failure.h"
#include "base/heap.h"
#include "base/span.h"

enum {
	RECORD_SLACK = 16
};

// The header of a record. In a record that sorter_take returns, at least RECORD_SLACK readable
// bytes follow the body, so that a decoder can load whole words.
struct record {
	uint64_t time;
	uint32_t size; // of the body
	uint32_t type;
	uint32_t tid;
	uint16_t cpu, origin;
};

// A zeroed struct is empty.
struct sorter {
	struct buffer filling; // the batch that records are added to
	uint64_t last_time;    // of the last record in `filling`
	bool is_disordered;    // `filling` needs sorting
	struct heap batches;   // the finished ones, by the time of their next record
	uint64_t batch_count;  // ever finished; it orders batches whose times are equal
	size_t held_bytes;     // of the batches in memory
	size_t stored_count;   // of the batches in the file
	bool has_given;	       // the first batch has given a record, so its time in the heap is old
	bool is_one_of_many;   // it is not the first machine's, and may hold less in memory
	bool has_file;
	int fd;
	uint64_t file_size;
	int error; // the first negative errno; nothing comes out after it
	struct failure failure;
};

void sorter_deinit(struct sorter *sorter);

// The slow path of sorter_open. It ends the batch if that is due, and makes room.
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
	// The members are copied one by one. The caller has just stored them, and a copy of the
	// whole struct would be a wide load that stalls on those narrow stores.
	struct record *added = (struct record *)(filling->data + filling->size);
	added->time = record->time;
	added->type = record->type;
	added->tid = record->tid;
	added->cpu = record->cpu;
	added->origin = record->origin;
	return (uint8_t *)(added + 1);
}

// Finishes the record that sorter_open started. `end` is the end of its body.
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

// Removes and returns the earliest record if it is before `until`, and else returns NULL. An
// `until` of UINT64_MAX takes any record. The record lasts until the next call.
const struct record *sorter_take(struct sorter *sorter, uint64_t until);
