#include "wire/zstd_library.h"

#include <zstd.h>

#include "base/library.h"
#include "wire/unpack/unpack.h"

#define FUNCTIONS(X, prefix)        \
	X(prefix, compress)         \
	X(prefix, createDCtx)       \
	X(prefix, DCtx_reset)       \
	X(prefix, decompressStream) \
	X(prefix, getErrorName)     \
	X(prefix, isError)
LIBRARY_DEFINE(zstd, "libzstd.so.1", FUNCTIONS, ZSTD_)

static bool is_loaded;

int zstd_load(struct failure *err)
{
	const char *problem = is_loaded ? NULL : load_zstd();
	if (problem) {
		failure_set(err, 0, "zstd needs libzstd (Debian's libzstd1): %s", problem);
		return -ENOSYS;
	}
	if (!is_loaded) // another thread may be reading it
		is_loaded = true;
	return 0;
}

bool zstd_append(struct buffer *out, struct span plain, int level)
{
	if (!is_loaded)
		return false;
	size_t room = ZSTD_COMPRESSBOUND(plain.size);
	size_t size = zstd.compress(buffer_reserve(out, room), room, plain.data, plain.size, level);
	if (zstd.isError(size))
		return false;
	out->size += size;
	return true;
}

int unpack_zstd(struct span packed, size_t limit, struct buffer *out, struct failure *err)
{
	// Creating a context takes as long as unpacking a chunk, so one is kept for all calls.
	static ZSTD_DCtx *context;
	out->size = 0;
	if (zstd_load(err) < 0)
		return -ENOSYS;
	if (!context)
		context = zstd.createDCtx();
	if (!context)
		return fail(err, ENOMEM, "cannot unpack zstd data");
	zstd.DCtx_reset(context, ZSTD_reset_session_only);
	for (ZSTD_inBuffer from = { packed.data, packed.size, 0 };;) {
		size_t room = unpack_room(out, limit);
		ZSTD_outBuffer to = { out->data + out->size, room, 0 };
		size_t wanted = zstd.decompressStream(context, &to, &from);
		if (zstd.isError(wanted))
			return refuse(err, "bad zstd data: %s", zstd.getErrorName(wanted));
		out->size += to.pos;
		if (out->size > limit)
			return refuse(err, "it unpacks to more than %zu bytes", limit);
		if (!wanted && from.pos == from.size)
			return 0;
		if (from.pos == from.size && to.pos < to.size)
			return refuse(err, "bad zstd data: it ends early");
	}
}
