#include "producer/ftrace/clock_step.h"

#include "base/alloc.h"

struct page_times {
	uint64_t last;		 // of its records
	uint64_t gap, gap_start; // the longest time without a record that ends in the page
};

// `last` is the time of the record before the page.
static struct page_times times_of(const uint8_t *page, const struct page_layout *layout,
				  uint64_t last)
{
	struct page_times times = { last, 0, 0 };
	struct page_cursor cursor;
	page_open(&cursor, layout, page, &(struct page_loss){ 0 });
	while (page_next(&cursor, layout->big_endian, &(struct page_record){ 0 }) == PAGE_RECORD) {
		if (cursor.timestamp > times.last + times.gap) {
			times.gap = cursor.timestamp - times.last;
			times.gap_start = times.last;
		}
		times.last = cursor.timestamp;
	}
	return times;
}

// Moves the records after that time back, and into a new page that follows it.
static void move_back(struct page_queue *queue, const struct page_layout *layout,
		      struct queued_page *head, uint64_t time, uint64_t step)
{
	struct queued_page *tail = xcalloc(1, sizeof(*tail) + layout->size + PAGE_SLACK);
	memcpy(tail, head, sizeof(*tail) + layout->size);
	page_split(layout, tail->bytes, time, head->bytes);
	page_shift(layout, tail->bytes, -step);
	head->next = tail;
	if (queue->last == head)
		queue->last = tail;
}

uint64_t clock_step_follow(struct clock_step *step, const struct page_layout *layout, uint8_t *page)
{
	if (LIKELY(!step->size) || load_u64(page, layout->big_endian) != step->last)
		return 0;
	step->last = times_of(page, layout, step->last).last;
	page_shift(layout, page, -step->size);
	return step->size;
}

void clock_step_undo(struct clock_step *step, struct page_queue *queue,
		     const struct page_layout *layout, struct resume_step known, uint64_t now)
{
	struct page_times earlier = { 0 };
	for (struct queued_page *page = queue->first_new, *next, *previous = NULL; page;
	     previous = page, page = next) {
		next = page->next;
		uint64_t moved = clock_step_follow(step, layout, page->bytes);
		// With no record before it, the first page can have a suspend only between two of
		// its own.
		struct page_times times = times_of(
			page->bytes, layout,
			previous ? earlier.last : load_u64(page->bytes, layout->big_endian));
		uint64_t claimed = times.last + moved;
		// No record is later than the next page, or than its own reading.
		uint64_t limit = next ? load_u64(next->bytes, layout->big_endian) : now;
		uint64_t size = times.last - MIN(times.last, limit);
		// The suspend is longer than the step. It is in this page, or ended in the one
		// before.
		if (known.size && claimed > known.last_before) {
			size = MAX(size, known.size);
			move_back(queue, layout, page, known.last_before - moved, size);
			known.size = claimed < known.resume ? known.size : 0;
		} else if (size && times.gap > size) {
			move_back(queue, layout, page, times.gap_start, size);
		} else if (size && previous && earlier.gap > size) {
			move_back(queue, layout, previous, earlier.gap_start, size);
			page_shift(layout, page->bytes, -size);
		} else {
			size = 0;
		}
		if (size)
			*step = (struct clock_step){ moved + size, claimed };
		earlier = moved + size ? (struct page_times){ times.last - size, 0, 0 } : times;
	}
}
