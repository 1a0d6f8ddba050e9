#include "convert/dat/trace_dat.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "convert/dat/open.h"
#include "convert/kernel_buffer.h"
#include "ftrace/format/trace_clock.h"

enum {
	PASS_BYTES = 256 << 10,
	READ_BYTES = 64 << 10,
	CHUNK_HEADER_SIZE = 8, // u32 compressed size, u32 plain size
};

// One of the file's buffers, as it is being converted.
struct instance {
	struct kernel_buffer buffer; // must be first: see instance_of
	bool is_compressed;
};

struct reader {
	struct dat_file file;
	struct instance *instances; // one for each of the file's buffers
	struct boot boot;
	// These are for the buffers that are being converted, which share a clock.
	struct kernel_part part;
	struct cpu_buffer *cpu_buffers;
	size_t cpu_buffer_count;
	struct buffer compressed, pages; // scratch space
	uint64_t bytes_read;
};

static void reader_deinit(struct reader *r)
{
	for (size_t i = 0; r->instances && i < r->file.buffer_count; i++)
		kernel_buffer_deinit(&r->instances[i].buffer);
	free(r->instances);
	free(r->cpu_buffers);
	buffer_deinit(&r->compressed);
	buffer_deinit(&r->pages);
	dat_file_close(&r->file);
}

static struct instance *instance_of(const struct cpu_buffer *cpu_buffer)
{
	return (struct instance *)cpu_buffer->buffer;
}

// Only the first `size` bytes of the page exist. Its commit field is lowered to the end of the last
// whole record, so that the records before the cut are still read.
static void shorten_page(const struct page_layout *layout, uint8_t *page, size_t size)
{
	struct page_cursor cursor;
	struct page_record record;
	page_open(&cursor, layout, page, &(struct page_loss){ 0 });
	const uint8_t *data = cursor.pos, *end = data;
	while (page_next(&cursor, layout->big_endian, &record) == PAGE_RECORD &&
	       cursor.pos <= page + size)
		end = cursor.pos;
	// The commit field follows the timestamp. It keeps its flag for lost events, but not the
	// flag for their count, which stood after the data.
	uint8_t *commit = page + sizeof(uint64_t);
	uint64_t loss = load_uint(commit, layout->long_size, layout->big_endian) & PAGE_COMMIT_LOSS;
	store_uint(commit, loss | (uint64_t)(end - data), layout->long_size, layout->big_endian);
}

// Converts r->pages, which came from that offset of the file. The last page may be cut short.
static void add_pages(struct reader *r, struct cpu_buffer *cpu_buffer, uint64_t offset)
{
	const struct instance *instance = instance_of(cpu_buffer);
	size_t page_size = instance->buffer.layout.size;
	size_t rest = r->pages.size % page_size;
	size_t padding = (rest ? page_size - rest : 0) + PAGE_SLACK;
	memset(buffer_reserve(&r->pages, padding), 0, padding);
	if (rest)
		shorten_page(&instance->buffer.layout, r->pages.data + r->pages.size - rest, rest);
	for (size_t at = 0; at < r->pages.size; at += page_size)
		if (!cpu_buffer_add_page(cpu_buffer, r->pages.data + at))
			dat_damage(&r->file, instance->is_compressed ? offset : offset + at,
				   "a page of CPU %" PRIu32 " is damaged", cpu_buffer->cpu);
}

static void report_gap(struct reader *r, struct cpu_buffer *cpu_buffer, uint64_t offset,
		       const char *cause)
{
	dat_damage(&r->file, MIN(offset, r->file.size), "CPU %" PRIu32 " has lost pages: %s",
		   cpu_buffer->cpu, cause);
	translator_add_fault(cpu_buffer->buffer->translator, cpu_buffer->cpu,
			     FTRACE_STATUS_PARTIAL_PAGE_READ);
}

// This and feed_chunk convert the next piece of the extent, and move extent->offset past it.
static void feed_plain(struct reader *r, struct cpu_buffer *cpu_buffer, struct dat_extent *extent)
{
	size_t page_size = cpu_buffer->buffer->layout.size;
	size_t wanted = (size_t)MIN(extent->end - extent->offset,
				    MAX(READ_BYTES / page_size, 1) * page_size);
	size_t size = file_read_at(r->file.fd, extent->offset, wanted, &r->pages);
	add_pages(r, cpu_buffer, extent->offset);
	extent->offset += size;
	r->bytes_read += size;
	if (size == wanted && size % page_size == 0)
		return;
	report_gap(r, cpu_buffer, extent->offset,
		   size < wanted ? "the file ends here" : "its data ends inside a page");
	extent->offset = extent->end;
}

