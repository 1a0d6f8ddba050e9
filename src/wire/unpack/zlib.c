#define ZLIB_CONST
#include <zlib.h>

#include "wire/unpack/unpack.h"

int unpack_zlib(struct span packed, size_t limit, struct buffer *out, struct failure *err)
{
	z_stream stream = { .next_in = packed.data, .avail_in = (uInt)packed.size };
	int status = inflateInit(&stream);
	for (out->size = 0; status == Z_OK && out->size <= limit;) {
		stream.avail_out = (uInt)unpack_room(out, limit);
		stream.next_out = out->data + out->size;
		status = inflate(&stream, Z_NO_FLUSH);
		out->size = (size_t)(stream.next_out - out->data);
	}
	const char *cause = stream.msg ? stream.msg : "it ends early";
	inflateEnd(&stream);
	if (out->size > limit)
		return refuse(err, "it unpacks to more than %zu bytes", limit);
	return status == Z_STREAM_END ? 0 : refuse(err, "bad zlib data: %s", cause);
}
