#include "unit.h"

#include "base/cleanup.h"
#include "wire/fast_reader.h"
#include "wire/varint.h"
#include "wire/writer.h"

// The format's definition: seven bits at a time, lowest first.
static size_t by_definition(uint8_t *out, uint64_t value)
{
	size_t size = 0;
	for (; value > 0x7f; value >>= 7)
		out[size++] = (uint8_t)(value | 0x80);
	out[size] = (uint8_t)value;
	return size + 1;
}

// `bytes` has VARINT_MAX_SIZE readable bytes, of which the first `size` encode the value.
static void check_decoding(const uint8_t *bytes, size_t size, uint64_t value)
{
	uint64_t decoded;
	assert_int_equal(varint_decode(bytes, size - 1, &decoded), 0);
	assert_int_equal(varint_decode(bytes, VARINT_MAX_SIZE, &decoded), size);
	assert_int_equal(decoded, value);

	struct span cut = { bytes, size - 1 }, rest = { bytes, VARINT_MAX_SIZE };
	assert_false(fast_take_varint(&cut, bytes + VARINT_MAX_SIZE, &decoded));
	assert_true(fast_take_varint(&rest, bytes + VARINT_MAX_SIZE, &decoded));
	assert_int_equal(decoded, value);
	assert_int_equal(rest.size, VARINT_MAX_SIZE - size);
}

static void check(uint64_t value)
{
	uint8_t want[VARINT_MAX_SIZE], got[VARINT_MAX_SIZE];
	memset(want, 0xff, sizeof(want));
	size_t size = by_definition(want, value);
	check_decoding(want, size, value);
	assert_int_equal(varint_put(got, value) - got, size);
	assert_memory_equal(got, want, size);
	assert_int_equal(varint_put_small(got, value) - got, size);
	assert_memory_equal(got, want, size);
	if (value <= UINT32_MAX) {
		assert_int_equal(varint_put32(got, (uint32_t)value) - got, size);
		assert_memory_equal(got, want, size);
	}
	if (value <= UINT8_MAX) {
		assert_int_equal(varint_put_byte(got, (size_t)value) - got, size);
		assert_memory_equal(got, want, size);
	}
	if (value < 1 << 14) {
		assert_int_equal(varint_put14(got, (size_t)value) - got, size);
		assert_memory_equal(got, want, size);
	}
	if (value < 1 << 28) {
		assert_int_equal(varint_put28(got, (uint32_t)value) - got, size);
		assert_memory_equal(got, want, size);
	}
}

TEST(every_length_is_right_on_both_sides_of_its_limit)
{
	for (int bit = 0; bit < 64; bit++) {
		check(UINT64_C(1) << bit);
		check((UINT64_C(1) << bit) - 1);
		check(UINT64_C(0xa5c3f00f96e1d2b4) >> bit);
		check(UINT64_MAX >> bit);
	}
}

TEST(a_long_nested_message_moves_to_make_room_for_its_length)
{
	AUTO(buffer_deinit) struct buffer out = { 0 };
	size_t message = wire_begin(&out, 3);
	for (int i = 0; i < 100; i++)
		wire_uint(&out, 1, 150);
	wire_end(&out, message);
	assert_int_equal(out.size, 303);
	assert_memory_equal(out.data, "\x1a\xac\x02\x08\x96\x01", 6);
	assert_memory_equal(out.data + 300, "\x08\x96\x01", 3);
}