static void feed_chunk(struct reader *r, struct cpu_buffer *cpu_buffer, struct dat_extent *extent)
{
	uint64_t offset = extent->offset;
	uint64_t left = MIN(extent->end, MAX(r->file.size, offset)) - offset;
	// Unless the chunk's size proves usable, there is no way to find the next chunk.
	extent->offset = extent->end;
	r->compressed.size = 0;
	if (left < CHUNK_HEADER_SIZE || file_read_at(r->file.fd, offset, CHUNK_HEADER_SIZE,
						     &r->compressed) < CHUNK_HEADER_SIZE) {
		report_gap(r, cpu_buffer, offset, "its data ends here");
		return;
	}
	uint64_t compressed_size = load_u32(r->compressed.data, r->file.layout.big_endian);
	size_t size = load_u32(r->compressed.data + 4, r->file.layout.big_endian);
	left -= CHUNK_HEADER_SIZE;
	if (compressed_size && compressed_size <= left)
		extent->offset = offset + CHUNK_HEADER_SIZE + compressed_size;
	r->compressed.size = 0;
	r->bytes_read += file_read_at(r->file.fd, offset + CHUNK_HEADER_SIZE,
				      (size_t)MIN(MIN(compressed_size, left), FILE_MAX_SIZE),
				      &r->compressed);

	struct failure cause;
	int result = r->file.unpack(span_of(&r->compressed), MIN(size, FILE_MAX_SIZE), &r->pages,
				    &cause);
	if (result == 0 && r->pages.size % cpu_buffer->buffer->layout.size)
		result = refuse(&cause, "a chunk ends inside a page");
	if (result == 0 && compressed_size > left)
		result = refuse(&cause, "a chunk runs past the end of its data");
	add_pages(r, cpu_buffer, offset);
	if (result < 0)
		report_gap(r, cpu_buffer, offset, cause.message);
}

static bool feed_pages(void *context, struct cpu_buffer *cpu_buffer)
{
	struct reader *r = context;
	struct dat_extent *extent = cpu_buffer->source;
	bool is_compressed = instance_of(cpu_buffer)->is_compressed;
	for (size_t done = 0; done < PASS_BYTES && extent->offset < extent->end;) {
		r->pages.size = 0;
		if (is_compressed)
			feed_chunk(r, cpu_buffer, extent);
		else
			feed_plain(r, cpu_buffer, extent);
		done += r->pages.size;
	}
	conversion_progress(r->file.conversion, MIN(r->bytes_read, r->file.size), r->file.size);
	return extent->offset < extent->end;
}

static void add_events(struct dat_file *file, struct kernel_buffer *buffer)
{
	FOR_EACH(format, file->formats, file->format_count) {
		struct failure cause;
		if (kernel_buffer_add_event(buffer, format, &cause) < 0)
			conversion_damage(file->conversion, "%s: %s", file->path, cause.message);
	}
	struct printk_formats *strings = translator_wanted_strings(buffer->translator);
	if (strings && file->printk_formats)
		printk_formats_parse(strings, file->printk_formats);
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
	struct page_layout layout = file->layout;
	layout.size = (size_t)from->page_size;
	instance->is_compressed = from->is_compressed;
	kernel_buffer_init(&instance->buffer, &r->part, from->name, &layout);
	if (time_rules_change_times(&file->times)) {
		instance->buffer.correct = time_rules_correct;
		instance->buffer.context = &file->times;
	}
	add_events(file, &instance->buffer);
	write_stats(file, from->name, &instance->buffer);
	FOR_EACH(extent, from->extents, from->extent_count) {
		// The chunks fill the extent, so their count is skipped.
		if (from->is_compressed)
			extent->offset += MIN(sizeof(uint32_t), extent->end - extent->offset);
		*APPEND(r->cpu_buffers, r->cpu_buffer_count) =
			(struct cpu_buffer){ &instance->buffer, extent->cpu, 0, extent };
		file->conversion->cpu_count = MAX(file->conversion->cpu_count, extent->cpu + 1);
	}
}

