#include "convert/dat/version_6.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "ftrace/format/trace_clock.h"

// Returns whether there is a DAT_CLOCK option. Even an empty one says that a clock follows each
// table of CPUs.
static bool read_options(struct dat_file *file, struct cursor *cursor)
{
	bool has_clocks = false;
	for (unsigned id; (id = (unsigned)cursor_number(cursor, 2)) != DAT_DONE;) {
		uint64_t offset = cursor->offset - 2;
		AUTO(cursor_deinit)
		struct cursor option = cursor_part(cursor, cursor_number(cursor, 4));
		if (id == DAT_CLOCK)
			has_clocks = true;
		if (id == DAT_BUFFER) {
			uint64_t table = cursor_number(&option, 8);
			dat_add_buffer(file, cursor_string(&option), table);
		} else {
			dat_read_option(file, id, &option);
		}
		if (option.has_failed)
			dat_damage(file, offset, "option %u is cut short or damaged", id);
	}
	return has_clocks;
}

static void read_table(struct dat_file *file, struct dat_buffer *buffer, bool has_clock)
{
	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, buffer->offset);
	cursor.has_failed = !cursor_accept(&cursor, "flyrecord");
	for (uint64_t cpu = 0; cpu < file->cpu_count && !cursor.has_failed; cpu++) {
		uint64_t offset = cursor_number(&cursor, 8);
		uint64_t size = cursor_number(&cursor, 8);
		dat_add_extent(file, buffer, cpu, offset, size);
		// The table ends where pages begin, whatever the number of CPUs claims.
		if (size && offset >= cursor.offset)
			cursor.end = MIN(cursor.end, offset);
	}
	if (cursor.has_failed)
		dat_damage(file, cursor.offset, "a table of CPUs is cut short or damaged");
	if (!has_clock)
		return;
	AUTO_FREE char *clocks = cursor_sized_text(&cursor, 8);
	buffer->clock = trace_clock_selected(clocks);
}

int dat_read_version_6(struct dat_file *file, struct cursor *cursor, struct failure *err)
{
	for (unsigned part = DAT_HEADER_INFO; part <= DAT_CMDLINES && !cursor->has_failed; part++)
		dat_read_part(file, part, cursor, cursor->offset);
	file->cpu_count = cursor_number(cursor, 4);
	dat_add_buffer(file, xstrdup(""), 0);
	bool has_clocks = cursor_accept(cursor, "options  ") && read_options(file, cursor);
	if (cursor->has_failed)
		return refuse(err,
			      "it is cut short or damaged at offset %" PRIu64 ", before any event",
			      cursor->offset);
	if (cursor_accept(cursor, "latency  ")) {
		file->has_latency_text = true;
		return 0;
	}
	file->buffers->offset = cursor->offset;
	FOR_EACH(buffer, file->buffers, file->buffer_count)
		read_table(file, buffer, has_clocks);
	return 0;
}
