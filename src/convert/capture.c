#include "convert/capture.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "convert/kernel_buffer.h"
#include "ftrace/control/page_reader.h"
#include "ftrace/control/selection.h"
#include "ftrace/format/trace_clock.h"

// Interned symbols last for one pass of the translator, so the length of a pass bounds their
// memory. Our own reader holds a pass of each CPU in order to sort the events, so it gets shorter
// passes.
enum {
	BATCHES_PER_PASS = 64,
	BATCHES_PER_SHORT_PASS = 2
};

struct capture {
	struct conversion *conversion;
	struct tracefs fs;
	struct numbers cpus;
	struct page_batch batch;
	struct kallsyms *symbols;
	struct kernel_part part;
	struct kernel_buffer buffer;
	struct ftrace_stats stats;
	char *clock;
	uint64_t bytes_read, total_bytes; // for showing progress
};

static void capture_deinit(struct capture *c)
{
	kernel_buffer_deinit(&c->buffer);
	kallsyms_destroy(c->symbols);
	ftrace_stats_deinit(&c->stats);
	free(c->clock);
	page_batch_deinit(&c->batch);
	numbers_deinit(&c->cpus);
	tracefs_close(&c->fs);
}

// How many pages of the batch have a plausible length when read in that byte order.
static int plausible_pages(const struct page_batch *batch, bool big_endian)
{
	struct page_layout layout = batch->layout;
	layout.big_endian = big_endian;
	int count = 0;
	FOR_EACH(page, batch->pages, batch->count) {
		size_t size = page_data_size(&layout, page->iov_base);
		if (size && size <= page_capacity(&layout))
			count++;
	}
	return count;
}

// Returns a descriptor or a negative errno. Only a regular file is accepted, since a device or a
// pipe might never end.
static int open_pages(const struct capture *c, uint32_t cpu)
{
	AUTO_CLOSE int fd = page_reader_open(&c->fs, cpu);
	struct stat status;
	if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)))
		return -ENOTSUP;
	return take_fd(&fd);
}

// No file states the byte order, and a machine's name does not always imply it. So the first
// pages of each CPU vote.
static bool pages_are_big_endian(struct capture *c)
{
	int votes = 0;
	FOR_EACH(cpu, c->cpus.items, c->cpus.count) {
		AUTO_CLOSE int fd = open_pages(c, *cpu);
		if (fd < 0)
			continue;
		page_reader_read(fd, &c->batch);
		votes += plausible_pages(&c->batch, true) - plausible_pages(&c->batch, false);
	}
	return votes > 0;
}

static int open_capture(struct capture *c, const char *folder, struct failure *err)
{
	int result = tracefs_open_folder(&c->fs, folder, err);
	if (result < 0)
		return result;
	if (file_exists(c->fs.fd, "tracing_on") && file_exists(c->fs.fd, "trace_pipe"))
		return refuse(err, "%s is a live tracefs, and reading would empty it", folder);
	c->cpus = file_list_numbered(c->fs.fd, "per_cpu", "cpu");
	if (!c->cpus.count || !file_exists(c->fs.fd, "events"))
		return refuse(err, "%s is not a capture: it needs events/ and per_cpu/cpuN/",
			      folder);

	struct page_layout layout;
	result = tracefs_page_layout(&c->fs, &layout, err);
	if (result < 0)
		return result;
	page_batch_init(&c->batch, &layout);
	c->batch.layout.big_endian = pages_are_big_endian(c);

	struct failure cause;
	if (kallsyms_load(&c->symbols, c->fs.fd, "kallsyms", &cause) < 0)
		log_info("kernel functions stay unnamed: %s", cause.message);
	return 0;
}

// `event` is "GROUP/NAME", and is split in place.
static int add_event(struct capture *c, char *event, struct failure *err)
{
	char *name = strchr(event, '/');
	*name++ = '\0';
	kernel_patterns_match(c->conversion, event, name); // even if its format proves unusable
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = tracefs_load_format(&c->fs, &c->batch.layout, event, name, &format, err);
	return result < 0 ? result : kernel_buffer_add_event(&c->buffer, &format, err);
}

