#include "convert/dat/version_7.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "ftrace/translate/translator.h"

enum {
	SECTION_IS_COMPRESSED = 1,
	MAX_SECTIONS = 4096,
};

struct section {
	unsigned id;
	bool is_compressed;
	uint64_t offset;     // of its header
	uint64_t start, end; // of its data
};

// Returns false if the header is cut short, or claims compression in a file that has none.
static bool read_section_header(const struct dat_file *file, uint64_t offset,
				struct section *section)
{
	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, offset);
	*section = (struct section){ .id = (unsigned)cursor_number(&cursor, 2), .offset = offset };
	section->is_compressed = cursor_number(&cursor, 2) & SECTION_IS_COMPRESSED;
	cursor_number(&cursor, 4); // its description
	uint64_t size = cursor_number(&cursor, 8);
	section->start = cursor.offset;
	section->end = section->start + MIN(size, UINT64_MAX - section->start);
	return !cursor.has_failed && (file->unpack || !section->is_compressed);
}

// Returns a cursor over the section's plain data. If decompression fails, the cursor has the bytes
// up to the damage.
static struct cursor open_section(struct dat_file *file, const struct section *section)
{
	struct cursor stored = dat_cursor(file, section->start);
	if (!section->is_compressed)
		return stored;
	uint64_t compressed_size = cursor_number(&stored, 4);
	uint64_t size = cursor_number(&stored, 4);
	struct span compressed = cursor_bytes(&stored, MIN(compressed_size, cursor_left(&stored)));
	struct cursor plain = { .fd = -1, .big_endian = stored.big_endian };
	struct failure cause;
	if (file->unpack(compressed, (size_t)MIN(size, FILE_MAX_SIZE), &plain.window, &cause) < 0)
		dat_damage(file, section->offset, "section %u: %s", section->id, cause.message);
	plain.end = plain.window.size;
	cursor_deinit(&stored);
	return plain;
}

static void read_part(struct dat_file *file, const struct section *section)
{
	if (file->parts_read & 1U << section->id)
		return;
	AUTO(cursor_deinit) struct cursor cursor = open_section(file, section);
	dat_read_part(file, section->id, &cursor, section->offset);
}

static bool is_part(unsigned id)
{
	return id >= DAT_HEADER_INFO && id <= DAT_CMDLINES;
}

static void read_buffer(struct dat_file *file, struct cursor *option)
{
	uint64_t offset = cursor_number(option, 8);
	struct dat_buffer *buffer = dat_add_buffer(file, cursor_string(option), offset);
	if (!buffer)
		return;
	buffer->clock = cursor_string(option);
	buffer->page_size = cursor_number(option, 4);
	struct section section;
	if (read_section_header(file, offset, &section) && section.id == DAT_BUFFER)
		buffer->is_compressed = section.is_compressed;
	else
		buffer->is_compressed = file->unpack != NULL;
	for (uint64_t left = cursor_number(option, 4); left && !option->has_failed; left--) {
		uint64_t cpu = cursor_number(option, 4);
		uint64_t start = cursor_number(option, 8);
		uint64_t size = cursor_number(option, 8);
		// The size of compressed data does not include the count of its chunks.
		if (size && buffer->is_compressed)
			size += sizeof(uint32_t);
		dat_add_extent(file, buffer, cpu, start, size);
	}
}

static void read_option(struct dat_file *file, unsigned id, struct cursor *option)
{
	struct section section;
	if (id == DAT_BUFFER)
		read_buffer(file, option);
	else if (id == DAT_LATENCY_TEXT)
		file->has_latency_text = true;
	else if (!is_part(id))
		dat_read_option(file, id, option);
	else if (read_section_header(file, cursor_number(option, 8), &section) && section.id == id)
		read_part(file, &section);
	else
		option->has_failed = true;
}

// Reads the option section at *offset, and sets *offset to the next one's, or to 0. Returns false
// if there is damage.
static bool read_options(struct dat_file *file, uint64_t *offset)
{
	struct section section;
	bool is_there = read_section_header(file, *offset, &section) && section.id == DAT_DONE;
	*offset = 0;
	if (!is_there) {
		dat_damage(file, section.offset, "the options that should be here are missing");
		return false;
	}
	AUTO(cursor_deinit) struct cursor cursor = open_section(file, &section);
	bool is_intact = true;
	for (;;) {
		unsigned id = (unsigned)cursor_number(&cursor, 2);
		AUTO(cursor_deinit)
		struct cursor option = cursor_part(&cursor, cursor_number(&cursor, 4));
		if (id == DAT_DONE)
			*offset = cursor_number(&option, 8);
		else if (!option.has_failed)
			read_option(file, id, &option);
		if (option.has_failed) {
			dat_damage(file, section.offset, "option %u is cut short or damaged", id);
			is_intact = false;
		}
		if (id == DAT_DONE || cursor.has_failed)
			return is_intact;
	}
}

