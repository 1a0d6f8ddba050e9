#include "producer/ftrace/suspend.h"

#include "base/cleanup.h"
#include "ftrace/format/printk_formats.h"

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

// Updates *earliest, if this CPU has an earlier resume event.
static void search_cpu(const struct resume_finder *finder, const struct page_queue *queue,
		       const struct control *control, struct resume_times *earliest)
{
	const struct page_layout *layout = &control->layout;
	struct resume_times seen = { 0 };
	FOR_EACH_LINKED(held, queue->first) {
		struct page_cursor cursor;
		struct page_record record;
		page_open(&cursor, layout, held->bytes, &(struct page_loss){ 0 });
		while (page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD) {
			seen.resume = instance_clock_ns(&control->clock, cursor.timestamp);
			if (seen.resume <= control->clock.last_time)
				seen = (struct resume_times){ seen.resume, seen.resume, 0 };
			else if (!seen.first_future)
				seen.first_future = seen.resume;
			if (seen.resume < earliest->resume &&
			    is_resume(finder, record, layout->big_endian))
				*earliest = seen;
		}
	}
}

void suspend_find_resume(const struct page_queue *queues, size_t count, struct control *control)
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

	struct resume_times earliest = { .resume = UINT64_MAX };
	FOR_EACH(queue, queues, count)
		search_cpu(&finder, queue, control, &earliest);
	if (earliest.resume != UINT64_MAX)
		instance_clock_set_resume(&control->clock, earliest);
}
