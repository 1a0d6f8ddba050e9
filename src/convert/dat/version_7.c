// Version 7 is a row of sections, which a chain of option sections points at.
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "convert/dat/dat_file.h"
#include "ftrace/translate/translator.h"

enum {
	SECTION_HEADER_SIZE = 16,
	SECTION_IS_PACKED = 1,
	MAX_SECTIONS = 4096,
};

struct section {
	unsigned id;
	bool is_packed;
	uint64_t offset, start, end; // of its header, and of what follows that
};

static bool find_section(const struct dat_file *file, uint64_t offset, struct section *section)
{
	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, offset);
	*section = (struct section){ .id = (unsigned)cursor_number(&cursor, 2), .offset = offset };
	section->is_packed = cursor_number(&cursor, 2) & SECTION_IS_PACKED;
	cursor_number(&cursor, 4); // its description
	uint64_t size = cursor_number(&cursor, 8);
	section->start = cursor.offset;
	section->end = section->start + MIN(size, UINT64_MAX - section->start);
	return !cursor.has_failed && (file->unpack || !section->is_packed);
}

// What can be had of a damaged one is kept.
static struct cursor open_section(struct dat_file *file, const struct section *section)
{
	struct cursor stored = dat_cursor(file, section->start);
	if (!section->is_packed)
		return stored;
	uint64_t packed_size = cursor_number(&stored, 4), size = cursor_number(&stored, 4);
	struct span packed = cursor_bytes(&stored, MIN(packed_size, cursor_left(&stored)));
	struct cursor plain = { .fd = -1, .big_endian = stored.big_endian };
	struct failure cause;
	if (file->unpack(packed, (size_t)MIN(size, FILE_MAX_SIZE), &plain.window, &cause) < 0)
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
	return id >= DAT_HEADER_INFO && id <= DAT_NAMES;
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
	buffer->is_packed = find_section(file, offset, &section) && section.id == DAT_BUFFER
				    ? section.is_packed
				    : file->unpack != NULL;
	for (uint64_t left = cursor_number(option, 4); left && !option->has_failed; left--) {
		uint64_t cpu = cursor_number(option, 4), start = cursor_number(option, 8);
		uint64_t size = cursor_number(option, 8);
		// The size of packed data leaves out the count of its chunks.
		dat_add_extent(file, buffer, cpu, start,
			       size && buffer->is_packed ? size + 4 : size);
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
	else if (find_section(file, cursor_number(option, 8), &section) && section.id == id)
		read_part(file, &section);
	else
		option->has_failed = true;
}

// Moves *offset on to the next section of options, or to 0. False if there is damage.
static bool read_options(struct dat_file *file, uint64_t *offset)
{
	struct section section;
	bool is_there = find_section(file, *offset, &section) && section.id == DAT_DONE;
	*offset = 0;
	if (!is_there) {
		dat_damage(file, section.offset, "the options that should be here are missing");
		return false;
	}
	AUTO(cursor_deinit) struct cursor cursor = open_section(file, &section);
	bool is_sound = true;
	for (;;) {
		unsigned id = (unsigned)cursor_number(&cursor, 2);
		AUTO(cursor_deinit)
		struct cursor option = cursor_part(&cursor, cursor_number(&cursor, 4));
		if (id == DAT_DONE)
			*offset = cursor_number(&option, 8);
		else if (!option.has_failed)
			read_option(file, id, &option);
		if (option.has_failed)
			dat_damage(file, section.offset, "option %u is cut short or damaged", id);
		is_sound &= !option.has_failed;
		if (id == DAT_DONE || cursor.has_failed)
			return is_sound;
	}
}

static uint64_t page_aligned(const struct dat_file *file, uint64_t offset)
{
	return (offset + file->layout.size - 1) / file->layout.size * file->layout.size;
}

// Each CPU's chunks follow their count, at the start of a page. Plain pages have no such mark, but
// the time goes back where the next CPU starts.
static uint64_t find_end_of_cpu(const struct dat_file *file, struct cursor *cursor, bool is_packed)
{
	if (is_packed) {
		for (uint64_t left = cursor_number(cursor, 4); left && !cursor->has_failed;
		     left--) {
			uint64_t size = cursor_number(cursor, 4);
			cursor->offset += 4 + size;
		}
		return cursor->has_failed ? cursor->end : cursor->offset;
	}
	for (uint64_t start = cursor->offset, before = 0;; start += file->layout.size) {
		cursor->offset = start;
		uint64_t time = cursor_number(cursor, 8);
		if (cursor->has_failed || time < before)
			return start;
		before = time;
	}
}

// The table of CPUs is written last, so a file that was cut has only the pages.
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
	buffer->is_packed = section->is_packed;
	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, section->start);
	// The size, too, is written after the pages.
	cursor.end = section->end == section->start ? file->size : MIN(section->end, file->size);
	for (uint64_t end = section->start; buffer->extent_count < TRANSLATOR_MAX_CPUS;) {
		uint64_t start = cursor.offset = page_aligned(file, end);
		if (!cursor_left(&cursor))
			break;
		end = find_end_of_cpu(file, &cursor, section->is_packed);
		dat_add_extent(file, buffer, buffer->extent_count, start, end - start);
	}
}

static void salvage(struct dat_file *file, uint64_t offset)
{
	struct section section;
	for (int i = 0; i < MAX_SECTIONS && find_section(file, offset, &section); i++) {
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
	bool is_sound = true;
	while (offset && !map_get(&visited, offset) && visited.count < MAX_SECTIONS) {
		map_set(&visited, offset, true);
		is_sound &= read_options(file, &offset);
	}
	if (offset)
		dat_damage(file, offset, "the chain of options does not end");
	if (!is_sound || offset || !file->buffer_count)
		salvage(file, cursor->offset);
	return 0;
}
