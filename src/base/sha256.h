// SHA-256 and its HMAC, as in FIPS 180-4 and RFC 2104. A library would add far more to a board.
#pragma once

#include <stdint.h>

#include "base/span.h"

enum {
	SHA256_SIZE = 32
};

void sha256(struct span message, uint8_t digest[SHA256_SIZE]);
// The key may have 64 bytes at most.
void sha256_hmac(struct span key, struct span message, uint8_t digest[SHA256_SIZE]);
