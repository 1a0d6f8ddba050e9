#include "convert/dat/trace_dat.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/scratch.h"
#include "base/text.h"
#include "convert/dat/dat_file.h"
#include "convert/kernel_buffer.h"
#include "ftrace/control/selection.h"

enum {
	PASS_BYTES = 256 << 10,
	READ_BYTES = 64 << 10,
	CHUNK_HEADER_SIZE = 8,
};

struct instance {
	struct kernel_buffer buffer; // first, so that a lane's is also its instance
	struct page_layout layout;
	struct time_rules times; // borrows the file's samples
	bool is_packed;
};

struct reader {
	struct dat_file file;
	struct instance *instances; // one for each of the file's buffers
	struct lane *lanes;
	size_t lane_count;
	struct buffer packed, pages, retimed;
	uint64_t bytes_read;
};

static void reader_deinit(struct reader *r)
{
	for (size_t i = 0; r->instances && i < r->file.buffer_count; i++)
		kernel_buffer_deinit(&r->instances[i].buffer);
	free(r->instances);
	free(r->lanes);
	buffer_deinit(&r->packed);
	buffer_deinit(&r->pages);
	buffer_deinit(&r->retimed);
	dat_file_close(&r->file);
}

static bool add_page(struct reader *r, struct lane *lane, const uint8_t *page)
{
	struct instance *instance = (struct instance *)lane->buffer;
	int fault = 0;
	if (time_rules_apply(&instance->times)) {
		uint8_t *out = buffer_reserve(&r->retimed,
					      retimed_layout(&instance->layout).size + PAGE_SLACK);
		fault = retime_page(&instance->times, lane->cpu, &instance->layout, page, out);
		page = out;
	}
	uint64_t time = load_u64(page, instance->layout.big_endian);
	bool is_sound = kernel_buffer_add_page(lane->buffer, lane->cpu, page, time) && !fault;
	if (fault)
		translator_add_fault(lane->buffer->translator, lane->cpu, fault);
	if (is_sound)
		lane->time = time;
	return is_sound;
}

// Of a page that was cut, keeps the records that are whole, by making it claim no more than those.
static void shorten_page(const struct page_layout *layout, uint8_t *page, size_t size)
{
	struct page_cursor cursor;
	struct page_record record;
	page_open(&cursor, layout, page, &(struct page_loss){ 0 });
	const uint8_t *data = cursor.pos, *end = data;
	while (page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD &&
	       cursor.pos <= page + size)
		end = cursor.pos;
	uint8_t *commit = page + 8 + (layout->big_endian ? layout->long_size - 4 : 0);
	uint32_t word =
		(load_u32(commit, layout->big_endian) & UINT32_C(1) << 31) | (uint32_t)(end - data);
	store_le32(commit, layout->big_endian ? __builtin_bswap32(word) : word);
}

// Converts r->pages, which came from that offset.
static void add_pages(struct reader *r, struct lane *lane, uint64_t offset)
{
	const struct instance *instance = (struct instance *)lane->buffer;
	size_t page_size = instance->layout.size, rest = r->pages.size % page_size;
	size_t padding = (rest ? page_size - rest : 0) + PAGE_SLACK;
	memset(buffer_reserve(&r->pages, padding), 0, padding);
	if (rest)
		shorten_page(&instance->layout, r->pages.data + r->pages.size - rest, rest);
	for (size_t at = 0; at < r->pages.size; at += page_size)
		if (!add_page(r, lane, r->pages.data + at))
			dat_damage(&r->file, instance->is_packed ? offset : offset + at,
				   "a page of CPU %" PRIu32 " is damaged", lane->cpu);
}

static void report_gap(struct reader *r, struct lane *lane, uint64_t offset, const char *cause)
{
	dat_damage(&r->file, MIN(offset, r->file.size), "CPU %" PRIu32 " has lost pages: %s",
		   lane->cpu, cause);
	translator_add_fault(lane->buffer->translator, lane->cpu, FTRACE_STATUS_PARTIAL_PAGE_READ);
}

static void feed_plain(struct reader *r, struct lane *lane, struct dat_extent *extent)
{
	size_t page_size = ((struct instance *)lane->buffer)->layout.size;
	size_t wanted = (size_t)MIN(extent->end - extent->offset,
				    MAX(READ_BYTES / page_size, 1) * page_size);
	size_t size = read_at(r->file.fd, extent->offset, wanted, &r->pages);
	add_pages(r, lane, extent->offset);
	extent->offset += size;
	r->bytes_read += size;
	if (size == wanted && size % page_size == 0)
		return;
	report_gap(r, lane, extent->offset,
		   size < wanted ? "the file ends here" : "its data ends inside a page");
	extent->offset = extent->end;
}

