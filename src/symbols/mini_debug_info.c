#include "symbols/mini_debug_info.h"

#include <sys/mman.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/library.h"

enum {
	MAX_SIZE = 256 << 20,
	LZMA_OK = 0,
	LZMA_BUF_ERROR = 10,
};

// lzma_stream_buffer_decode. It is declared here, so that building needs nothing of liblzma.
typedef int decoder(uint64_t *memory_limit, uint32_t flags, const void *allocator,
		    const uint8_t *in, size_t *in_at, size_t in_size, uint8_t *out, size_t *out_at,
		    size_t out_size);

static int decompress(struct span packed, struct buffer *out, struct failure *err)
{
	decoder *decode;
	const char *problem =
		library_load("liblzma.so.5",
			     &(struct library_function){ "lzma_stream_buffer_decode", &decode }, 1);
	if (problem)
		return refuse(err, "its .gnu_debugdata needs liblzma: %s", problem);
	int result = LZMA_BUF_ERROR;
	for (size_t room = 1 << 20; result == LZMA_BUF_ERROR && room <= MAX_SIZE; room *= 4) {
		out->size = 0;
		result = decode(&(uint64_t){ MAX_SIZE }, 0, NULL, packed.data, &(size_t){ 0 },
				packed.size, buffer_reserve(out, room), &out->size, room);
	}
	if (result != LZMA_OK)
		return refuse(err, "its .gnu_debugdata is damaged, or holds more than %d MiB",
			      MAX_SIZE >> 20);
	return 0;
}

int mini_debug_info_add_symbols(struct symbols *symbols, const struct elf_file *elf,
				struct failure *err)
{
	AUTO(buffer_deinit) struct buffer packed = { 0 };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (!elf_read_section(elf, elf_section(elf, ".gnu_debugdata"), &packed))
		return 0;
	if (decompress(span_of(&packed), &bytes, err) < 0)
		return -EINVAL;
	AUTO_CLOSE int fd = memfd_create("symbols", MFD_CLOEXEC);
	if (fd < 0 || fd_write_all(fd, bytes.data, bytes.size) < 0)
		return fail(err, errno, "cannot unpack its .gnu_debugdata");
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
	AUTO(elf_close) struct elf_file inner;
	int result = elf_open(&inner, path, "its .gnu_debugdata", err);
	if (result == 0)
		symbols_add_elf(symbols, &inner);
	return result;
}
