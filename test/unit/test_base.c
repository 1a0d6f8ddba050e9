#include "unit.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/map.h"
#include "base/range_map.h"
#include "base/string_table.h"
#include "base/text.h"
#include "base/units.h"
#include "ftrace/control/tracefs.h"

TEST(a_map_keeps_its_other_keys_through_removals)
{
	AUTO(map_deinit) struct map map = { 0 };
	for (uint64_t key = 0; key < 5000; key++)
		map_set(&map, key * key, key + 1);
	for (uint64_t key = 0; key < 5000; key += 3)
		map_remove(&map, key * key);
	for (uint64_t key = 0; key < 5000; key++)
		assert_int_equal(map_get(&map, key * key), key % 3 ? key + 1 : 0);
	assert_int_equal(map.count, 3333);
}

static int range_uses;

static void count_range_use(uintptr_t value, int change)
{
	(void)value;
	range_uses += change;
}

TEST(a_range_map_is_like_an_array_with_a_value_for_each_address)
{
	AUTO(range_map_clear) struct range_map map = { .count_use = count_range_use };
	uintptr_t values[256] = { 0 };
	for (uintptr_t value = 1; value < 2000; value++) {
		uint64_t start = hash_mix(0, value) % 200,
			 end = start + hash_mix(1, value) % (value % 7 ? 8 : 56);
		range_map_set(&map, (struct range){ start, end, value });
		for (uint64_t at = start; at < end; at++)
			values[at] = value;
		for (uint64_t at = 0; at < ARRAY_SIZE(values); at++) {
			const struct range *found = range_map_find(&map, at);
			assert_int_equal(found ? found->value : 0, values[at]);
		}
		assert_int_equal(range_uses, map.count);
	}
}

TEST(a_string_table_numbers_strings_in_the_order_of_their_adding)
{
	static const struct span strings[] = { { NULL, 0 }, { "a", 1 }, { "a\0", 2 }, { "ab", 2 } };
	AUTO(string_table_deinit) struct string_table table = { 0 };
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		assert_int_equal(string_table_find(&table, strings[i]), 0);
		assert_int_equal(string_table_add(&table, strings[i]), i + 1);
	}
	for (uint32_t i = 0; i < 5000; i++)
		assert_int_equal(string_table_add(&table, (struct span){ &i, sizeof(i) }), i + 5);
	for (size_t i = 0; i < ARRAY_SIZE(strings); i++) {
		assert_int_equal(string_table_find(&table, strings[i]), i + 1);
		assert_int_equal(string_table_add(&table, strings[i]), i + 1);
	}
	assert_int_equal(table.count, 5004);
}

TEST(a_string_table_tells_apart_strings_with_the_same_hash)
{
	// The second word of each cancels the hash of what came before it.
	uint64_t start = hash_mix(0, 16);
	const uint64_t words[2][2] = { { 1, hash_mix(start, 1) }, { 2, hash_mix(start, 2) } };
	struct span first = { words[0], 16 }, second = { words[1], 16 };
	assert_int_equal(hash_bytes(0, first), hash_bytes(0, second));

	AUTO(string_table_deinit) struct string_table table = { 0 };
	assert_int_equal(string_table_add(&table, first), 1);
	assert_int_equal(string_table_find(&table, second), 0);
	assert_int_equal(string_table_add(&table, second), 2);
	assert_int_equal(string_table_find(&table, first), 1);
	assert_int_equal(string_table_find(&table, second), 2);
}

TEST(json_escapes_quotes_controls_and_broken_utf8)
{
	AUTO(buffer_deinit) struct buffer out = { 0 };
	json_string(&out, NULL, "\"\\\n\x7f \xc3\xa9 \xc2\x9b \xff \xc2");
	assert_string_equal(buffer_text(&out),
			    "\"\\\"\\\\\\u000a\\u007f \xc3\xa9 \\u009b \\ufffd \\ufffd\"");
}

TEST(control_characters_and_broken_utf8_are_escaped)
{
	static const char text[] = "a\n\x1b[2J \xc3\xa9 \xc2\x9b \xc0\xaf \xff \xe2\x82";
	AUTO(buffer_deinit) struct buffer out = { 0 };
	text_append_printable(&out, text, strlen(text));
	assert_string_equal(buffer_text(&out),
			    "a\\x0a\\x1b[2J \xc3\xa9 \\xc2\\x9b \\xc0\\xaf \\xff \\xe2\\x82");
}

TEST(a_key_matches_only_a_whole_name_at_the_start_of_a_line)
{
	const char *stats = "commit overrun: 3\noverrun: 7\nPss_Anon:\t1\nPss:\t2\n";
	assert_int_equal(text_leading_u64(text_value_of(stats, "overrun")), 7);
	assert_int_equal(text_leading_u64(text_value_of(stats, "Pss")), 2);
	assert_null(text_value_of(stats, "Anon"));
}

TEST(a_time_with_a_fraction_loses_no_millisecond)
{
	for (uint64_t wanted_ms = 1; wanted_ms < 10000; wanted_ms++) {
		AUTO_FREE char *text = xasprintf("%u.%03us", (unsigned)(wanted_ms / 1000),
						 (unsigned)(wanted_ms % 1000));
		uint64_t time_ms = 0;
		assert_true(units_parse_time(text, &time_ms));
		assert_int_equal(time_ms, wanted_ms);
	}
}

TEST(names_that_could_leave_a_folder_or_start_a_command_are_unsafe)
{
	static const char *const unsafe[] = { "",     ".",  "..",  "a/b", "a b",
					      "a\nb", "!a", "a:b", "-a",  "*" };
	FOR_EACH(name, unsafe, ARRAY_SIZE(unsafe))
		assert_false(tracefs_is_safe_name(*name));
	assert_true(tracefs_is_safe_name("xhci-hcd"));
	assert_true(tracefs_is_safe_name("0"));
}
