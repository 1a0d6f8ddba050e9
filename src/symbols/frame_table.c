// All distances are signed:
//
//   header   | version | three encodings | s32 .eh_frame | u32 row count |
//   row      | s32 function | s32 its entry in .eh_frame |
//   entry    | u32 length | u32 its CIE | s32 function, from this word | u32 its size |
//
// The entry of a function is called an FDE. A CIE has what several share, and 0 as its second word.
#include "symbols/frame_table.h"

#include "base/bytes.h"
#include "base/cleanup.h"

// Version 1, and the encodings of the header's two words and of the rows, as shown above.
#define USUAL_HEADER "\x01\x1b\x03\x3b"

enum {
	HEADER_SIZE = 12,
	ROW_SIZE = 8,
	ENTRY_FUNCTION = 8, // where an entry has that word
};

static uint64_t load_distance(const uint8_t *from, bool big_endian)
{
	return sign_extend(load_u32(from, big_endian), 4);
}

static int compare_rows(const void *a, const void *b)
{
	int32_t left = *(const int32_t *)a, right = *(const int32_t *)b;
	return (left > right) - (left < right);
}

static void make_index(struct frame_table *table, const struct elf_file *elf)
{
	const struct elf_section *section = elf_section(elf, ".eh_frame");
	AUTO(buffer_deinit) struct buffer entries = { 0 };
	if (!elf_read_section(elf, section, &entries))
		return;
	table->base = section->address;
	table->big_endian = HOST_IS_BIG_ENDIAN;
	for (uint64_t at = 0, length = 1; length && at + ENTRY_FUNCTION + 4 <= entries.size;
	     at += 4 + length) {
		const uint8_t *entry = entries.data + at;
		length = load_u32(entry, elf->big_endian);
		uint32_t start = (uint32_t)at + ENTRY_FUNCTION +
				 load_u32(entry + ENTRY_FUNCTION, elf->big_endian);
		if (length && load_u32(entry + 4, elf->big_endian)) // else it is a CIE
			buffer_append(&table->rows, (uint32_t[]){ start, (uint32_t)at }, ROW_SIZE);
	}
	if (table->rows.size)
		qsort(table->rows.data, table->rows.size / ROW_SIZE, ROW_SIZE, compare_rows);
}

void frame_table_read(struct frame_table *table, const struct elf_file *elf)
{
	FOR_EACH(segment, elf->segments, elf->segment_count) {
		if (segment->type != PT_GNU_EH_FRAME ||
		    !elf_read(elf, segment->offset, segment->file_size, &table->rows) ||
		    table->rows.size < HEADER_SIZE ||
		    memcmp(table->rows.data, USUAL_HEADER, 4) != 0)
			continue;
		size_t count = load_u32(table->rows.data + HEADER_SIZE - 4, elf->big_endian);
		buffer_consume(&table->rows, HEADER_SIZE);
		table->rows.size = MIN(table->rows.size / ROW_SIZE, count) * ROW_SIZE;
		table->base = segment->address;
		table->big_endian = elf->big_endian;
		return;
	}
	table->rows.size = 0;
	make_index(table, elf);
}

void frame_table_deinit(struct frame_table *table)
{
	buffer_deinit(&table->rows);
}

static struct frame_row row_at(const struct frame_table *table, size_t index)
{
	const uint8_t *row = table->rows.data + index * ROW_SIZE;
	return (struct frame_row){ table->base + load_distance(row, table->big_endian),
				   table->base + load_distance(row + 4, table->big_endian) };
}

bool frame_table_search(const struct frame_table *table, uint64_t address, struct frame_row *row)
{
	size_t low = 0, high = table->rows.size / ROW_SIZE;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (row_at(table, middle).start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low)
		*row = row_at(table, low - 1);
	return low;
}

bool frame_table_find(const struct elf_file *elf, uint64_t address, uint64_t *start, uint64_t *size)
{
	AUTO(frame_table_deinit) struct frame_table table = { 0 };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	struct frame_row row;
	uint64_t offset;
	frame_table_read(&table, elf);
	if (!frame_table_search(&table, address, &row) ||
	    !elf_offset_of(elf, row.entry + ENTRY_FUNCTION, &offset) ||
	    !elf_read(elf, offset, 8, &bytes) ||
	    row.entry + ENTRY_FUNCTION + load_distance(bytes.data, elf->big_endian) != row.start)
		return false;
	*start = row.start;
	*size = load_u32(bytes.data + 4, elf->big_endian);
	return address - *start < *size;
}
