// Pages that have been taken out of the kernel, and not yet translated: a queue for each CPU.
#pragma once

#include "ftrace/control/counters.h"
#include "ftrace/control/page_reader.h"

struct queued_page {
	struct queued_page *next;
	uint8_t bytes[]; // PAGE_SLACK more follow the page
};

// Set `cpu`, and zero the rest.
struct page_queue {
	uint32_t cpu;
	struct queued_page *first, *last;
	struct queued_page *first_new; // the first that page_queue_count has not seen
	int fault;		       // FTRACE_STATUS_* of a read, which is yet to be reported
};

void page_queue_deinit(struct page_queue *queue);

void page_queue_add(struct page_queue *queue, const struct page_batch *batch);
// Adds all that the descriptor gives, but little more than `page_limit` pages.
void page_queue_read(struct page_queue *queue, int fd, struct page_batch *batch, size_t page_limit);

// Adds `offset` to the times of the new pages.
void page_queue_shift(struct page_queue *queue, const struct page_layout *layout, uint64_t offset);
// The time of the last record of that event, or 0.
uint64_t page_queue_find_last(const struct page_queue *queue, const struct page_layout *layout,
			      uint16_t id);
// Drops the records up to that time, and returns their number.
uint64_t page_queue_drop(struct page_queue *queue, const struct page_layout *layout, uint64_t time);

// The pages that were dropped because a later page says that the kernel has overwritten events.
struct dropped_pages {
	uint64_t records;
	uint64_t until; // the time of that later page; unchanged if there is none
};

// Counts the records and losses of the new pages. Unless `dropped` is NULL, a page's mark of
// overwritten events is no loss: the mark is cleared, and the pages before it are dropped.
struct page_counts page_queue_count(struct page_queue *queue, const struct page_layout *layout,
				    struct dropped_pages *dropped);

// The time of the first record of the page with that index, or UINT64_MAX if there is none.
uint64_t page_queue_time(const struct page_queue *queue, const struct page_layout *layout,
			 size_t index);
// Takes the first page, or its records up to that time, into `page`. False if there are none.
bool page_queue_take(struct page_queue *queue, const struct page_layout *layout, uint64_t time,
		     uint8_t *page);
