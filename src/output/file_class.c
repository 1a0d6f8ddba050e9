#include "output/file_class.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "trace_numbers.h"
#include "wire/varint.h"

//   0a 06          Trace.packet, of 6 bytes
//   50 01            trusted_packet_sequence_id: 1
//   e0 b2 04 01      untrusted_snapshot: true
static const uint8_t untrusted_mark[] = { 0x0a, 6, 0x50, 1, 0xe0, 0xb2, 0x04, 1 };
_Static_assert(WIRE_TAG(TRACE_PACKET_UNTRUSTED_SNAPSHOT, WIRE_VARINT) ==
		       (0x60 | 0x32 << 7 | 4 << 14),
	       "the mark's tag");
// No other file starts with an empty packet.
static const uint8_t empty_mark[] = { 0x0a, 0 };

struct span file_class_untrusted_mark(bool is_filtered)
{
	if (is_filtered)
		return (struct span){ empty_mark, sizeof(empty_mark) };
	return (struct span){ untrusted_mark, sizeof(untrusted_mark) };
}

enum file_class file_class_read(int folder_fd, const char *name)
{
	uint8_t start[sizeof(untrusted_mark)];
	AUTO_CLOSE int fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	bool is_marked = fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
			 (memcmp(start, untrusted_mark, sizeof(start)) == 0 ||
			  memcmp(start, empty_mark, sizeof(empty_mark)) == 0);
	return is_marked ? FILE_UNTRUSTED : FILE_TRUSTED;
}
