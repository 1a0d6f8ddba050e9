#include "producer/ftrace/clock_step.h"

#include "base/alloc.h"

struct page_times {
	struct queued_page *page;
	uint64_t last;		 // of its records
	uint64_t gap, gap_start; // the longest time without a record that ends in the page
};

// `last` is the time of the record before the page.
static struct page_times times_of(struct queued_page *page, const struct page_layout *layout,
				  uint64_t last)
{
	struct page_times times = { page, last, 0, 0 };
	struct page_cursor cursor;
	page_open(&cursor, layout, page->bytes, &(struct page_loss){ 0 });
	while (page_next(&cursor, layout->big_endian, &(struct page_record){ 0 }) == PAGE_RECORD) {
		if (cursor.timestamp > times.last + times.gap) {
			times.gap = cursor.timestamp - times.last;
			times.gap_start = times.last;
		}
		times.last = cursor.timestamp;
	}
	return times;
}

// Moves the records after the page's longest gap back, and into a new page that follows it.
static void move_back(struct page_queue *queue, const struct page_layout *layout,
		      struct page_times times, uint64_t step)
{
	struct queued_page *head = times.page;
	struct queued_page *tail = xcalloc(1, sizeof(*tail) + layout->size + PAGE_SLACK);
	memcpy(tail, head, sizeof(*tail) + layout->size);
	page_split(layout, tail->bytes, times.gap_start, head->bytes);
	page_shift(layout, tail->bytes, -step);
	head->next = tail;
	if (queue->last == head)
		queue->last = tail;
}

void clock_step_undo(struct page_queue *queue, const struct page_layout *layout, uint64_t now)
{
	struct page_times earlier = { 0 };
	for (struct queued_page *page = queue->first_new, *next; page; page = next) {
		next = page->next;
		// With no record before it, the first page can have a suspend only between two of
		// its own.
		struct page_times times = times_of(
			page, layout,
			earlier.page ? earlier.last : load_u64(page->bytes, layout->big_endian));
		uint64_t limit = next ? load_u64(next->bytes, layout->big_endian) : now;
		uint64_t step = times.last - MIN(times.last, limit);
		// The suspend is longer than the step. It is in this page, or ended in the one
		// before.
		if (step && times.gap > step) {
			move_back(queue, layout, times, step);
		} else if (step && earlier.gap > step) {
			move_back(queue, layout, earlier, step);
			page_shift(layout, page->bytes, -step);
		}
		earlier = step ? (struct page_times){ page, limit, 0, 0 } : times;
	}
}
