// readv is wrapped at link time, since no file can be made to fail as the kernel's pipe does.
#include "unit.h"

#include "base/cleanup.h"
#include "ftrace/control/page_reader.h"

static const struct page_layout layout = { 4096, 8, false };
static int read_error;
static uint64_t data_sizes[PAGE_BATCH_MAX_PAGES];

ssize_t fake_readv(int fd, const struct iovec *pages, int count) __asm__("__wrap_readv");

ssize_t fake_readv(int fd, const struct iovec *pages, int count)
{
	(void)fd;
	errno = read_error;
	for (int i = 0; i < count; i++)
		store_le64((uint8_t *)pages[i].iov_base + 8, data_sizes[i]);
	return read_error ? -1 : (ssize_t)((size_t)count * layout.size);
}

static struct page_batch read_batch(int error, uint64_t next_to_last, uint64_t last)
{
	struct page_batch batch;
	page_batch_init(&batch, &layout);
	read_error = error;
	data_sizes[batch.capacity - 2] = next_to_last;
	data_sizes[batch.capacity - 1] = last;
	page_reader_read(-1, &batch);
	page_batch_deinit(&batch);
	return batch;
}

TEST(an_offline_or_busy_buffer_is_no_fault)
{
	static const int errors[] = { EAGAIN, ENODEV, EBUSY, ENOMEM, EINTR };
	FOR_EACH(error, errors, ARRAY_SIZE(errors)) {
		struct page_batch batch = read_batch(*error, 0, 0);
		assert_int_equal(batch.fault, 0);
		assert_int_equal(batch.count, 0);
		assert_true(batch.caught_up);
	}
	assert_int_equal(read_batch(EIO, 0, 0).fault, FTRACE_STATUS_UNEXPECTED_READ_ERROR);
}

TEST(a_page_left_part_filled_by_a_large_event_is_not_the_end)
{
	assert_false(read_batch(0, 4000, 100).caught_up);
	assert_false(read_batch(0, 100, 4000).caught_up);
	assert_true(read_batch(0, 100, 100).caught_up);
}
