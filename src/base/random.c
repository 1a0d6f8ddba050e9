#include "base/random.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/auxv.h>

#include "base/cleanup.h"
#include "base/clock.h"

void random_fill(void *out, size_t size)
{
	// getrandom is missing before Linux 3.17, and blocks until the pool is ready.
	AUTO_CLOSE int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && read(fd, out, size) == (ssize_t)size)
		return;

	// The kernel gives every process 16 random bytes, and the time makes each call differ. The
	// first 16 rounds only mix those bytes in, so that every byte of output depends on them
	// all.
	const uint8_t *seed = (const uint8_t *)getauxval(AT_RANDOM); // NOLINT(*-no-int-to-ptr)
	uint64_t state = clock_boot_ns();
	for (size_t i = 0; i < 16 + size; i++) {
		state = (state ^ state >> 29 ^ seed[i % 16]) * UINT64_C(0x9e3779b97f4a7c15);
		if (i >= 16)
			((uint8_t *)out)[i - 16] = (uint8_t)(state >> 56);
	}
}

void random_uuid(uint64_t *msb, uint64_t *lsb)
{
	random_fill(msb, sizeof(*msb));
	random_fill(lsb, sizeof(*lsb));
	// RFC 4122 fixes the version, 4, and the variant, binary 10.
	*msb = (*msb & ~UINT64_C(0xf000)) | 0x4000;
	*lsb = *lsb >> 2 | UINT64_C(1) << 63;
}