static void feed_chunk(struct reader *r, struct lane *lane, struct dat_extent *extent)
{
	uint64_t offset = extent->offset;
	uint64_t left = MIN(extent->end, MAX(r->file.size, offset)) - offset;
	extent->offset = extent->end;
	r->packed.size = 0;
	if (left < CHUNK_HEADER_SIZE ||
	    read_at(r->file.fd, offset, CHUNK_HEADER_SIZE, &r->packed) < CHUNK_HEADER_SIZE) {
		report_gap(r, lane, offset, "its data ends here");
		return;
	}
	uint64_t packed_size = load_u32(r->packed.data, r->file.layout.big_endian);
	size_t size = load_u32(r->packed.data + 4, r->file.layout.big_endian);
	left -= CHUNK_HEADER_SIZE;
	if (packed_size && packed_size <= left)
		extent->offset = offset + CHUNK_HEADER_SIZE + packed_size;
	r->packed.size = 0;
	r->bytes_read += read_at(r->file.fd, offset + CHUNK_HEADER_SIZE,
				 (size_t)MIN(MIN(packed_size, left), FILE_MAX_SIZE), &r->packed);

	struct failure cause;
	int result =
		r->file.unpack(span_of(&r->packed), MIN(size, FILE_MAX_SIZE), &r->pages, &cause);
	if (result == 0 && r->pages.size % ((struct instance *)lane->buffer)->layout.size)
		result = refuse(&cause, "a chunk ends inside a page");
	if (result == 0 && packed_size > left)
		result = refuse(&cause, "a chunk runs past the end of its data");
	add_pages(r, lane, offset);
	if (result < 0)
		report_gap(r, lane, offset, cause.message);
}

static bool feed_pages(void *context, struct lane *lane)
{
	struct reader *r = context;
	struct dat_extent *extent = lane->source;
	bool is_packed = ((struct instance *)lane->buffer)->is_packed;
	for (size_t done = 0; done < PASS_BYTES && extent->offset < extent->end;) {
		r->pages.size = 0;
		(is_packed ? feed_chunk : feed_plain)(r, lane, extent);
		done += r->pages.size;
	}
	conversion_progress(r->file.conversion, MIN(r->bytes_read, r->file.size), r->file.size);
	return extent->offset < extent->end;
}

static void check_clock(const struct dat_file *file, const struct dat_buffer *buffer)
{
	static const char *const tick_clocks[] = { "counter", "uptime", "x86-tsc", "ppc-tb",
						   "s390-tod" };
	const char *clock = buffer->clock ? buffer->clock : file->clock ? file->clock : "local";
	FOR_EACH(name, tick_clocks, ARRAY_SIZE(tick_clocks))
		if (text_equal(clock, *name) && !file->times.tick_multiplier)
			log_warning(
				"%s: the %s clock does not count nanoseconds; each of its ticks "
				"is shown as one",
				file->path, clock);
	const char *first = file->buffers->clock;
	if (first && file->buffers->extent_count && !text_equal(clock, first))
		log_info("%s: instance %s is on the %s clock, and the first buffer on the %s clock",
			 file->path, buffer->name, clock, first);
}

static void add_events(struct dat_file *file, struct kernel_buffer *buffer)
{
	FOR_EACH(format, file->formats, file->format_count) {
		struct failure cause;
		if (kernel_buffer_add_event(buffer, format, &cause) < 0)
			conversion_damage(file->conversion, "%s: %s", file->path, cause.message);
	}
	struct printk_formats *strings = translator_wanted_strings(buffer->translator);
	if (strings && file->strings)
		printk_formats_parse(strings, file->strings);
}

static void write_stats(const struct dat_file *file, const char *name, struct kernel_buffer *buffer)
{
	const struct ftrace_stats *found = &(struct ftrace_stats){ 0 };
	FOR_EACH(stats, file->stats, file->stats_count)
		if (text_equal(stats->buffer_name, name))
			found = &stats->stats;
	kernel_buffer_write_stats(buffer, found);
}

