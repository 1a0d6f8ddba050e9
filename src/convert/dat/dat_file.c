#include "convert/dat/dat_file.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/format/trace_clock.h"
#include "ftrace/translate/translator.h"

enum {
	NS_PER_US = 1000
};

void dat_damage(struct dat_file *file, uint64_t offset, const char *format, ...)
{
	AUTO(buffer_deinit) struct buffer message = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&message, format, args);
	va_end(args);
	conversion_damage(file->conversion, "%s: at offset %" PRIu64 ": %s", file->path, offset,
			  buffer_text(&message));
}

struct cursor dat_cursor(const struct dat_file *file, uint64_t offset)
{
	return (struct cursor){ .fd = file->fd,
				.big_endian = file->layout.big_endian,
				.offset = offset,
				.end = file->size };
}

// Where a message places damage. The offsets of a cursor over decompressed bytes mean nothing to
// the user, so the offset of the section stands in for them.
static uint64_t damage_offset(const struct cursor *cursor, uint64_t section_offset)
{
	return cursor->fd < 0 ? section_offset : cursor->offset;
}

// The long size in the file's header is trace-cmd's, which need not be the kernel's. The size of a
// page's commit field is the kernel's.
static void read_header_info(struct dat_file *file, struct cursor *cursor)
{
	if (!cursor_accept(cursor, "header_page"))
		cursor->has_failed = true;
	AUTO_FREE char *text = cursor_sized_text(cursor, 8);
	const char *commit = strstr(text, " commit;");
	uint32_t size;
	if (commit && format_attribute(commit, "size:", &size) && (size == 4 || size == 8))
		file->layout.long_size = size;
	if (!cursor_accept(cursor, "header_event"))
		cursor->has_failed = true;
	cursor_bytes(cursor, cursor_number(cursor, 8));
}

static void read_formats(struct dat_file *file, const char *group, struct cursor *cursor,
			 uint64_t offset)
{
	for (uint64_t left = cursor_number(cursor, 4); left; left--) {
		uint64_t start_offset = damage_offset(cursor, offset);
		AUTO_FREE char *text = cursor_sized_text(cursor, 8);
		if (file->format_count > UINT16_MAX) // an event's id has 16 bits
			cursor->has_failed = true;
		if (cursor->has_failed)
			return;
		const char *start = text_value_of(text, "name");
		AUTO_FREE char *name =
			start ? xstrndup(start, MIN(strcspn(start, "\n"), FORMAT_MAX_NAME)) : NULL;
		struct event_format format;
		struct failure cause;
		if (!name)
			dat_damage(file, start_offset, "a format of group %.100s has no name",
				   group);
		else if (format_parse(&format, group, name, text, &cause) < 0)
			dat_damage(file, start_offset, "%s", cause.message);
		else
			*APPEND(file->formats, file->format_count) = format;
	}
}

static void read_groups(struct dat_file *file, struct cursor *cursor, uint64_t offset)
{
	for (uint64_t left = cursor_number(cursor, 4); left && !cursor->has_failed; left--) {
		AUTO_FREE char *group = cursor_string(cursor);
		if (strlen(group) > FORMAT_MAX_NAME)
			cursor->has_failed = true;
		read_formats(file, group, cursor, offset);
	}
}

void dat_read_part(struct dat_file *file, unsigned part, struct cursor *cursor, uint64_t offset)
{
	static const char *const titles[] = { "page layout",	"tracer formats", "event formats",
					      "kernel symbols", "printk strings", "task names" };
	if (file->parts_read & 1U << part)
		return;
	file->parts_read |= 1U << part;
	if (part == DAT_HEADER_INFO) {
		read_header_info(file, cursor);
	} else if (part == DAT_FTRACE_FORMATS) {
		read_formats(file, "ftrace", cursor, offset);
	} else if (part == DAT_EVENT_FORMATS) {
		read_groups(file, cursor, offset);
	} else if (part == DAT_KALLSYMS) {
		AUTO_FREE char *text = cursor_sized_text(cursor, 4);
		file->symbols = kallsyms_parse(text);
	} else if (part == DAT_PRINTK) {
		file->printk_formats = cursor_sized_text(cursor, 4);
	} else {
		file->cmdlines = cursor_sized_text(cursor, 8);
	}
	if (cursor->has_failed)
		dat_damage(file, damage_offset(cursor, offset),
			   "the part with the %s is cut short or damaged",
			   titles[part - DAT_HEADER_INFO]);
}

