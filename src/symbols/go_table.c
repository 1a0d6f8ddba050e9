// There is a row for each function, and one more that gives the end of the last:
//
//   | u32 start, from the base | u32 offset of its record, from the first row |
#include "symbols/go_table.h"

#include "base/bytes.h"
#include "base/text.h"
#include "wire/reader.h"

#define GO_1_18_MAGIC 0xfffffff0
#define GO_1_20_MAGIC 0xfffffff1

// The words of the table's header, after its first 8 bytes.
enum {
	FUNCTION_COUNT = 0,
	TEXT_START = 2,
	NAMES_OFFSET = 3,
	PROGRAMS_OFFSET = 6,
	FUNCTIONS_OFFSET = 7,
	HEADER_WORDS
};

enum {
	INSTRUCTION_SIZE_AT = 6, // in the header
	ROW_SIZE = 8,
	// In a record.
	NAME_AT = 4,
	FRAME_SIZES_AT = 16,
	FLAGS_AT_IN_1_18 = 37,
	FLAGS_AT = 41,
	FLAG_OUTERMOST = 1,
	FLAG_SWITCHES_STACK = 2,
};

static uint32_t word_at(const struct go_table *table, size_t offset)
{
	return load_u32(table->bytes.data + offset, table->big_endian);
}

bool go_table_function(const struct go_table *table, size_t index, struct go_function *out)
{
	size_t row = table->rows + ROW_SIZE * index;
	uint64_t record = (uint64_t)table->rows + word_at(table, row + 4);
	if (record + FLAGS_AT > table->bytes.size) // a NUL follows the table
		return false;
	uint64_t name = (uint64_t)table->names + word_at(table, (size_t)record + NAME_AT);
	if (name >= table->bytes.size)
		return false;
	*out = (struct go_function){ .name = (const char *)table->bytes.data + name,
				     .address = table->base + word_at(table, row),
				     .size = word_at(table, row + ROW_SIZE) - word_at(table, row),
				     .record = (size_t)record };
	return true;
}

static bool find_function(const struct go_table *table, uint64_t address, struct go_function *out)
{
	size_t low = 0, high = table->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (table->base + word_at(table, table->rows + ROW_SIZE * middle) <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low && go_table_function(table, low - 1, out) && address - out->address < out->size;
}

// For a header that leaves the base out. The start of .text is accepted only if that puts the
// runtime's first function at the binary's entry.
static bool guess_base(struct go_table *table, const struct elf_file *elf)
{
	const struct elf_section *text = elf_section(elf, ".text");
	struct go_function first;
	table->base = text ? text->address : 0;
	return find_function(table, elf->entry, &first) && first.address == elf->entry &&
	       text_after(first.name, "_rt0_");
}

void go_table_read(struct go_table *table, const struct elf_file *elf)
{
	const struct elf_section *section = elf_section(elf, ".gopclntab");
	if (!section)
		section = elf_section(elf, ".data.rel.ro.gopclntab");
	size_t word = elf->is_64 ? 8 : 4;
	struct buffer *bytes = &table->bytes;
	if (!elf_read_section(elf, section, bytes) || bytes->size < 8 + HEADER_WORDS * word)
		return;
	uint64_t header[HEADER_WORDS], magic = load_u32(bytes->data, elf->big_endian);
	for (size_t i = 0; i < HEADER_WORDS; i++)
		header[i] = load_uint(bytes->data + 8 + i * word, word, elf->big_endian);
	if ((magic != GO_1_18_MAGIC && magic != GO_1_20_MAGIC) ||
	    header[FUNCTIONS_OFFSET] > bytes->size || header[NAMES_OFFSET] > bytes->size ||
	    header[PROGRAMS_OFFSET] > bytes->size ||
	    header[FUNCTION_COUNT] >= (bytes->size - header[FUNCTIONS_OFFSET]) / ROW_SIZE)
		return;
	table->big_endian = elf->big_endian;
	table->count = (size_t)header[FUNCTION_COUNT];
	table->base = header[TEXT_START];
	table->rows = (size_t)header[FUNCTIONS_OFFSET];
	table->names = (size_t)header[NAMES_OFFSET];
	table->programs = (size_t)header[PROGRAMS_OFFSET];
	if (!table->base && !guess_base(table, elf))
		table->count = 0;
}

void go_table_deinit(struct go_table *table)
{
	buffer_deinit(&table->bytes);
	table->count = 0;
}

// The sizes of a function's frame are pairs of varints: a change of the size in zigzag form, and
// the number of instructions for which the new size holds. The size starts at -1.
bool go_table_frame(const struct go_table *table, uint64_t address, struct go_frame *out)
{
	struct go_function function;
	if (!find_function(table, address, &function))
		return false;
	size_t flags_at = word_at(table, 0) == GO_1_18_MAGIC ? FLAGS_AT_IN_1_18 : FLAGS_AT;
	uint8_t flags = table->bytes.data[function.record + flags_at];
	// The scheduler runs below mcall, on a stack that has nothing further out.
	*out = (struct go_frame){ .size = UINT32_MAX,
				  .is_outermost = flags & FLAG_OUTERMOST ||
						  text_equal(function.name, "runtime.mcall"),
				  .switches_stack = flags & FLAG_SWITCHES_STACK };
	uint64_t start =
		(uint64_t)table->programs + word_at(table, function.record + FRAME_SIZES_AT);
	struct span rest = span_from(span_of(&table->bytes), (size_t)MIN(start, table->bytes.size));
	for (uint64_t at = function.address, change, length;
	     wire_take_varint(&rest, &change) && change && wire_take_varint(&rest, &length);) {
		out->size += (uint32_t)zigzag_decode(change);
		at += length * table->bytes.data[INSTRUCTION_SIZE_AT];
		if (address < at)
			return true;
	}
	return false;
}
