#include "base/scratch.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"

size_t read_at(int fd, uint64_t offset, size_t size, struct buffer *out)
{
	uint8_t *to = buffer_reserve(out, size);
	size_t done = 0;
	while (done < size && offset <= (uint64_t)INT64_MAX - size) {
		ssize_t got = pread(fd, to + done, size - done, (off_t)(offset + done));
		if (got == 0 || (got < 0 && errno != EINTR))
			break;
		done += (size_t)MAX(got, 0);
	}
	out->size += done;
	return done;
}

int scratch_open(struct failure *err)
{
	AUTO_FREE char *path = xasprintf("%s/traceferry-XXXXXX", file_scratch_folder());
	int fd = mkostemp(path, O_CLOEXEC);
	if (fd < 0)
		return fail(err, errno, "cannot create a temporary file in %s (set TMPDIR)",
			    file_scratch_folder());
	unlink(path);
	return fd;
}
