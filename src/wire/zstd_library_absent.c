#include "wire/unpack/unpack.h"
#include "wire/zstd_library.h"

int zstd_load(struct failure *err)
{
	failure_set(err, 0, "this build has no zstd: configure it with -Dzstd=enabled");
	return -ENOSYS;
}

bool zstd_append(struct buffer *out, struct span plain, int level)
{
	(void)out, (void)plain, (void)level;
	return false;
}

int unpack_zstd(struct span packed, size_t limit, struct buffer *out, struct failure *err)
{
	(void)packed, (void)limit;
	out->size = 0;
	return zstd_load(err);
}
