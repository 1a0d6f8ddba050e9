#include "producer/ftrace/backlog.h"

#include "base/cleanup.h"

static void drop_first(struct page_queue *queue)
{
	struct queued_page *page = queue->first;
	queue->first = page->next;
	if (!queue->first)
		queue->last = NULL;
	free(page);
}

void page_queue_deinit(struct page_queue *queue)
{
	while (queue->first)
		drop_first(queue);
}

void page_queue_add(struct page_queue *queue, const struct page_batch *batch)
{
	FOR_EACH(read, batch->pages, batch->count) {
		struct queued_page *page = xmalloc(sizeof(*page) + read->iov_len + PAGE_SLACK);
		page->next = NULL;
		memcpy(page->bytes, read->iov_base, read->iov_len);
		if (queue->last)
			queue->last->next = page;
		else
			queue->first = page;
		queue->last = page;
		if (!queue->first_new)
			queue->first_new = page;
	}
}

void page_queue_read(struct page_queue *queue, int fd, struct page_batch *batch, size_t page_limit)
{
	for (size_t count = 0; fd >= 0 && count <= page_limit; count += batch->count) {
		page_reader_read(fd, batch);
		page_queue_add(queue, batch);
		if (batch->fault)
			queue->fault = batch->fault;
		if (batch->caught_up)
			break;
	}
}

// Returns the number of the page's records, and leaves the cursor at their end.
static uint64_t walk(const struct page_layout *layout, const uint8_t *page,
		     struct page_cursor *cursor, struct page_loss *loss)
{
	uint64_t count = 0;
	page_open(cursor, layout, page, loss);
	for (struct page_record record;
	     page_next(cursor, layout->big_endian, &record) == PAGE_RECORD;)
		count++;
	return count;
}

struct page_counts page_queue_count(struct page_queue *queue, const struct page_layout *layout,
				    struct dropped_pages *dropped)
{
	struct page_counts counts = { 0 };
	struct page_cursor cursor;
	struct page_loss loss;
	for (struct queued_page *page = TAKE_PTR(queue->first_new); page; page = page->next) {
		counts.records += walk(layout, page->bytes, &cursor, &loss);
		counts.bad_pages += cursor.fault != 0;
		counts.has_overwritten |= loss.happened;
		if (loss.happened && !dropped) {
			counts.marked_lost += loss.count;
			counts.uncounted_marks += !loss.count;
		} else if (loss.happened) {
			for (; queue->first != page; drop_first(queue))
				dropped->records +=
					walk(layout, queue->first->bytes, &cursor, &loss);
			page_clear_loss(layout, page->bytes);
			dropped->until = load_u64(page->bytes, layout->big_endian);
		}
	}
	return counts;
}

uint64_t page_queue_time(const struct page_queue *queue, const struct page_layout *layout,
			 size_t index)
{
	const struct queued_page *page = queue->first;
	for (; page && index; index--)
		page = page->next;
	if (!page)
		return UINT64_MAX;
	struct page_cursor cursor;
	page_open(&cursor, layout, page->bytes, &(struct page_loss){ 0 });
	if (page_next(&cursor, layout->big_endian, &(struct page_record){ 0 }) != PAGE_RECORD)
		return 0;
	return cursor.timestamp;
}

bool page_queue_take(struct page_queue *queue, const struct page_layout *layout, uint64_t time,
		     uint8_t *page)
{
	if (!queue->first || page_queue_time(queue, layout, 0) > time)
		return false;
	if (page_queue_time(queue, layout, 1) > time &&
	    page_split(layout, queue->first->bytes, time, page))
		return true;
	memcpy(page, queue->first->bytes, layout->size);
	drop_first(queue);
	return true;
}

void page_queue_shift(struct page_queue *queue, const struct page_layout *layout, uint64_t offset)
{
	for (struct queued_page *page = queue->first_new; page && offset; page = page->next)
		page_shift(layout, page->bytes, offset);
}

uint64_t page_queue_find_last(const struct page_queue *queue, const struct page_layout *layout,
			      uint16_t id)
{
	uint64_t time = 0;
	for (const struct queued_page *page = queue->first; page; page = page->next) {
		struct page_cursor cursor;
		page_open(&cursor, layout, page->bytes, &(struct page_loss){ 0 });
		for (struct page_record record;
		     page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD;)
			if (load_u16(record.data, layout->big_endian) == id)
				time = cursor.timestamp;
	}
	return time;
}

uint64_t page_queue_drop(struct page_queue *queue, const struct page_layout *layout, uint64_t time)
{
	AUTO_FREE uint8_t *page = xcalloc(1, layout->size + PAGE_SLACK);
	uint64_t count = 0;
	while (page_queue_take(queue, layout, time, page))
		count += walk(layout, page, &(struct page_cursor){ 0 }, &(struct page_loss){ 0 });
	return count;
}