static int add_events(struct capture *c, struct failure *err)
{
	AUTO(strings_deinit) struct strings events = { 0 };
	selection_add_pattern(&c->fs, "*/*", &events);
	selection_add_pattern(&c->fs, "ftrace/print", &events);
	strings_sort(&events);

	FOR_EACH(event, events.items, events.count) {
		struct failure cause;
		bool may_be_absent = text_equal(*event, "ftrace/print");
		int result = add_event(c, *event, &cause);
		if (result < 0 && !(may_be_absent && result == -ENOENT))
			conversion_damage(c->conversion, "%s", cause.message);
	}
	struct printk_formats *strings = translator_wanted_strings(c->buffer.translator);
	if (strings)
		tracefs_load_strings(&c->fs, strings);
	return kernel_patterns_check(c->conversion, err);
}

// How far the number after `label` has grown from its first occurrence to its last.
static uint64_t growth_of(const char *text, const char *label)
{
	uint64_t first = 0, last = 0;
	for (const char *at = text; (at = strstr(at, label));) {
		at += strlen(label);
		last = text_leading_u64(at);
		if (!first)
			first = last;
	}
	return last - MIN(first, last);
}

// The file clock_readings has two or more pairs of lines: "now ts: TICKS" from a CPU's stats, and
// "now at NANOSECONDS nsecs" from /proc/timer_list. Returns 0 without them.
static uint64_t read_multiplier(const struct capture *c)
{
	AUTO_FREE char *text = file_text(c->fs.fd, "clock_readings");
	if (!text)
		return 0;
	return trace_clock_multiplier(growth_of(text, "now ts:"), growth_of(text, "now at "));
}

static int begin_part(struct capture *c, const char *folder, struct failure *err)
{
	ftrace_stats_init(&c->stats, &c->fs);
	AUTO_FREE char *clocks = file_text(c->fs.fd, "trace_clock");
	c->clock = trace_clock_selected(clocks);
	if (!c->clock && c->stats.cpu_count && c->stats.cpus->counts_ticks)
		c->clock = xstrdup(TRACE_CLOCK_OF_TICKS);
	c->part = (struct kernel_part){ .conversion = c->conversion,
					.path = folder,
					.symbols = c->symbols,
					.clock = c->clock };
	if (c->clock && trace_clock_counts_ticks(c->clock) && trace_clock_has_rate(c->clock) &&
	    !trace_clock_fixed_multiplier(c->clock))
		c->part.multiplier = read_multiplier(c);

	AUTO_FREE char *uname = file_text(c->fs.fd, "uname");
	AUTO_FREE char *id = file_text(c->fs.fd, "boot_id");
	char *words[3];
	if (uname && text_split(uname, words, 3) == 3)
		boot_set_kernel(&c->part.boot, words[1], words[2], c->batch.layout.long_size);
	BOOT_SET(c->part.boot.id, id ? text_trim(id) : NULL);
	return kernel_part_begin(&c->part, err);
}

static void write_threads(struct capture *c)
{
	AUTO_FREE char *names = file_text(c->fs.fd, "saved_cmdlines");
	AUTO_FREE char *groups = file_text(c->fs.fd, "saved_tgids");
	kernel_buffer_write_threads(&c->buffer, names, groups);
}

static void report_damaged_page(const struct capture *c, uint32_t cpu, uint64_t offset)
{
	conversion_damage(c->conversion,
			  "%s/per_cpu/cpu%" PRIu32 "/trace_pipe_raw: the page at offset %" PRIu64
			  " is damaged",
			  c->fs.path, cpu, offset);
}

