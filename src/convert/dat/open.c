#include "convert/dat/open.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "convert/dat/version_6.h"
#include "convert/dat/version_7.h"

static bool has_pages(const struct dat_file *file)
{
	FOR_EACH(buffer, file->buffers, file->buffer_count)
		if (buffer->extent_count)
			return true;
	return false;
}

int dat_file_open(struct dat_file *file, struct conversion *conversion, int fd, const char *path,
		  struct failure *err)
{
	*file = (struct dat_file){ .conversion = conversion, .path = path, .fd = fd };
	off_t size = lseek(fd, 0, SEEK_END);
	if (size < 0)
		return fail(err, errno, "cannot read %s", path);
	file->size = (uint64_t)size;

	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, strlen(DAT_MAGIC));
	AUTO_FREE char *version = cursor_string(&cursor);
	cursor.big_endian = cursor_number(&cursor, 1);
	file->layout.big_endian = cursor.big_endian;
	file->layout.long_size = cursor_number(&cursor, 1) == 4 ? 4 : 8;
	file->layout.size = (size_t)cursor_number(&cursor, 4);
	int result;
	if (cursor.has_failed)
		result = refuse(err, "it ends inside its header, at offset %" PRIu64, file->size);
	else if (text_equal(version, "6"))
		result = dat_read_version_6(file, &cursor, err);
	else if (text_equal(version, "7"))
		result = dat_read_version_7(file, &cursor, err);
	else
		result = refuse(err, "it is a trace.dat of version \"%.20s\", not 6 or 7", version);
	if (result == 0 && file->has_latency_text && !has_pages(file))
		result = refuse(err, "it holds a latency tracer's text and no events; "
				     "`trace-cmd report` prints that");
	if (result < 0)
		failure_add_context(err, "cannot read %s", path);
	return result;
}
