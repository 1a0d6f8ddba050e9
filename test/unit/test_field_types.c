#include "unit.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "ftrace/translate/field_encoders.h"

static const struct page_layout layout = { 4096, 8, false };

struct conversion {
	const char *declaration;
	unsigned size;
	bool is_signed;
	enum field_type type;
	unsigned targets; // what Perfetto's own producer lets this type fill
	const char *stored;
	const char *wanted; // the protobuf value, without its tag and length
};

#define MINUS_TWO "\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"
#define UNSIGNED (TO_UINT32 | TO_UINT64)
#define SIGNED (TO_INT32 | TO_INT64)

// A record has 12 bytes: those of `stored`, or if that is NULL, 0xfe and then all ones.
static const struct conversion conversions[] = {
	{ "u8 x", 1, false, FIELD_U8, UNSIGNED, NULL, "\xfe\x01" },
	{ "u16 x", 2, false, FIELD_U16, UNSIGNED, NULL, "\xfe\xff\x03" },
	{ "u32 x", 4, false, FIELD_U32, UNSIGNED, NULL, "\xfe\xff\xff\xff\x0f" },
	{ "u64 x", 8, false, FIELD_U64, TO_UINT64, NULL, MINUS_TWO },
	{ "s8 x", 1, true, FIELD_S8, SIGNED, NULL, MINUS_TWO },
	{ "s16 x", 2, true, FIELD_S16, SIGNED, NULL, MINUS_TWO },
	{ "s32 x", 4, true, FIELD_S32, SIGNED, NULL, MINUS_TWO },
	{ "s64 x", 8, true, FIELD_S64, TO_INT64, NULL, MINUS_TWO },
	{ "char x[4]", 4, false, FIELD_FIXED_STRING, TO_STRING, "full and more", "full" },
	{ "char x", 0, false, FIELD_TRAILING_STRING, TO_STRING, "line\n\0hidden..", "line\n" },
	{ "const char * x", 4, false, FIELD_STRING_POINTER, TO_STRING, "\x10\x20\x30\x40........",
	  "known" },
	{ "bool x", 1, false, FIELD_BOOL, UNSIGNED, "\x01...........", "\x01" },
	{ "ino_t x", 4, false, FIELD_INODE32, TO_UINT64, NULL, "\xfe\xff\xff\xff\x0f" },
	{ "ino_t x", 8, false, FIELD_INODE64, TO_UINT64, NULL, MINUS_TWO },
	{ "pid_t x", 4, false, FIELD_PID, SIGNED, NULL, MINUS_TWO },
	{ "int common_pid", 4, true, FIELD_COMMON_PID, SIGNED, NULL, MINUS_TWO },
	// Major 8, minor 1: makedev gives 0x801. Minor 0x101 gives 0x100801.
	{ "dev_t x", 4, false, FIELD_DEVICE32, TO_UINT64, "\x01\0\x80\0........", "\x81\x10" },
	{ "dev_t x", 8, false, FIELD_DEVICE64, TO_UINT64, "\x01\x01\x80\0\0\0\0\0....",
	  "\x81\x90\x40" },
	{ "__data_loc char[] x", 4, false, FIELD_DATA_LOC, TO_STRING, "\x06\0\x04\0..abc\0..",
	  "abc" },
	// The rows above make 28 pairs of a type and a target, and these two make one each.
	{ "void* x", 4, false, FIELD_SYMBOL, TO_UINT64, "\x7f\0\0\0........", "\x7f" },
	{ "__data_loc u8[] x", 4, false, FIELD_DYNAMIC_BYTES, TO_BYTES,
	  "\x04\0\x02\0\xaa\xbb......", "\xaa\xbb" },
};

// Encodes the field for each of its targets, and returns how many there were.
static int check(const struct conversion *conversion, struct field_context *context)
{
	AUTO_FREE char *text =
		xasprintf("ID: 1\nfield:%s; offset:0; size:%u; signed:%d;\n",
			  conversion->declaration, conversion->size, conversion->is_signed);
	AUTO(format_deinit) struct event_format format;
	struct failure err;
	assert_int_equal(format_parse(&format, "group", "event", text, &err), 0);
	struct field_access access = field_classify(&format, format.fields, &layout);
	assert_int_equal(access.type, conversion->type);
	assert_int_equal(field_types[access.type].targets & conversion->targets,
			 conversion->targets);

	uint8_t record[12 + PAGE_SLACK], out[64];
	memset(record, 0xff, sizeof(record));
	record[0] = 0xfe;
	if (conversion->stored)
		memcpy(record, conversion->stored, 12);
	int pairs = 0;
	for (unsigned rest = conversion->targets; rest; rest &= rest - 1, pairs++) {
		access.target = (uint8_t)(rest & -rest); // the lowest bit
		const uint8_t *end =
			encode_field(out, (struct field_input){ &access, { record, 12 }, context });
		assert_int_equal(end - out, strlen(conversion->wanted));
		assert_memory_equal(out, conversion->wanted, strlen(conversion->wanted));
	}
	return pairs;
}

TEST(each_type_fills_each_of_its_protobuf_types)
{
	struct field_context context = { .pointers.policy.keep_addresses = true };
	printk_formats_parse(&context.strings, "0x40302010 : \"known\"\n");
	int pairs = 0;
	FOR_EACH(conversion, conversions, ARRAY_SIZE(conversions))
		pairs += check(conversion, &context);
	assert_int_equal(pairs, 28 + 2);
	printk_formats_deinit(&context.strings);
}
