// Reads pages from a CPU's trace_pipe_raw, a whole batch with each system call.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "ftrace/control/tracefs.h"

enum {
	PAGE_BATCH_MAX_PAGES = 16
};

// One batch serves all of an instance's CPUs.
struct page_batch {
	struct page_layout layout;
	struct iovec pages[PAGE_BATCH_MAX_PAGES];
	size_t capacity;

	// The outcome of the latest read.
	size_t count;
	bool caught_up; // everything written before the read has now been read
	int fault;	// FTRACE_STATUS_* of what followed the pages, or 0
};

void page_batch_init(struct page_batch *batch, const struct page_layout *layout);
void page_batch_deinit(struct page_batch *batch); // accepts a zeroed struct

// Each gives a non-blocking descriptor, or a negative errno. The second reads the buffer that a
// write to `snapshot` has swapped out.
int page_reader_open(const struct tracefs *fs, uint32_t cpu);
int page_reader_open_spare(const struct tracefs *fs, uint32_t cpu);

// Never blocks. Replaces the batch's pages and outcome. PAGE_SLACK readable bytes follow each page.
void page_reader_read(int fd, struct page_batch *batch);
