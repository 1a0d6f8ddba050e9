#include "symbols/kallsyms_saved.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "symbols/kallsyms_table.h"

enum {
	SAVED_VERSION = 1
};

// A saved table is this header, the blocks of each table, their packed symbols, and the key.
struct saved_header {
	uint32_t version, block_size;
	uint64_t function_count, lowest, text_start;
	struct {
		uint64_t block_count, packed_size, last_address;
	} tables[KALLSYMS_OWNERS];
};

int kallsyms_save(const struct kallsyms *symbols, struct span key, int fd)
{
	struct saved_header header = { SAVED_VERSION,		sizeof(struct block),
				       symbols->function_count, symbols->lowest,
				       symbols->text_start,	{ { 0 } } };
	struct span pieces[2 * KALLSYMS_OWNERS + 2] = { { &header, sizeof(header) } };
	for (size_t i = 0; i < KALLSYMS_OWNERS; i++) {
		const struct table *table = &symbols->tables[i];
		header.tables[i].block_count = table->block_count;
		header.tables[i].packed_size = table->packed.size;
		header.tables[i].last_address = table->last.address;
		pieces[1 + i] =
			(struct span){ table->blocks, table->block_count * sizeof(struct block) };
		pieces[1 + KALLSYMS_OWNERS + i] = span_of(&table->packed);
	}
	pieces[ARRAY_SIZE(pieces) - 1] = key;
	int result = 0;
	FOR_EACH(piece, pieces, ARRAY_SIZE(pieces))
		if (result == 0 && piece->size)
			result = fd_write_all(fd, piece->data, piece->size);
	return result;
}

static bool is_saved_with(struct span file, struct span key)
{
	const struct saved_header *header = file.data;
	uint64_t size = sizeof(*header);
	FOR_EACH(table, header->tables, KALLSYMS_OWNERS)
		size += table->block_count * sizeof(struct block) + table->packed_size;
	return header->version == SAVED_VERSION && header->block_size == sizeof(struct block) &&
	       size <= file.size && span_equal(span_from(file, (size_t)size), key);
}

struct kallsyms *kallsyms_map_saved(int fd, struct span key)
{
	struct stat status;
	if (fstat(fd, &status) < 0 || status.st_size < (off_t)sizeof(struct saved_header))
		return NULL;
	size_t size = (size_t)status.st_size;
	uint8_t *at = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (at == MAP_FAILED)
		return NULL;
	struct kallsyms *symbols = xcalloc(1, sizeof(*symbols));
	symbols->mapping = (struct span){ at, size };
	if (!is_saved_with(symbols->mapping, key)) {
		kallsyms_destroy(symbols);
		return NULL;
	}
	const struct saved_header *header = symbols->mapping.data;
	symbols->function_count = (size_t)header->function_count;
	symbols->lowest = header->lowest;
	symbols->text_start = header->text_start;
	at += sizeof(*header);
	for (size_t i = 0; i < KALLSYMS_OWNERS; i++) {
		struct table *table = &symbols->tables[i];
		table->last.address = header->tables[i].last_address;
		table->block_count = (size_t)header->tables[i].block_count;
		table->blocks = (struct block *)at;
		at += table->block_count * sizeof(struct block);
	}
	for (size_t i = 0; i < KALLSYMS_OWNERS; i++) {
		symbols->tables[i].packed =
			(struct buffer){ .data = at,
					 .size = (size_t)header->tables[i].packed_size };
		at += header->tables[i].packed_size;
	}
	return symbols;
}
