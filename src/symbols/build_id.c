#include "symbols/build_id.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/file.h"

enum {
	CRC_READ_SIZE = 1 << 16
};

// This does not use zlib's crc32, since a build need not have zlib.
uint32_t build_id_file_crc(const struct elf_file *elf)
{
	uint32_t table[256], crc = UINT32_MAX;
	for (uint32_t byte = 0; byte < 256; byte++) {
		table[byte] = byte;
		for (int bit = 0; bit < 8; bit++)
			table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
	}
	AUTO(buffer_deinit) struct buffer part = { 0 };
	for (uint64_t at = 0;
	     at < elf->size && elf_read(elf, at, MIN(elf->size - at, CRC_READ_SIZE), &part);
	     at += CRC_READ_SIZE)
		FOR_EACH(byte, part.data, part.size)
			crc = crc >> 8 ^ table[(crc ^ *byte) & 0xff];
	return ~crc;
}

char *build_id_or_checksum(const struct elf_file *elf)
{
	char *id = elf_build_id(elf);
	return id ? id : xasprintf("crc-%08" PRIx32 "-%" PRIu64, build_id_file_crc(elf), elf->size);
}

char *build_id_of_running_kernel(const char *module)
{
	AUTO_FREE char *path = module ? xasprintf("/sys/module/%s/notes/.note.gnu.build-id", module)
				      : xstrdup("/sys/kernel/notes");
	AUTO(buffer_deinit) struct buffer notes = { 0 };
	file_read(AT_FDCWD, path, &notes);
	return elf_build_id_in_notes(span_of(&notes), HOST_IS_BIG_ENDIAN);
}