static int compare_extents(const void *a, const void *b)
{
	const struct dat_extent *left = *(struct dat_extent *const *)a;
	const struct dat_extent *right = *(struct dat_extent *const *)b;
	return (left->offset > right->offset) - (left->offset < right->offset);
}

// An extent whose size is too large would give one CPU the next one's events, or make us read a
// small file over and over. So each extent ends where the next begins.
static void trim_overlapping_extents(struct dat_file *file)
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

static const char *clock_of(const struct dat_file *file, const struct dat_buffer *buffer)
{
	return buffer->clock ? buffer->clock : file->clock;
}

static bool share_clock(const struct dat_file *file, const struct dat_buffer *a,
			const struct dat_buffer *b)
{
	struct boot first = { 0 }, second = { 0 };
	boot_set_clock(&first, clock_of(file, a), true);
	boot_set_clock(&second, clock_of(file, b), true);
	return first.clock == second.clock && text_equal(first.clock_name, second.clock_name);
}

// trace-cmd names the clock "tsc2nsec" if it has converted the ticks of x86-tsc.
static int begin_part(struct reader *r, const char *clock, struct failure *err)
{
	struct dat_file *file = &r->file;
	r->part = (struct kernel_part){ .conversion = file->conversion,
					.path = file->path,
					.boot = r->boot,
					.symbols = file->symbols,
					.clock = clock };
	if (file->times.tick_multiplier && trace_clock_counts_ticks(or_empty(clock)))
		r->part.clock = "tsc2nsec";
	r->part.offset =
		file->time_offset + (file->conversion->counts_from_boot ? 0 : file->date_offset);
	file->conversion->shares_clock |= file->times.cpu_count > 0;
	return kernel_part_begin(&r->part, err);
}

// Converts the buffer with that index, and the later ones that share its clock.
static int convert_part(struct reader *r, size_t first_index, struct failure *err)
{
	struct dat_file *file = &r->file;
	struct conversion *c = file->conversion;
	int result = begin_part(r, clock_of(file, &file->buffers[first_index]), err);
	if (result < 0)
		return result;
	r->cpu_buffer_count = 0;
	for (size_t i = first_index; i < file->buffer_count; i++) {
		struct dat_buffer *buffer = &file->buffers[i];
		if (!buffer->extent_count)
			continue;
		if (!share_clock(file, &file->buffers[first_index], buffer)) {
			c->has_several_parts = true;
			continue;
		}
		open_instance(r, buffer, &r->instances[i]);
		buffer->extent_count = 0; // so that no later part takes the buffer
	}
	if (!r->cpu_buffer_count)
		return 0;

	struct kernel_buffer *first = r->cpu_buffers->buffer;
	kernel_part_write_system(&r->part, &first->sequence.sink);
	// For Perfetto the threads' names carry the time of the first event, which is known only
	// afterwards. Our own reader needs the names before the events.
	bool names_come_first = c->options->purpose != FOR_PERFETTO;
	if (names_come_first)
		kernel_buffer_write_threads(first, file->cmdlines, NULL);
	cpu_buffers_run(c, r->cpu_buffers, r->cpu_buffer_count, feed_pages, r);
	if (!names_come_first)
		kernel_buffer_write_threads(first, file->cmdlines, NULL);
	return 0;
}

int trace_dat_convert(struct conversion *c, int fd, const char *path, struct failure *err)
{
	AUTO(reader_deinit) struct reader r = { 0 };
	struct dat_file *file = &r.file;
	int result = dat_file_open(file, c, fd, path, err);
	if (result < 0)
		return result;
	FOR_EACH(format, file->formats, file->format_count)
		kernel_patterns_match(c, format->group, format->name);
	result = kernel_patterns_check(c, err);
	if (result < 0)
		return result;
	trim_overlapping_extents(file);
	char *words[4]; // the system, the host's name, the release and the machine
	if (file->uname && text_split(file->uname, words, 4) == 4) {
		BOOT_SET(r.boot.host_name, words[1]);
		boot_set_kernel(&r.boot, words[2], words[3], file->layout.long_size);
	}
	r.instances = xcalloc(file->buffer_count + 1, sizeof(*r.instances));
	for (size_t i = 0; i < file->buffer_count && result == 0; i++)
		if (file->buffers[i].extent_count)
			result = convert_part(&r, i, err);
	if (result < 0)
		return result;
	FOR_EACH(instance, r.instances, file->buffer_count)
		if (instance->buffer.translator)
			kernel_buffer_finish(&instance->buffer);
	return 0;
}
