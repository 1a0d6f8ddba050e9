#include "producer/ftrace/suspend.h"

#include "base/cleanup.h"
#include "ftrace/format/printk_formats.h"

void held_pages_deinit(struct held_pages *held)
{
	buffer_deinit(&held->bytes);
	numbers_deinit(&held->cpus);
}

void held_pages_add(struct held_pages *held, uint32_t cpu, const struct page_batch *batch)
{
	FOR_EACH(page, batch->pages, batch->count) {
		buffer_append(&held->bytes, page->iov_base, batch->layout.size);
		*APPEND(held->cpus.items, held->cpus.count) = cpu;
	}
	buffer_reserve(&held->bytes, PAGE_SLACK);
}

void held_pages_read(struct held_pages *held, uint32_t cpu, int fd, struct page_batch *batch,
		     size_t page_limit)
{
	size_t pages = 0;
	do {
		page_reader_read(fd, batch);
		held_pages_add(held, cpu, batch);
		pages += batch->count;
	} while (!batch->caught_up && pages < page_limit);
}

struct resume_finder {
	struct event_format format;
	struct printk_formats strings;
	const struct field_format *action, *start;
};

static void finder_deinit(struct resume_finder *finder)
{
	format_deinit(&finder->format);
	printk_formats_deinit(&finder->strings);
}

// The first event after the clocks have started again: after a suspend to memory or disk, and after
// one to idle.
static bool is_resume(const struct resume_finder *finder, struct page_record record,
		      bool big_endian)
{
	const struct field_format *action = finder->action, *start = finder->start;
	if (load_u16(record.data, big_endian) != finder->format.id ||
	    record.size < MAX(action->offset + action->size, start->offset + 1))
		return false;
	const char *wanted = record.data[start->offset] ? "syscore_resume" : "timekeeping_freeze";
	uint64_t address = load_uint(record.data + action->offset, action->size, big_endian);
	return span_equal(printk_formats_find(&finder->strings, address),
			  (struct span){ wanted, strlen(wanted) });
}

void held_pages_find_resume(const struct held_pages *held, struct control *control)
{
	const struct page_layout *layout = &control->layout;
	AUTO(finder_deinit) struct resume_finder finder = { 0 };
	if (tracefs_load_format(&control->fs, layout, SUSPEND_GROUP, SUSPEND_EVENT, &finder.format,
				&(struct failure){ 0 }) < 0)
		return;
	finder.action = format_field(&finder.format, "action");
	finder.start = format_field(&finder.format, "start");
	if (!finder.action || !finder.start || finder.action->size != layout->long_size)
		return;
	tracefs_load_strings(&control->fs, &finder.strings);

	struct instance_clock *clock = &control->clock;
	struct resume_times earliest = { .resume = UINT64_MAX }, seen = { 0 };
	for (size_t i = 0; i < held->cpus.count; i++) {
		if (i && held->cpus.items[i] != held->cpus.items[i - 1])
			seen = (struct resume_times){ 0 };
		struct page_cursor cursor;
		struct page_record record;
		page_open(&cursor, layout, held->bytes.data + i * layout->size,
			  &(struct page_loss){ 0 });
		while (page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD) {
			seen.resume = instance_clock_ns(clock, cursor.timestamp);
			if (seen.resume <= clock->last_time)
				seen = (struct resume_times){ seen.resume, seen.resume, 0 };
			else if (!seen.first_future)
				seen.first_future = seen.resume;
			if (seen.resume < earliest.resume &&
			    is_resume(&finder, record, layout->big_endian))
				earliest = seen;
		}
	}
	if (earliest.resume != UINT64_MAX)
		instance_clock_set_resume(clock, earliest);
}

bool held_pages_give(struct held_pages *held, struct page_batch *batch, uint32_t *cpu)
{
	if (held->given == held->cpus.count) {
		held->given = held->cpus.count = held->bytes.size = 0;
		return false;
	}
	size_t size = batch->layout.size;
	*cpu = held->cpus.items[held->given];
	for (batch->count = 0; batch->count < batch->capacity && held->given < held->cpus.count &&
			       held->cpus.items[held->given] == *cpu;
	     batch->count++)
		memcpy(batch->pages[batch->count].iov_base, held->bytes.data + held->given++ * size,
		       size);
	return true;
}
