#include "unit.h"

#include "base/cleanup.h"
#include "ftrace/translate/translator.h"

enum {
	PAGE_BYTES = 256,
	CPU = 3
};

struct test_sink {
	struct packet_sink sink;
	bool full;
	struct buffer last;
};

static bool keep_last(struct packet_sink *base, const struct span *pieces, size_t count)
{
	struct test_sink *sink = (struct test_sink *)base;
	sink->last.size = 0;
	FOR_EACH(piece, pieces, count)
		buffer_append(&sink->last, piece->data, piece->size);
	return !sink->full;
}

#define HOLDS(sink, bytes) memmem((sink).last.data, (sink).last.size, bytes, sizeof(bytes) - 1)

static struct translator *create(struct test_sink *sink, const char *fields)
{
	*sink = (struct test_sink){ .sink.write = keep_last };
	struct translator_options options = { .layout = { PAGE_BYTES, 8, false } };
	struct translator *translator = translator_create(&options, &sink->sink);
	AUTO(format_deinit) struct event_format format;
	struct failure err;
	assert_int_equal(format_parse(&format, "power", "cpu_idle", fields, &err), 0);
	assert_int_equal(
		translator_add_event(translator, &format, (struct plan_request){ 0 }, &err), 0);
	return translator;
}

static void pass(struct translator *translator, const uint8_t *page)
{
	translator_begin_pass(translator, (struct pass_clock){ 0 }, NULL);
	if (page)
		translator_add_page(translator, CPU, page);
	translator_end_pass(translator);
}

TEST(a_bundle_that_the_sink_refuses_is_counted_and_marked_even_if_the_cpu_goes_quiet)
{
	// Time 100 and 16 bytes of records: two of 4 bytes each, with event id 9.
	uint8_t page[PAGE_BYTES + PAGE_SLACK] = {
		100, [8] = 16, [16] = 1, [20] = 9, [24] = 1, [28] = 9
	};
	struct test_sink sink;
	struct translator *translator = create(&sink, "ID: 9\nfield:u8 state; offset:2; size:1;");
	pass(translator, page);
	assert_null(HOLDS(sink, "\x18\x01"));

	sink.full = true;
	page[0] = 110;
	pass(translator, page);
	sink.full = false;
	pass(translator, NULL);
	assert_non_null(HOLDS(sink, "\x18\x01"));	  // lost_events
	assert_non_null(HOLDS(sink, "\x50\x64"));	  // complete up to time 100
	assert_non_null(HOLDS(sink, "\xc0\xb2\x04\x02")); // two events
	assert_int_equal(translator_counts(translator).written, 2);
	assert_int_equal(translator_dropped_on(translator, CPU), 2);
	translator_destroy(translator);
	buffer_deinit(&sink.last);
}

// The sanitizers check the reads and writes. The counts show that both good and bad pages occur.
TEST(random_pages_are_safe_input)
{
	struct test_sink sink;
	struct translator *translator = create(
		&sink, "ID: 1\nfield:__data_loc unsigned long[] state; offset:4; size:4;\n"
		       "field:u64 cpu_id; offset:3; size:8;\nprint fmt: __get_bitmask(state)");
	uint64_t seed = 1;
	for (int round = 0; round < 20000; round++) {
		uint8_t page[PAGE_BYTES + PAGE_SLACK] = { 0 };
		for (size_t i = 16; i < PAGE_BYTES; i++) {
			seed = seed * 6364136223846793005 + 1442695040888963407;
			// Small bytes make a valid id, length or offset likely.
			page[i] = (uint8_t)(seed >> 56) >> (i % 2 ? 7 : seed >> 40 & 7);
		}
		page[8] = (uint8_t)(seed >> 32);
		pass(translator, page);
	}
	assert_true(translator_counts(translator).written > 1000);
	assert_true(translator_counts(translator).bad_pages > 1000);
	translator_destroy(translator);
	buffer_deinit(&sink.last);
}
