#include "symbols/go_symbols.h"

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"

#define GO_1_18_MAGIC 0xfffffff0
#define GO_1_20_MAGIC 0xfffffff1

// The words of the table's header, after its first 8 bytes.
enum {
	FUNCTION_COUNT = 0,
	TEXT_START = 2,
	NAMES_OFFSET = 3,
	FUNCTIONS_OFFSET = 7,
	HEADER_WORDS
};

// At FUNCTIONS_OFFSET is a row for each function, and one more that gives the end of the last:
//
//   | u32 start, from TEXT_START | u32 offset of its record, from the first row |
//
// A record's second u32 is the offset of the name, from NAMES_OFFSET.
static void add_from_table(struct symbols *symbols, const struct elf_file *elf)
{
	const struct elf_section *section = elf_section(elf, ".gopclntab");
	const struct elf_section *text = elf_section(elf, ".text");
	if (!section)
		section = elf_section(elf, ".data.rel.ro.gopclntab");
	if (!section || !text)
		return;
	struct buffer *table = APPEND(symbols->pools, symbols->pool_count);
	size_t word = elf->is_64 ? 8 : 4, first = symbols->count;
	if (!elf_read_section(elf, section, table) || table->size < 8 + HEADER_WORDS * word)
		return;
	uint64_t header[HEADER_WORDS], magic = load_u32(table->data, elf->big_endian);
	for (size_t i = 0; i < HEADER_WORDS; i++)
		header[i] = load_uint(table->data + 8 + i * word, word, elf->big_endian);
	if ((magic != GO_1_18_MAGIC && magic != GO_1_20_MAGIC) ||
	    header[FUNCTIONS_OFFSET] > table->size || header[NAMES_OFFSET] > table->size ||
	    header[FUNCTION_COUNT] >= (table->size - header[FUNCTIONS_OFFSET]) / 8)
		return;

	// Where the header leaves the start out, that of the section is a guess, and holds only if
	// it puts the runtime's first function at the binary's entry.
	uint64_t base = header[TEXT_START] ? header[TEXT_START] : text->address;
	bool is_sure = header[TEXT_START];
	for (size_t i = 0; i < header[FUNCTION_COUNT]; i++) {
		const uint8_t *row = table->data + header[FUNCTIONS_OFFSET] + 8 * i;
		uint64_t record = header[FUNCTIONS_OFFSET] + load_u32(row + 4, elf->big_endian);
		if (record + 8 > table->size)
			continue;
		uint64_t name =
			header[NAMES_OFFSET] + load_u32(table->data + record + 4, elf->big_endian);
		uint32_t start = load_u32(row, elf->big_endian);
		if (name >= table->size)
			continue;
		struct symbol *symbol = APPEND(symbols->items, symbols->count);
		*symbol = (struct symbol){ .name = (const char *)table->data + name,
					   .address = base + start,
					   .size = load_u32(row + 8, elf->big_endian) - start,
					   .type = STT_FUNC };
		symbol->is_go = strchr(symbol->name, '.');
		is_sure |= symbol->address == elf->entry && text_after(symbol->name, "_rt0_");
	}
	if (!is_sure)
		symbols->count = first;
}

void go_symbols_add(struct symbols *symbols, const struct elf_file *elf)
{
	if (!elf_section(elf, ".go.buildinfo"))
		return;
	// What is outside these two has been linked in from C.
	const struct symbol *start = symbols_find(symbols, "runtime.text");
	const struct symbol *end = symbols_find(symbols, "runtime.etext");
	if (!start || !end) {
		add_from_table(symbols, elf);
		return;
	}
	FOR_EACH(symbol, symbols->items, symbols->count)
		symbol->is_go = symbol->address >= start->address &&
				symbol->address < end->address && strchr(symbol->name, '.');
}