// The file is opened for each pass, since there may be more CPUs than a process has descriptors.
static bool feed_pages(void *context, struct cpu_buffer *cpu_buffer)
{
	struct capture *c = context;
	struct page_batch *batch = &c->batch;
	uint64_t *offset = cpu_buffer->source;
	AUTO_CLOSE int fd = open_pages(c, cpu_buffer->cpu);
	if (fd < 0 || lseek(fd, (off_t)*offset, SEEK_SET) < 0) {
		report_damaged_page(c, cpu_buffer->cpu, *offset);
		return false;
	}
	int batches = BATCHES_PER_SHORT_PASS;
	if (c->conversion->options->purpose == FOR_PERFETTO)
		batches = BATCHES_PER_PASS;
	bool has_more = true;
	for (int i = 0; i < batches && has_more; i++) {
		page_reader_read(fd, batch);
		FOR_EACH(page, batch->pages, batch->count) {
			if (!cpu_buffer_add_page(cpu_buffer, page->iov_base))
				report_damaged_page(c, cpu_buffer->cpu, *offset);
			*offset += batch->layout.size;
		}
		if (batch->fault) {
			translator_add_fault(c->buffer.translator, cpu_buffer->cpu, batch->fault);
			report_damaged_page(c, cpu_buffer->cpu, *offset);
		}
		c->bytes_read += batch->count * batch->layout.size;
		has_more = batch->count == batch->capacity;
	}
	conversion_progress(c->conversion, c->bytes_read, c->total_bytes + 1);
	return has_more;
}

// Logs why a CPU cannot be read. Otherwise adds the size of its pages to the total.
static bool check_cpu(struct capture *c, uint32_t cpu)
{
	if (cpu >= TRANSLATOR_MAX_CPUS) {
		conversion_damage(c->conversion,
				  "CPU %" PRIu32 " is left out: Perfetto takes CPUs below %d", cpu,
				  TRANSLATOR_MAX_CPUS);
		return false;
	}
	AUTO_CLOSE int fd = open_pages(c, cpu);
	if (fd < 0) {
		conversion_damage(
			c->conversion, "cannot open %s/per_cpu/cpu%" PRIu32 "/trace_pipe_raw: %s",
			c->fs.path, cpu, fd == -ENOTSUP ? "not a plain file" : strerror(-fd));
		return false;
	}
	c->total_bytes += (uint64_t)lseek(fd, 0, SEEK_END);
	return true;
}

static void convert_pages(struct capture *c)
{
	AUTO_FREE struct cpu_buffer *cpu_buffers = xcalloc(c->cpus.count, sizeof(*cpu_buffers));
	AUTO_FREE uint64_t *offsets = xcalloc(c->cpus.count, sizeof(*offsets));
	size_t count = 0;
	FOR_EACH(cpu, c->cpus.items, c->cpus.count) {
		if (!check_cpu(c, *cpu))
			continue;
		cpu_buffers[count] = (struct cpu_buffer){ &c->buffer, *cpu, 0, &offsets[count] };
		count++;
	}
	cpu_buffers_run(c->conversion, cpu_buffers, count, feed_pages, c);
}

int capture_convert(struct conversion *conversion, const char *folder, struct failure *err)
{
	AUTO(capture_deinit) struct capture c = { .conversion = conversion };
	int status = open_capture(&c, folder, err);
	if (status == 0)
		status = begin_part(&c, folder, err);
	if (status < 0)
		return status;
	kernel_buffer_init(&c.buffer, &c.part, "", &c.batch.layout);
	status = add_events(&c, err);
	if (status < 0)
		return status;

	// For Perfetto the threads' names carry the time of the first event, which is known only
	// afterwards. Our own reader needs the names before the events.
	bool names_come_first = conversion->options->purpose != FOR_PERFETTO;
	kernel_part_write_system(&c.part, &c.buffer.sequence.sink);
	kernel_buffer_write_stats(&c.buffer, &c.stats);
	if (names_come_first)
		write_threads(&c);
	convert_pages(&c);
	if (!names_come_first)
		write_threads(&c);
	kernel_buffer_finish(&c.buffer);
	conversion->cpu_count = MAX(conversion->cpu_count, c.cpus.count);
	return 0;
}
