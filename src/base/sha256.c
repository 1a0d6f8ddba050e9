#include "base/sha256.h"

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/cleanup.h"

enum {
	BLOCK_SIZE = 64,
	ROUNDS = 64
};

static const uint32_t round_constants[ROUNDS] = {
	0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4,
	0xab1c5ed5, 0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe,
	0x9bdc06a7, 0xc19bf174, 0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f,
	0x4a7484aa, 0x5cb0a9dc, 0x76f988da, 0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7,
	0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967, 0x27b70a85, 0x2e1b2138, 0x4d2c6dfc,
	0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85, 0xa2bfe8a1, 0xa81a664b,
	0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070, 0x19a4c116,
	0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
	0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7,
	0xc67178f2
};

static uint32_t rotate(uint32_t word, unsigned bits)
{
	return word >> bits | word << (32 - bits);
}

static void add_block(uint32_t state[8], const uint8_t *block)
{
	uint32_t w[ROUNDS], v[8];
	memcpy(v, state, sizeof(v));
	for (size_t i = 0; i < ROUNDS; i++) {
		if (i < 16) {
			w[i] = load_u32(block + 4 * i, true);
		} else {
			uint32_t x = w[i - 15], y = w[i - 2];
			w[i] = w[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[i - 7] +
			       (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
		}
		uint32_t a = v[0], e = v[4];
		uint32_t t = v[7] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) +
			     ((e & v[5]) ^ (~e & v[6])) + round_constants[i] + w[i];
		uint32_t majority = (a & v[1]) | (v[2] & (a | v[1]));
		memmove(v + 1, v, 7 * sizeof(*v));
		v[4] += t;
		v[0] = t + (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + majority;
	}
	for (size_t i = 0; i < 8; i++)
		state[i] += v[i];
}

void sha256(struct span message, uint8_t digest[SHA256_SIZE])
{
	uint32_t state[8] = { 0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
			      0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19 };
	AUTO(buffer_deinit) struct buffer padded = { 0 };
	buffer_append(&padded, message.data, message.size);
	buffer_append(&padded, "\x80", 1);
	while (padded.size % BLOCK_SIZE != BLOCK_SIZE - 8)
		buffer_append(&padded, "", 1);
	store_uint(buffer_reserve(&padded, 8), (uint64_t)message.size * 8, 8, true);
	padded.size += 8;
	for (size_t at = 0; at < padded.size; at += BLOCK_SIZE)
		add_block(state, padded.data + at);
	for (size_t i = 0; i < SHA256_SIZE; i++)
		digest[i] = (uint8_t)(state[i / 4] >> (24 - 8 * (i % 4)));
}

static void hash_with_key(struct span key, uint8_t pad, struct span message, uint8_t *digest)
{
	AUTO(buffer_deinit) struct buffer input = { 0 };
	for (size_t i = 0; i < BLOCK_SIZE; i++) {
		uint8_t byte = i < key.size ? ((const uint8_t *)key.data)[i] ^ pad : pad;
		buffer_append(&input, &byte, 1);
	}
	buffer_append(&input, message.data, message.size);
	sha256(span_of(&input), digest);
}

void sha256_hmac(struct span key, struct span message, uint8_t digest[SHA256_SIZE])
{
	hash_with_key(key, 0x36, message, digest);
	hash_with_key(key, 0x5c, (struct span){ digest, SHA256_SIZE }, digest);
}
