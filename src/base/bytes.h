// Unaligned loads and stores in a stated byte order.
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

static inline uint16_t load_u16(const void *from, bool big_endian)
{
	uint16_t value;
	memcpy(&value, from, sizeof(value));
	return big_endian ? be16toh(value) : le16toh(value);
}

static inline uint32_t load_u32(const void *from, bool big_endian)
{
	uint32_t value;
	memcpy(&value, from, sizeof(value));
	return big_endian ? be32toh(value) : le32toh(value);
}

static inline uint64_t load_u64(const void *from, bool big_endian)
{
	uint64_t value;
	memcpy(&value, from, sizeof(value));
	return big_endian ? be64toh(value) : le64toh(value);
}

// An unsigned integer of 1, 2, 4 or 8 bytes.
static inline uint64_t load_uint(const void *from, size_t size, bool big_endian)
{
	switch (size) {
	case 1:
		return *(const uint8_t *)from;
	case 2:
		return load_u16(from, big_endian);
	case 4:
		return load_u32(from, big_endian);
	default:
		return load_u64(from, big_endian);
	}
}

// Extends the sign of an integer of `size` bytes to 64 bits.
static inline uint64_t sign_extend(uint64_t value, size_t size)
{
	uint64_t sign = UINT64_C(1) << (8 * size - 1) % 64;
	return (value ^ sign) - sign;
}

static inline void store_le16(void *to, uint16_t value)
{
	value = htole16(value);
	memcpy(to, &value, sizeof(value));
}

static inline void store_le32(void *to, uint32_t value)
{
	value = htole32(value);
	memcpy(to, &value, sizeof(value));
}

static inline void store_le64(void *to, uint64_t value)
{
	value = htole64(value);
	memcpy(to, &value, sizeof(value));
}

// Returns the end of what it has stored.
static inline uint8_t *store_uint(uint8_t *to, uint64_t value, size_t size, bool big_endian)
{
	for (size_t i = 0; i < size; i++)
		to[big_endian ? size - 1 - i : i] = (uint8_t)(value >> 8 * i);
	return to + size;
}
