#include "symbols/frame_table.h"

#include "base/bytes.h"
#include "base/cleanup.h"

enum {
	HEADER_SIZE = 12,
	ROW_SIZE = 8,
};

static uint64_t load_distance(const struct elf_file *elf, const uint8_t *from)
{
	return sign_extend(load_u32(from, elf->big_endian), 4);
}

// The rows are sorted, and count from the start of the section:
//
//   header   | version | three encodings | s32 .eh_frame | u32 row count |
//   row      | s32 function | s32 its entry in .eh_frame |
//   entry    | u32 length | u32 common part | s32 function, from this word | u32 its size |
bool frame_table_find(const struct elf_file *elf, uint64_t address, uint64_t *start, uint64_t *size)
{
	const struct elf_section *section = elf_section(elf, ".eh_frame_hdr");
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (!elf_read_section(elf, section, &bytes) || bytes.size < HEADER_SIZE ||
	    memcmp(bytes.data, "\x01\x1b\x03\x3b", 4) != 0)
		return false;
	uint64_t entry = 0, offset;
	for (size_t at = HEADER_SIZE; at + ROW_SIZE <= bytes.size; at += ROW_SIZE) {
		uint64_t function = section->address + load_distance(elf, bytes.data + at);
		if (function > address)
			break;
		*start = function;
		entry = section->address + load_distance(elf, bytes.data + at + 4);
	}
	if (!entry || !elf_offset_of(elf, entry + 8, &offset) ||
	    !elf_read(elf, offset, 8, &bytes) ||
	    entry + 8 + load_distance(elf, bytes.data) != *start)
		return false;
	*size = load_u32(bytes.data + 4, elf->big_endian);
	return address - *start < *size;
}
