#include "unit.h"

#include "ftrace/format/page.h"

#define HEADER(type, delta) ((uint32_t)(delta) << 5 | (type))

static const struct page_layout layout = { .size = 128, .long_size = 8 };
static uint8_t page[128 + PAGE_SLACK];
static struct page_cursor cursor;
static struct page_record record;
static struct page_loss loss;

static bool open_words(uint64_t time, uint64_t commit, const uint32_t *words, size_t count)
{
	memset(page, 0, sizeof(page));
	store_le64(page, time);
	store_le64(page + 8, commit);
	for (size_t i = 0; i < count; i++)
		store_le32(page + 16 + 4 * i, words[i]);
	return page_open(&cursor, &layout, page, &loss);
}

#define WORDS(...) (const uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }) / 4

static void expect_record(uint64_t time, size_t size, uint32_t first_word)
{
	assert_int_equal(page_next(&cursor, false, &record), PAGE_RECORD);
	assert_int_equal(cursor.timestamp, time);
	assert_int_equal(record.size, size);
	assert_int_equal(load_u32(record.data, false), first_word);
}

TEST(padding_counts_its_own_length_word_and_keeps_its_delta)
{
	assert_true(open_words(100, 24, WORDS(HEADER(29, 5), 12, 0, 0, HEADER(1, 2), 77)));
	expect_record(107, 4, 77);
	assert_int_equal(page_next(&cursor, false, &record), PAGE_END);
}

TEST(a_long_event_has_its_length_after_the_header)
{
	assert_true(open_words(100, 24, WORDS(HEADER(0, 1), 12, 55, 0, HEADER(1, 1), 66)));
	expect_record(101, 8, 55);
	expect_record(102, 4, 66);
}

TEST(a_time_extend_adds_and_an_absolute_time_replaces)
{
	assert_true(open_words(
		100, 32,
		WORDS(HEADER(30, 3), 2, HEADER(1, 1), 7, HEADER(31, 9), 5, HEADER(1, 0), 8)));
	expect_record(100 + (2 << 27) + 3 + 1, 4, 7);
	expect_record((5 << 27) + 9, 4, 8);
}

TEST(an_absolute_time_takes_its_top_five_bits_from_the_page)
{
	uint64_t top = UINT64_C(3) << 59;
	assert_true(open_words(top + 5, 16, WORDS(HEADER(31, 9), 1, HEADER(1, 0), 8)));
	expect_record(top + (1 << 27) + 9, 4, 8);
	assert_true(open_words(top - 1, 16, WORDS(HEADER(31, 9), 0, HEADER(1, 0), 8)));
	expect_record(top + 9, 4, 8);
}

TEST(sign_extended_loss_flags_are_not_taken_for_a_length)
{
	assert_true(open_words(1, UINT64_C(0xffffffffc0000008), WORDS(HEADER(1, 0), 7, 15832, 0)));
	assert_true(loss.happened);
	assert_int_equal(loss.count, 15832);
	expect_record(1, 4, 7);
	assert_true(open_words(1, UINT64_C(0xffffffff80000008), WORDS(HEADER(1, 0), 7, 15832, 0)));
	assert_true(loss.happened);
	assert_int_equal(loss.count, 0);
}

TEST(a_loss_count_is_not_read_from_past_the_page)
{
	open_words(1, 0xc0000000 | 112, WORDS(0));
	memset(page + layout.size, 0xee, PAGE_SLACK);
	assert_true(page_open(&cursor, &layout, page, &loss));
	assert_int_equal(loss.count, 0);
}

TEST(impossible_headers_are_refused)
{
	assert_false(open_words(1, 113, WORDS(0)));
	assert_false(open_words(0, 0, WORDS(0)));
	assert_true(open_words(1, 0, WORDS(0)));
}

TEST(each_broken_record_has_its_own_fault)
{
	static const struct {
		uint32_t size, header, word;
		int fault;
	} cases[] = {
		{ 2, HEADER(1, 0), 0, FTRACE_STATUS_ABI_SHORT_EVENT_HEADER },
		{ 8, HEADER(7, 0), 0, FTRACE_STATUS_ABI_END_OVERFLOW },
		{ 8, HEADER(29, 0), 4, FTRACE_STATUS_ABI_NULL_PADDING },
		{ 4, HEADER(29, 1), 4, FTRACE_STATUS_ABI_SHORT_PADDING_LENGTH },
		{ 8, HEADER(29, 1), 3, FTRACE_STATUS_ABI_INVALID_PADDING_LENGTH },
		{ 8, HEADER(29, 1), UINT32_MAX, FTRACE_STATUS_ABI_END_OVERFLOW },
		{ 4, HEADER(30, 1), 0, FTRACE_STATUS_ABI_SHORT_TIME_EXTEND },
		{ 4, HEADER(31, 1), 0, FTRACE_STATUS_ABI_SHORT_TIME_STAMP },
		{ 4, HEADER(0, 1), 0, FTRACE_STATUS_ABI_SHORT_DATA_LENGTH },
		{ 8, HEADER(0, 1), 0, FTRACE_STATUS_ABI_ZERO_DATA_LENGTH },
		{ 12, HEADER(0, 0), 5, FTRACE_STATUS_ABI_INVALID_DATA_LENGTH },
		{ 12, HEADER(0, 0), 12, FTRACE_STATUS_ABI_END_OVERFLOW },
	};
	FOR_EACH(one, cases, ARRAY_SIZE(cases)) {
		assert_true(open_words(1, one->size, WORDS(one->header, one->word)));
		assert_int_equal(page_next(&cursor, false, &record), PAGE_CORRUPT);
		assert_int_equal(cursor.fault, one->fault);
		assert_int_equal(page_next(&cursor, false, &record), PAGE_END);
	}
}
