#include "unit.h"

#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "wire/text_format.h"

TEST(spellings_of_one_message_give_the_same_bytes)
{
	static const char wanted[] = "\x08\x01\x12\x03"
				     "a/b\x12\x02\xc3\xa9\x18\x01";
	static const char *const spellings[] = {
		"version: 1 self_describe: \"a/b\" self_describe: \"\xc3\xa9\" keep_pointers: true",
		"version:0x1,self_describe:['a/b','\\u00e9',];keep_pointers:True;",
		("\xef\xbb\xbf# note\r\nversion: 01\r\nself_describe: \"a\" '/b' // note\r\n"
		 "self_describe: '\\303\\xa9'\rkeep_pointers: 1\r\n"),
	};
	FOR_EACH(text, spellings, ARRAY_SIZE(spellings)) {
		AUTO(buffer_deinit) struct buffer out = { 0 };
		struct failure err;
		assert_int_equal(
			text_format_parse("Options", "f", *text, strlen(*text), &out, &err), 0);
		assert_int_equal(out.size, strlen(wanted));
		assert_memory_equal(out.data, wanted, out.size);
	}
}

TEST(a_mistake_is_named_with_its_line_and_column)
{
	static const char *const cases[][2] = {
		{ "version: 1\n }", "f:2:2: this '}' closes nothing" },
		{ "keep_pointer: true", "f:1:1: Options has no field \"keep_pointer\"; the nearest "
					"is \"keep_pointers\"" },
		{ "version: 4294967296",
		  "f:1:10: version must be from 0 to 4294967295, not 4294967296" },
		{ "version: -1", "f:1:10: version must be from 0 to 4294967295, not -1" },
		{ "version: 1.5", "f:1:10: version needs a whole number, not \"1.5\"" },
		{ "version: 1\r\nversion: 1", "f:2:1: version is given twice" },
		{ "version: [1]", "f:1:10: version takes one value, not a list" },
		{ "version = 1", "f:1:9: unexpected '='; write NAME: VALUE" },
		{ "version:", "f:1:9: version needs a value" },
		{ "self_describe: sched", "f:1:16: self_describe needs text in quotes" },
		{ "self_describe: 'a\nb'", "f:1:16: this string is not closed on its line" },
		{ "self_describe: 'a\\", "f:1:18: unknown escape; write a backslash as \\\\" },
		{ "self_describe: 'a\\0'", "f:1:16: self_describe cannot hold a NUL character" },
		{ "self_describe: \xe2\x80\x9cx", "f:1:16: a curly quote; use \" or '" },
		{ "\xff\xfev", "f:1:1: the text is UTF-16; save it as UTF-8" },
	};
	FOR_EACH(one, cases, ARRAY_SIZE(cases)) {
		AUTO(buffer_deinit) struct buffer out = { 0 };
		struct failure err;
		// On the heap and without its NUL, so that the sanitizer sees any read past the
		// end.
		size_t size = strlen((*one)[0]);
		AUTO_FREE char *text = memcpy(xmalloc(size), (*one)[0], size);
		assert_int_equal(text_format_parse("Options", "f", text, size, &out, &err),
				 -EINVAL);
		assert_string_equal(err.message, (*one)[1]);
	}
}

TEST(the_size_limit_holds_from_both_sides)
{
	AUTO_FREE char *blanks =
		memset(xmalloc(TEXT_FORMAT_MAX_SIZE + 1), ' ', TEXT_FORMAT_MAX_SIZE + 1);
	struct buffer out = { 0 };
	struct failure err;
	assert_int_equal(
		text_format_parse("Options", "f", blanks, TEXT_FORMAT_MAX_SIZE, &out, &err), 0);
	assert_int_equal(
		text_format_parse("Options", "f", blanks, TEXT_FORMAT_MAX_SIZE + 1, &out, &err),
		-EINVAL);
	assert_string_equal(err.message, "f: larger than the limit of 4 MiB");
}