static void open_instance(struct reader *r, struct dat_buffer *from, struct instance *instance)
{
	struct dat_file *file = &r->file;
	if (from->page_size < DAT_MIN_PAGE_SIZE || from->page_size > PAGE_MAX_SIZE) {
		dat_damage(file, from->offset,
			   "a page must have from %d bytes to %d MiB, not %" PRIu64 " bytes",
			   DAT_MIN_PAGE_SIZE, PAGE_MAX_SIZE >> 20, from->page_size);
		return;
	}
	check_clock(file, from);
	instance->layout = file->layout;
	instance->layout.size = (size_t)from->page_size;
	instance->is_packed = from->is_packed;
	instance->times = file->times;
	instance->times.offset += file->conversion->counts_from_boot ? 0 : file->date_offset;
	struct page_layout layout = time_rules_apply(&instance->times)
					    ? retimed_layout(&instance->layout)
					    : instance->layout;
	kernel_buffer_init(&instance->buffer, file->conversion, from->name, &layout, file->symbols);
	add_events(file, &instance->buffer);
	write_stats(file, from->name, &instance->buffer);
	FOR_EACH(extent, from->extents, from->extent_count) {
		// The chunks fill the extent, so their count is not needed.
		extent->offset += from->is_packed ? MIN(4, extent->end - extent->offset) : 0;
		*APPEND(r->lanes, r->lane_count) =
			(struct lane){ &instance->buffer, extent->cpu, 0, extent };
		file->conversion->cpu_count = MAX(file->conversion->cpu_count, extent->cpu + 1);
	}
}

static int compare_extents(const void *a, const void *b)
{
	const struct dat_extent *left = *(struct dat_extent *const *)a;
	const struct dat_extent *right = *(struct dat_extent *const *)b;
	return (left->offset > right->offset) - (left->offset < right->offset);
}

// A size that is too large would give one CPU the next one's events, or have a small file read over
// and over.
static void part_extents(struct dat_file *file)
{
	AUTO_FREE struct dat_extent **all = NULL;
	size_t count = 0;
	FOR_EACH(buffer, file->buffers, file->buffer_count)
		FOR_EACH(extent, buffer->extents, buffer->extent_count)
			*APPEND(all, count) = extent;
	if (count)
		qsort(all, count, sizeof(struct dat_extent *), compare_extents);
	for (size_t i = 1; i < count; i++) {
		if (all[i - 1]->end <= all[i]->offset)
			continue;
		all[i - 1]->end = all[i]->offset;
		dat_damage(file, all[i]->offset, "the pages of CPU %" PRIu32 " run into others",
			   all[i - 1]->cpu);
	}
}

static int check_patterns(const struct dat_file *file, struct failure *err)
{
	const struct strings *patterns = &file->conversion->options->self_describe;
	FOR_EACH(pattern, patterns->items, patterns->count) {
		bool matches = false;
		FOR_EACH(format, file->formats, file->format_count)
			matches =
				matches || selection_matches(*pattern, format->group, format->name);
		if (!matches)
			return refuse(err, "no event of %s matches \"%s\"", file->path, *pattern);
	}
	return 0;
}

int trace_dat_convert(struct conversion *c, int fd, const char *path, struct failure *err)
{
	AUTO(reader_deinit) struct reader r = { 0 };
	struct dat_file *file = &r.file;
	int result = dat_file_open(file, c, fd, path, err);
	if (result < 0 || (result = check_patterns(file, err)) < 0)
		return result;
	part_extents(file);
	r.instances = xcalloc(file->buffer_count + 1, sizeof(*r.instances));
	for (size_t i = 0; i < file->buffer_count; i++)
		if (file->buffers[i].extent_count)
			open_instance(&r, &file->buffers[i], &r.instances[i]);
	if (!r.lane_count)
		return 0;

	struct kernel_buffer *first = r.lanes->buffer;
	char *words[4]; // the system, the host's name, the release and the machine
	if (file->uname && text_split(file->uname, words, 4) == 4)
		write_system_info(&first->sequence.sink, words[2], words[3]);
	// Perfetto needs the time of the first event with the names; our reader needs them first.
	bool names_come_first = c->options->purpose != FOR_PERFETTO;
	if (names_come_first)
		kernel_buffer_write_threads(first, file->names, NULL);
	lanes_run(c, r.lanes, r.lane_count, feed_pages, &r);
	if (!names_come_first)
		kernel_buffer_write_threads(first, file->names, NULL);
	FOR_EACH(instance, r.instances, file->buffer_count)
		if (instance->buffer.translator)
			kernel_buffer_finish(&instance->buffer);
	return 0;
}
