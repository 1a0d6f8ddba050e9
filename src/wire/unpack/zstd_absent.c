#include "wire/unpack/unpack.h"

int unpack_zstd(struct span packed, size_t limit, struct buffer *out, struct failure *err)
{
	(void)packed, (void)limit;
	out->size = 0;
	failure_set(err, 0, "this build cannot read zstd data: configure it with -Dzstd=enabled");
	return -ENOSYS;
}
