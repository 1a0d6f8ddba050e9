#include "unit.h"

#include "producer/ftrace/clock_step.h"

static const struct page_layout layout = { .size = 128, .long_size = 8 };

// Each list of times ends with 0.
#define TIMES(...)             \
	(const uint32_t[])     \
	{                      \
		__VA_ARGS__, 0 \
	}

// Adds a page, or a further part of the page whose latest record had the time `start`.
static void add_part(struct page_queue *queue, uint32_t start, const uint32_t *times)
{
	uint8_t page[128 + PAGE_SLACK] = { 0 };
	store_le64(page, start);
	size_t count = 0;
	for (uint32_t last = start; times[count]; last = times[count++])
		store_le32(page + 16 + 8 * count, (times[count] - last) << 5 | 1);
	store_le64(page + 8, 8 * count);
	page_queue_add(queue,
		       &(struct page_batch){ .pages = { { page, layout.size } }, .count = 1 });
}

static void add_page(struct page_queue *queue, const uint32_t *times)
{
	add_part(queue, times[0], times);
}

static void expect_times(struct page_queue *queue, const uint32_t *times)
{
	assert_null(queue->last->next);
	FOR_EACH_LINKED(held, queue->first) {
		struct page_cursor cursor;
		assert_true(page_open(&cursor, &layout, held->bytes, &(struct page_loss){ 0 }));
		while (page_next(&cursor, false, &(struct page_record){ 0 }) == PAGE_RECORD)
			assert_int_equal(cursor.timestamp, *times++);
	}
	assert_int_equal(*times, 0);
	page_queue_deinit(queue);
	queue->first_new = NULL;
}

static void expect(struct page_queue *queue, uint64_t now, const uint32_t *times)
{
	clock_step_undo(&(struct clock_step){ 0 }, queue, &layout, (struct resume_step){ 0 }, now);
	expect_times(queue, times);
}

TEST(times_that_only_rise_stay)
{
	struct page_queue queue = { 0 };
	add_page(&queue, TIMES(683, 684, 1150, 1160));
	add_page(&queue, TIMES(1165, 1166));
	expect(&queue, 1200, TIMES(683, 684, 1150, 1160, 1165, 1166));
}

TEST(the_events_after_the_suspend_move_back_to_the_next_page)
{
	struct page_queue queue = { 0 };
	add_page(&queue, TIMES(683, 684, 1178, 1188, 1199));
	add_page(&queue, TIMES(1165, 1166));
	expect(&queue, 1200, TIMES(683, 684, 1144, 1154, 1165, 1165, 1166));
}

TEST(the_suspend_can_lie_between_two_pages)
{
	struct page_queue queue = { 0 };
	add_page(&queue, TIMES(683, 684));
	add_page(&queue, TIMES(1178, 1199));
	add_page(&queue, TIMES(1165));
	expect(&queue, 1200, TIMES(683, 684, 1144, 1165, 1165));
}

TEST(the_suspend_can_end_a_page_before_the_step)
{
	struct page_queue queue = { 0 };
	add_page(&queue, TIMES(683, 684, 1178));
	add_page(&queue, TIMES(1179, 1199));
	add_page(&queue, TIMES(1165));
	expect(&queue, 1200, TIMES(683, 684, 1144, 1145, 1165, 1165));
}

TEST(no_event_is_later_than_its_reading)
{
	struct page_queue queue = { 0 };
	add_page(&queue, TIMES(683, 684, 1178, 1199));
	expect(&queue, 1170, TIMES(683, 684, 1149, 1170));
}

TEST(a_known_step_is_undone_long_afterwards_and_beside_longer_gaps)
{
	struct page_queue queue = { 0 };
	add_page(&queue, TIMES(10, 683, 684, 1178, 1199, 2000));
	add_part(&queue, 2000, TIMES(2100));
	add_page(&queue, TIMES(3000));
	clock_step_undo(&(struct clock_step){ 0 }, &queue, &layout,
			(struct resume_step){ 34, 684, 1178 }, 9000);
	expect_times(&queue, TIMES(10, 683, 684, 1144, 1165, 1966, 2066, 3000));
}

TEST(the_later_parts_of_the_page_move_back_and_no_other_page_does)
{
	struct page_queue queue = { 0 };
	struct clock_step step = { 0 };
	add_page(&queue, TIMES(684, 1178, 1199));
	clock_step_undo(&step, &queue, &layout, (struct resume_step){ 34, 684, 1178 }, 9000);
	expect_times(&queue, TIMES(684, 1144, 1165));

	add_part(&queue, 1199, TIMES(1300, 1400));
	add_page(&queue, TIMES(1500)); // of the spare buffer
	add_part(&queue, 1400, TIMES(1600));
	FOR_EACH_LINKED(held, queue.first)
		clock_step_follow(&step, &layout, held->bytes);
	expect_times(&queue, TIMES(1266, 1366, 1500, 1566));
}

TEST(two_steps_in_one_page_add_up)
{
	struct page_queue queue = { 0 };
	struct clock_step step = { 34, 1199 };
	add_part(&queue, 1199, TIMES(1300, 1800));
	add_part(&queue, 1800, TIMES(1900));
	clock_step_undo(&step, &queue, &layout, (struct resume_step){ 6, 1300, 1800 }, 9000);
	expect_times(&queue, TIMES(1266, 1760, 1860));
}