// Each DAT_CPU_STATS option has the text of one CPU's stats file, after a line "CPU: N". The
// top-level buffer's come first. An instance's follow an option that has only "Buffer: NAME".
static void read_stats(struct dat_file *file, char *text)
{
	const char *name = text_after(text_trim(text), "Buffer: ");
	if (file->stats_count > DAT_MAX_BUFFERS)
		return;
	if (name || !file->stats_count)
		APPEND(file->stats, file->stats_count)->buffer_name = xstrdup(name ? name : "");
	const char *number = text_after(text, "CPU:");
	struct ftrace_stats *stats = &file->stats[file->stats_count - 1].stats;
	if (number && text_leading_u64(number) < TRANSLATOR_MAX_CPUS &&
	    stats->cpu_count < TRANSLATOR_MAX_CPUS)
		*APPEND(stats->cpus, stats->cpu_count) =
			cpu_stats_parse((uint32_t)text_leading_u64(number), text);
}

static void read_text_option(struct dat_file *file, unsigned id, struct cursor *option)
{
	AUTO_FREE char *text = span_to_text(cursor_bytes(option, cursor_left(option)));
	if (id == DAT_DATE) {
		file->date_offset += strtoull(text, NULL, 0) * NS_PER_US;
	} else if (id == DAT_OFFSET) {
		file->time_offset += strtoull(text, NULL, 0);
	} else if (id == DAT_CPU_STATS) {
		read_stats(file, text);
	} else if (id == DAT_CLOCK && !file->clock) {
		file->clock = trace_clock_selected(text);
	} else if (id == DAT_UNAME && !file->uname) {
		file->uname = TAKE_PTR(text);
	}
}

void dat_read_option(struct dat_file *file, unsigned id, struct cursor *option)
{
	if (id == DAT_TIME_SHIFT) {
		time_rules_read_shift(&file->times, option);
	} else if (id == DAT_TSC2NSEC) {
		// The option also has an offset, which trace-cmd does not apply either.
		file->times.tick_multiplier = (uint32_t)cursor_number(option, 4);
		file->times.tick_shift = (uint32_t)cursor_number(option, 4);
	} else {
		read_text_option(file, id, option);
	}
}

struct dat_buffer *dat_add_buffer(struct dat_file *file, char *name, uint64_t offset)
{
	if (file->buffer_count == DAT_MAX_BUFFERS) {
		dat_damage(file, offset, "instance %.100s is left out: a file may have %d", name,
			   DAT_MAX_BUFFERS);
		free(name);
		return NULL;
	}
	struct dat_buffer *buffer = APPEND(file->buffers, file->buffer_count);
	*buffer = (struct dat_buffer){ .name = name,
				       .page_size = file->layout.size,
				       .offset = offset };
	return buffer;
}

void dat_add_extent(struct dat_file *file, struct dat_buffer *buffer, uint64_t cpu, uint64_t offset,
		    uint64_t size)
{
	if (!size)
		return;
	if (cpu >= TRANSLATOR_MAX_CPUS || buffer->extent_count == TRANSLATOR_MAX_CPUS)
		dat_damage(file, offset,
			   "CPU %" PRIu64 " is left out: Perfetto takes CPUs below %d", cpu,
			   TRANSLATOR_MAX_CPUS);
	else
		*APPEND(buffer->extents, buffer->extent_count) =
			(struct dat_extent){ (uint32_t)cpu, offset,
					     offset + MIN(size, UINT64_MAX - offset) };
}

void dat_file_close(struct dat_file *file)
{
	FOR_EACH(format, file->formats, file->format_count)
		format_deinit(format);
	FOR_EACH(buffer, file->buffers, file->buffer_count) {
		free(buffer->name);
		free(buffer->clock);
		free(buffer->extents);
	}
	FOR_EACH(stats, file->stats, file->stats_count) {
		free(stats->buffer_name);
		ftrace_stats_deinit(&stats->stats);
	}
	free(file->formats);
	free(file->buffers);
	free(file->stats);
	kallsyms_destroy(file->symbols);
	free(file->printk_formats);
	free(file->cmdlines);
	free(file->uname);
	free(file->clock);
	time_rules_deinit(&file->times);
}