static uint64_t page_aligned(const struct dat_file *file, uint64_t offset)
{
	return (offset + file->layout.size - 1) / file->layout.size * file->layout.size;
}

// The cursor stands at the count of one CPU's chunks. Returns the offset after the last chunk.
static uint64_t find_end_of_chunks(struct cursor *cursor)
{
	for (uint64_t left = cursor_number(cursor, 4); left && !cursor->has_failed; left--) {
		uint64_t compressed_size = cursor_number(cursor, 4);
		cursor->offset += sizeof(uint32_t) + compressed_size; // skips the plain size too
	}
	return cursor->has_failed ? cursor->end : cursor->offset;
}

// Plain pages have no count, but the time goes back where the next CPU's pages start.
static uint64_t find_end_of_pages(const struct dat_file *file, struct cursor *cursor)
{
	for (uint64_t start = cursor->offset, before = 0;; start += file->layout.size) {
		cursor->offset = start;
		uint64_t time = cursor_number(cursor, 8);
		if (cursor->has_failed || time < before)
			return start;
		before = time;
	}
}

// trace-cmd writes the DAT_BUFFER option with its table of CPUs last, so a cut file has only the
// pages. This rebuilds the table from them.
static void salvage_buffer(struct dat_file *file, const struct section *section)
{
	FOR_EACH(known, file->buffers, file->buffer_count)
		if (known->offset == section->offset)
			return;
	if (file->layout.size < DAT_MIN_PAGE_SIZE)
		return;
	char *name =
		file->buffer_count ? xasprintf("instance%zu", file->buffer_count) : xstrdup("");
	struct dat_buffer *buffer = dat_add_buffer(file, name, section->offset);
	if (!buffer)
		return;
	dat_damage(file, section->offset,
		   "these pages have lost their table of CPUs; the CPUs are numbered as they come, "
		   "which is wrong if one had no events");
	buffer->is_compressed = section->is_compressed;
	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, section->start);
	// The section's size is filled in after the pages too, so it may still be 0.
	cursor.end = section->end == section->start ? file->size : MIN(section->end, file->size);
	for (uint64_t end = section->start; buffer->extent_count < TRANSLATOR_MAX_CPUS;) {
		uint64_t start = page_aligned(file, end);
		cursor.offset = start;
		if (!cursor_left(&cursor))
			break;
		if (section->is_compressed)
			end = find_end_of_chunks(&cursor);
		else
			end = find_end_of_pages(file, &cursor);
		dat_add_extent(file, buffer, buffer->extent_count, start, end - start);
	}
}

// Walks the sections in the order of the file, for those that no option has led to.
static void salvage(struct dat_file *file, uint64_t offset)
{
	struct section section;
	for (int i = 0; i < MAX_SECTIONS && read_section_header(file, offset, &section); i++) {
		if (is_part(section.id))
			read_part(file, &section);
		else if (section.id == DAT_BUFFER)
			salvage_buffer(file, &section);
		offset = section.end;
	}
}

static int choose_unpacker(struct dat_file *file, const char *name, struct failure *err)
{
	if (text_equal(name, "none"))
		return 0;
	if (!text_equal(name, "zlib") && !text_equal(name, "zstd"))
		return refuse(err, "its compression is \"%.20s\", not zlib or zstd", name);
	file->unpack = text_equal(name, "zlib") ? unpack_zlib : unpack_zstd;
	// A trial with no input shows whether the library is available.
	AUTO(buffer_deinit) struct buffer nothing = { 0 };
	return file->unpack(NO_BYTES, 0, &nothing, err) == -ENOSYS ? -ENOSYS : 0;
}

int dat_read_version_7(struct dat_file *file, struct cursor *cursor, struct failure *err)
{
	AUTO_FREE char *compression = cursor_string(cursor);
	free(cursor_string(cursor)); // its version
	uint64_t offset = cursor_number(cursor, 8);
	if (cursor->has_failed)
		return refuse(err, "its header is cut short at offset %" PRIu64, cursor->offset);
	int result = choose_unpacker(file, compression, err);
	if (result < 0)
		return result;

	AUTO(map_deinit) struct map visited = { 0 };
	bool is_intact = true;
	while (offset && !map_get(&visited, offset) && visited.count < MAX_SECTIONS) {
		map_set(&visited, offset, true);
		if (!read_options(file, &offset))
			is_intact = false;
	}
	if (offset)
		dat_damage(file, offset, "the chain of options does not end");
	if (!is_intact || offset || !file->buffer_count)
		salvage(file, cursor->offset);
	return 0;
}
