#include "output/crash_repair.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "account/positions.h"
#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/reader.h"

static int trim(int fd, uint64_t *size)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return -errno;
	for (*size = 0;;) {
		uint8_t header[1 + VARINT_MAX_SIZE];
		ssize_t got = pread(fd, header, sizeof(header), (off_t)*size);
		if (got < 0)
			return -errno;
		struct span rest = { header, (size_t)got };
		uint64_t tag, length;
		if (!wire_take_varint(&rest, &tag) ||
		    tag != WIRE_TAG(TRACE_PACKET, WIRE_DELIMITED) ||
		    !wire_take_varint(&rest, &length))
			break;
		uint64_t start = *size + (size_t)got - rest.size;
		if (start > (uint64_t)status.st_size || length > (uint64_t)status.st_size - start)
			break;
		*size = start + length;
	}
	return ftruncate(fd, (off_t)*size) < 0 ? -errno : 0;
}

int crash_repair(int fd, uint64_t *size)
{
	int result = trim(fd, size);
	if (result < 0 || !*size)
		return result;
	// On a full disk the file stays without the mark, and is read as unverified.
	AUTO(buffer_deinit) struct buffer mark = { 0 };
	positions_mark_cut(&mark);
	if (pwrite(fd, mark.data, mark.size, (off_t)*size) != (ssize_t)mark.size)
		return trim(fd, size);
	*size += mark.size;
	return 0;
}
