#include "convert/dat/dat_file.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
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

// The file's own word size is that of trace-cmd, which need not be the kernel's.
static void read_header_info(struct dat_file *file, struct cursor *cursor)
{
	cursor->has_failed |= !cursor_accept(cursor, "header_page");
	AUTO_FREE char *text = cursor_sized_text(cursor, 8);
	const char *commit = strstr(text, " commit;");
	uint32_t size;
	if (commit && format_attribute(commit, "size:", &size) && (size == 4 || size == 8))
		file->layout.long_size = size;
	cursor->has_failed |= !cursor_accept(cursor, "header_event");
	cursor_bytes(cursor, cursor_number(cursor, 8));
}

static void read_formats(struct dat_file *file, const char *group, struct cursor *cursor,
			 uint64_t offset)
{
	for (uint64_t left = cursor_number(cursor, 4); left; left--) {
		offset = cursor->fd < 0 ? offset : cursor->offset;
		AUTO_FREE char *text = cursor_sized_text(cursor, 8);
		cursor->has_failed |= file->format_count > UINT16_MAX; // there are no more ids
		if (cursor->has_failed)
			return;
		const char *start = text_value_of(text, "name");
		AUTO_FREE char *name =
			start ? xstrndup(start, MIN(strcspn(start, "\n"), FORMAT_MAX_NAME)) : NULL;
		struct event_format format;
		struct failure cause;
		if (!name)
			dat_damage(file, offset, "a format of group %.100s has no name", group);
		else if (format_parse(&format, group, name, text, &cause) < 0)
			dat_damage(file, offset, "%s", cause.message);
		else
			*APPEND(file->formats, file->format_count) = format;
	}
}

static void read_groups(struct dat_file *file, struct cursor *cursor, uint64_t offset)
{
	for (uint64_t left = cursor_number(cursor, 4); left && !cursor->has_failed; left--) {
		AUTO_FREE char *group = cursor_string(cursor);
		cursor->has_failed |= strlen(group) > FORMAT_MAX_NAME;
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
		file->strings = cursor_sized_text(cursor, 4);
	} else {
		file->names = cursor_sized_text(cursor, 8);
	}
	if (cursor->has_failed)
		dat_damage(file, cursor->fd < 0 ? offset : cursor->offset,
			   "the part with the %s is cut short or damaged",
			   titles[part - DAT_HEADER_INFO]);
}

char *dat_chosen_clock(const char *text)
{
	const char *opening = strchr(text, '[');
	return opening ? xstrndup(opening + 1, strcspn(opening + 1, "]")) : NULL;
}

// The top level's come first. An instance's follow an option that has only its name.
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
		file->times.offset += strtoull(text, NULL, 0);
	} else if (id == DAT_CPU_STATS) {
		read_stats(file, text);
	} else if (id == DAT_CLOCK && !file->clock) {
		file->clock = dat_chosen_clock(text);
	} else if (id == DAT_UNAME && !file->uname) {
		file->uname = TAKE_PTR(text);
	}
}

void dat_read_option(struct dat_file *file, unsigned id, struct cursor *option)
{
	if (id == DAT_TIME_SHIFT) {
		time_rules_read_shift(&file->times, option);
	} else if (id == DAT_TICKS) {
		// An offset follows, which trace-cmd does not apply either.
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

static bool has_pages(const struct dat_file *file)
{
	FOR_EACH(buffer, file->buffers, file->buffer_count)
		if (buffer->extent_count)
			return true;
	return false;
}

int dat_file_open(struct dat_file *file, struct conversion *conversion, int fd, const char *path,
		  struct failure *err)
{
	*file = (struct dat_file){ .conversion = conversion, .path = path, .fd = fd };
	off_t size = lseek(fd, 0, SEEK_END);
	if (size < 0)
		return fail(err, errno, "cannot read %s", path);
	file->size = (uint64_t)size;

	AUTO(cursor_deinit) struct cursor cursor = dat_cursor(file, strlen(DAT_MAGIC));
	AUTO_FREE char *version = cursor_string(&cursor);
	file->layout.big_endian = cursor.big_endian = cursor_number(&cursor, 1);
	file->layout.long_size = cursor_number(&cursor, 1) == 4 ? 4 : 8;
	file->layout.size = (size_t)cursor_number(&cursor, 4);
	int result;
	if (cursor.has_failed)
		result = refuse(err, "it ends inside its header, at offset %" PRIu64, file->size);
	else if (text_equal(version, "6"))
		result = dat_read_version_6(file, &cursor, err);
	else if (text_equal(version, "7"))
		result = dat_read_version_7(file, &cursor, err);
	else
		result = refuse(err, "it is a trace.dat of version \"%.20s\", not 6 or 7", version);
	if (result == 0 && file->has_latency_text && !has_pages(file))
		result = refuse(err, "it holds a latency tracer's text and no events; "
				     "`trace-cmd report` prints that");
	if (result < 0)
		failure_add_context(err, "cannot read %s", path);
	return result;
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
	free(file->strings);
	free(file->names);
	free(file->uname);
	free(file->clock);
	time_rules_deinit(&file->times);
}
