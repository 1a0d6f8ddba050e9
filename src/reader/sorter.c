#include "reader/sorter.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/scratch.h"

enum {
	// When the time goes back, a batch ends. One below this size goes on, and is sorted later.
	MIN_BATCH_BYTES = 8 << 10,
	MEMORY_BYTES = 16 << 20,
	SMALL_MEMORY_BYTES = 1 << 20,
	// A stored batch is read back in pieces, since very many may overlap in time.
	PIECE_BYTES = 16 << 10,
};

// Records in order.
struct batch {
	struct buffer bytes;
	size_t taken;	      // the offset of the next record in `bytes`
	bool is_stored;	      // in the file, so that `bytes` has only a piece of the batch
	uint64_t offset, end; // the range of the file that is still to be read
};

static void free_batch(struct sorter *sorter, struct batch *batch)
{
	if (batch->is_stored)
		sorter->stored_count--;
	else
		sorter->held_bytes -= batch->bytes.capacity;
	buffer_deinit(&batch->bytes);
	free(batch);
}

void sorter_deinit(struct sorter *sorter)
{
	FOR_EACH(entry, sorter->batches.entries, sorter->batches.count)
		free_batch(sorter, entry->item);
	heap_deinit(&sorter->batches);
	buffer_deinit(&sorter->filling);
	if (sorter->has_file)
		close(sorter->fd);
}

static void sort_filling(struct sorter *sorter)
{
	AUTO(heap_deinit) struct heap order = { 0 };
	struct buffer *filling = &sorter->filling, sorted = { 0 };
	for (size_t at = 0; at < filling->size;) {
		struct record *record = (struct record *)(filling->data + at);
		heap_push(&order, (struct heap_entry){ record->time, at, record });
		at += record_stride(record->size);
	}
	buffer_reserve(&sorted, filling->size + RECORD_SLACK);
	for (; order.count; heap_pop(&order)) {
		const struct record *record = order.entries->item;
		buffer_append(&sorted, record, record_stride(record->size));
	}
	buffer_deinit(filling);
	*filling = sorted;
}

// Writes the records of `filling` to the temporary file, as the contents of `batch`.
static void store(struct sorter *sorter, struct batch *batch)
{
	if (!sorter->has_file) {
		sorter->fd = scratch_open(&sorter->failure);
		sorter->has_file = sorter->fd >= 0;
		sorter->error = MIN(sorter->fd, 0);
	}
	// Once every stored batch has been read, the file is used again from its start.
	if (sorter->has_file && !sorter->stored_count)
		sorter->file_size = (uint64_t)lseek(sorter->fd, 0, SEEK_SET);
	int result = 0;
	if (!sorter->error)
		result = fd_write_all(sorter->fd, sorter->filling.data, sorter->filling.size);
	if (result < 0)
		sorter->error = fail(&sorter->failure, -result,
				     "cannot sort the events in %s (set TMPDIR)", scratch_folder());
	batch->is_stored = true;
	batch->offset = sorter->file_size;
	sorter->file_size += sorter->filling.size;
	batch->end = sorter->file_size;
	sorter->stored_count++;
}

static void end_batch(struct sorter *sorter)
{
	struct buffer *filling = &sorter->filling;
	if (sorter->is_disordered)
		sort_filling(sorter);
	uint64_t time = ((const struct record *)filling->data)->time;
	struct batch *batch = xcalloc(1, sizeof(*batch));
	if (sorter->held_bytes + filling->size >
	    (sorter->is_one_of_many ? SMALL_MEMORY_BYTES : MEMORY_BYTES)) {
		store(sorter, batch);
	} else if (filling->size < filling->capacity / 2) {
		// A small batch is copied, so that it does not keep the large buffer.
		buffer_reserve(&batch->bytes, filling->size + RECORD_SLACK);
		buffer_append(&batch->bytes, filling->data, filling->size);
	} else {
		buffer_reserve(filling, RECORD_SLACK);
		batch->bytes = *filling;
		*filling = (struct buffer){ 0 };
	}
	sorter->held_bytes += batch->bytes.capacity;
	heap_push(&sorter->batches, (struct heap_entry){ time, sorter->batch_count++, batch });
	filling->size = 0;
	sorter->is_disordered = false;
	sorter->last_time = 0;
}

void sorter_prepare(struct sorter *sorter, uint64_t time, size_t room)
{
	size_t size = sorter->filling.size;
	bool goes_back = time < sorter->last_time;
	if (size >= SORTER_BATCH_BYTES ||
	    (goes_back && !sorter->is_disordered && size >= MIN_BATCH_BYTES))
		end_batch(sorter);
	else if (goes_back)
		sorter->is_disordered = true;
	size_t usual = sorter->filling.size ? 0 : SORTER_BATCH_BYTES + MIN_BATCH_BYTES;
	buffer_reserve(&sorter->filling, MAX(record_stride(room), usual));
}

// Reads from the file until a stored batch has `size` bytes in memory, from its next record on.
// Returns false if it has fewer left.
static bool load(struct sorter *sorter, struct batch *batch, size_t size)
{
	if (batch->bytes.size - batch->taken >= size)
		return true;
	buffer_consume(&batch->bytes, batch->taken);
	batch->taken = 0;
	size_t wanted = (size_t)MIN(MAX(size, PIECE_BYTES), batch->end - batch->offset);
	buffer_reserve(&batch->bytes, wanted + RECORD_SLACK);
	if (file_read_at(sorter->fd, batch->offset, wanted, &batch->bytes) < wanted)
		sorter->error = fail(&sorter->failure, EIO, "cannot read back a file in %s",
				     scratch_folder());
	batch->offset += wanted;
	return batch->bytes.size >= size;
}

static ALWAYS_INLINE const struct record *record_at(const struct batch *batch)
{
	return (const struct record *)(batch->bytes.data + batch->taken);
}

// The batch's next record, or NULL at its end.
static ALWAYS_INLINE const struct record *head_of(struct sorter *sorter, struct batch *batch)
{
	if (LIKELY(!batch->is_stored))
		return batch->taken < batch->bytes.size ? record_at(batch) : NULL;
	if (!load(sorter, batch, sizeof(struct record)) ||
	    !load(sorter, batch, record_stride(record_at(batch)->size)))
		return NULL;
	return record_at(batch);
}

const struct record *sorter_take(struct sorter *sorter, uint64_t until)
{
	struct heap *batches = &sorter->batches;
	// The batch of the previous record moves on only now, because that may free the record.
	if (sorter->has_given) {
		struct batch *batch = batches->entries->item;
		const struct record *next = head_of(sorter, batch);
		if (next) {
			heap_delay_first(batches, next->time);
		} else {
			heap_pop(batches);
			free_batch(sorter, batch);
		}
		sorter->has_given = false;
	}
	if (UNLIKELY(sorter->filling.size))
		end_batch(sorter);
	if (sorter->error || !batches->count ||
	    (batches->entries->time >= until && until != UINT64_MAX))
		return NULL;
	struct batch *batch = batches->entries->item;
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the batch that was freed has left the heap
	const struct record *record = head_of(sorter, batch);
	if (!record)
		return NULL;
	batch->taken += record_stride(record->size);
	sorter->has_given = true;
	return record;
}
