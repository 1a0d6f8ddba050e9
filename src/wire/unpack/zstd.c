// libzstd is loaded on demand, so that only a process that meets such data pays for it.
#include <zstd.h>

#include "base/library.h"
#include "wire/unpack/unpack.h"

#define ZSTD_FUNCTIONS(X) X(createDCtx) X(DCtx_reset) X(decompressStream) X(getErrorName) X(isError)

// NOLINTNEXTLINE(bugprone-macro-parentheses): a name being declared
#define MEMBER(name) __typeof__(ZSTD_##name) *name;
static struct {
	ZSTD_FUNCTIONS(MEMBER)
} zstd;

// Creating a context takes as long as unpacking a chunk, so one is kept for all calls.
static ZSTD_DCtx *context;

static int load_library(struct failure *err)
{
#define ENTRY(name) { "ZSTD_" #name, &zstd.name },
	static const struct library_function functions[] = { ZSTD_FUNCTIONS(ENTRY) };
	const char *problem = library_load("libzstd.so.1", functions, ARRAY_SIZE(functions));
	if (!problem)
		context = zstd.createDCtx();
	if (context)
		return 0;
	failure_set(err, 0, "zstd data needs libzstd (Debian's libzstd1): %s",
		    problem ? problem : "out of memory");
	return -ENOSYS;
}

int unpack_zstd(struct span packed, size_t limit, struct buffer *out, struct failure *err)
{
	out->size = 0;
	if (!context && load_library(err) < 0)
		return -ENOSYS;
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
