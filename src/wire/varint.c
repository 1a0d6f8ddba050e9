#include "wire/varint.h"

// The first entry is for values with bit 63 set, which alone need a tenth byte. Each smaller size
// covers seven counts of leading zeros. The last entry is for the value 0.
#define SEVEN(value) value, value, value, value, value, value, value

const struct varint_shapes varint_shapes = {
	.sizes = { 10, SEVEN(9), SEVEN(8), SEVEN(7), SEVEN(6), SEVEN(5), SEVEN(4), SEVEN(3),
		   SEVEN(2), SEVEN(1), 1 },
	.continuations = { 0x8080808080808080, SEVEN(0x8080808080808080), SEVEN(0x80808080808080),
			   SEVEN(0x808080808080), SEVEN(0x8080808080), SEVEN(0x80808080),
			   SEVEN(0x808080), SEVEN(0x8080), SEVEN(0x80), SEVEN(0), 0 },
};

uint8_t *varint_close_long(uint8_t *body, const uint8_t *end)
{
	uint8_t length[VARINT_MAX_SIZE];
	size_t size = (size_t)(end - body);
	size_t length_size = (size_t)(varint_put(length, size) - length);
	memmove(body - 1 + length_size, body, size);
	memcpy(body - 1, length, length_size);
	return body - 1 + length_size + size;
}

uint8_t *varint_put_field(uint8_t *out, uint32_t number, uint64_t value)
{
	return varint_put(varint_put_small(out, WIRE_TAG(number, WIRE_VARINT)), value);
}
