#include "ftrace/control/page_reader.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/cleanup.h"

enum {
	BATCH_BYTES = 64 << 10,
	MIN_PAGES = 4 // at least three are needed to tell that a reader has caught up
};

void page_batch_init(struct page_batch *batch, const struct page_layout *layout)
{
	size_t capacity = MAX(BATCH_BYTES / layout->size, MIN_PAGES);
	*batch = (struct page_batch){ .layout = *layout,
				      .capacity = MIN(capacity, PAGE_BATCH_MAX_PAGES) };
	uint8_t *memory = xcalloc(1, batch->capacity * layout->size + PAGE_SLACK);
	// The kernel gives one page for each read, and readv makes one read of each vector.
	for (size_t i = 0; i < batch->capacity; i++)
		batch->pages[i] = (struct iovec){ memory + i * layout->size, layout->size };
}

void page_batch_deinit(struct page_batch *batch)
{
	free(TAKE_PTR(batch->pages[0].iov_base));
}

static int open_file(const struct tracefs *fs, uint32_t cpu, const char *name)
{
	AUTO_FREE char *path = xasprintf("per_cpu/cpu%" PRIu32 "/%s", cpu, name);
	// Non-blocking, or one idle CPU would stall the loop that serves all the others.
	int fd = openat(fs->fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int page_reader_open(const struct tracefs *fs, uint32_t cpu)
{
	return open_file(fs, cpu, "trace_pipe_raw");
}

int page_reader_open_spare(const struct tracefs *fs, uint32_t cpu)
{
	return open_file(fs, cpu, "snapshot_raw");
}

// ENODEV is an offline CPU; EBUSY and ENOMEM last only as long as a resize or a snapshot.
static bool is_temporary(int error)
{
	return error == EAGAIN || error == EINTR || error == ENODEV || error == EBUSY ||
	       error == ENOMEM;
}

// True if a full batch has nevertheless caught up with the kernel's writer. A busy CPU never lets
// the pipe run dry: each read returns the few events since the one before. One part-filled page
// proves nothing, since the next event may have been too large for it. But then that event opens
// the next page, and the two pages together hold more than one can. So two nearly empty pages in a
// row were both read at the writer's position.
static bool ends_at_writer(const struct page_batch *batch)
{
	const struct iovec *last = &batch->pages[batch->count - 1];
	return page_data_size(&batch->layout, last[-1].iov_base) +
		       page_data_size(&batch->layout, last[0].iov_base) <
	       page_capacity(&batch->layout) / 2;
}

void page_reader_read(int fd, struct page_batch *batch)
{
	ssize_t size = readv(fd, batch->pages, (int)batch->capacity);
	if (size < 0) {
		batch->count = 0;
		batch->caught_up = true;
		batch->fault = is_temporary(errno) ? 0 : FTRACE_STATUS_UNEXPECTED_READ_ERROR;
		return;
	}
	batch->count = (size_t)size / batch->layout.size;
	batch->caught_up = batch->count < batch->capacity || ends_at_writer(batch);
	batch->fault = (size_t)size % batch->layout.size ? FTRACE_STATUS_PARTIAL_PAGE_READ : 0;
}
