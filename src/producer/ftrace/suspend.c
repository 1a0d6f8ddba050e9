#include "producer/ftrace/suspend.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "ftrace/format/printk_formats.h"

struct resume_finder {
	struct control *control;
	struct event_format format;
	const struct field_format *action, *start;
	struct printk_formats strings; // loaded for the first event
	bool has_strings;
};

// False if the kernel has no such event. Either way the finder needs finder_deinit.
static bool finder_init(struct resume_finder *finder, struct control *control)
{
	*finder = (struct resume_finder){ .control = control };
	if (tracefs_load_format(&control->fs, &control->layout, SUSPEND_GROUP, SUSPEND_EVENT,
				&finder->format, &(struct failure){ 0 }) < 0)
		return false;
	finder->action = format_field(&finder->format, "action");
	finder->start = format_field(&finder->format, "start");
	return finder->action && finder->start && finder->action->size == control->layout.long_size;
}

static void finder_deinit(struct resume_finder *finder)
{
	format_deinit(&finder->format);
	printk_formats_deinit(&finder->strings);
}

enum milestone {
	NO_MILESTONE,
	CLOCKS_STOPPED,	 // for a suspend to memory or disk
	CLOCKS_STARTING, // after it
	IDLE_RESUMED,	 // after a suspend to idle
};

static enum milestone milestone_of(struct resume_finder *finder, struct page_record record)
{
	const struct field_format *action = finder->action, *start = finder->start;
	bool big_endian = finder->control->layout.big_endian;
	if (load_u16(record.data, big_endian) != finder->format.id ||
	    record.size < MAX(action->offset + action->size, start->offset + 1))
		return NO_MILESTONE;
	if (!finder->has_strings)
		tracefs_load_strings(&finder->control->fs, &finder->strings);
	finder->has_strings = true;
	struct span name =
		printk_formats_find(&finder->strings, load_uint(record.data + action->offset,
								action->size, big_endian));
	if (record.data[start->offset])
		return span_equal(name, span_of_text("syscore_resume")) ? CLOCKS_STARTING
									: NO_MILESTONE;
	if (span_equal(name, span_of_text("syscore_suspend")))
		return CLOCKS_STOPPED;
	return span_equal(name, span_of_text("timekeeping_freeze")) ? IDLE_RESUMED : NO_MILESTONE;
}

// Updates *earliest, if this CPU has an earlier resume event.
static void search_cpu(struct resume_finder *finder, const struct page_queue *queue,
		       struct resume_times *earliest)
{
	const struct control *control = finder->control;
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
			    milestone_of(finder, record) >= CLOCKS_STARTING)
				*earliest = seen;
		}
	}
}

void suspend_find_resume(const struct page_queue *queues, size_t count, struct control *control)
{
	AUTO(finder_deinit) struct resume_finder finder;
	if (!finder_init(&finder, control))
		return;
	struct resume_times earliest = { .resume = UINT64_MAX };
	FOR_EACH(queue, queues, count)
		search_cpu(&finder, queue, &earliest);
	if (earliest.resume != UINT64_MAX)
		instance_clock_set_resume(&control->clock, earliest);
}

// The clock is set back by as much as the events around the first suspend are further apart than
// the kernel has counted as time asleep.
static struct resume_step find_step(const struct page_queue *queue, struct control *control,
				    uint64_t slept)
{
	const struct page_layout *layout = &control->layout;
	struct resume_step found = { 0 };
	uint64_t stopped = 0, last = 0, gap = 0;
	AUTO(finder_deinit) struct resume_finder finder;
	if (!finder_init(&finder, control))
		return found;
	FOR_EACH_LINKED(held, queue->first_new) {
		struct page_cursor cursor;
		struct page_record record;
		page_open(&cursor, layout, held->bytes, &(struct page_loss){ 0 });
		while (page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD) {
			if (stopped && cursor.timestamp > last + gap) {
				gap = cursor.timestamp - last;
				found.last_before = last;
			}
			last = cursor.timestamp;
			enum milestone milestone = milestone_of(&finder, record);
			if (milestone == CLOCKS_STOPPED) {
				stopped = last;
			} else if (milestone == CLOCKS_STARTING && stopped) {
				found.resume = last;
				found.size = last - MIN(last, stopped + slept);
				return found;
			}
		}
	}
	return found;
}

void suspend_undo_step(struct clock_step *step, struct page_queue *queue, struct control *control,
		       uint64_t slept)
{
	if (queue->first_new)
		clock_step_undo(step, queue, &control->layout, find_step(queue, control, slept),
				clock_boot_ns());
}
