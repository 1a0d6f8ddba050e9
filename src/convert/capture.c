#include "convert/capture.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/page_reader.h"
#include "ftrace/selection.h"
#include "ftrace/stats.h"
#include "wire/writer.h"

// Interned symbols last for one pass, so this bounds their memory.
enum {
	BATCHES_PER_PASS = 64
};

struct conversion {
	struct tracefs fs;
	struct numbers cpus;
	struct page_batch batch;
	struct kallsyms *symbols;
	struct translator *translator;
	struct packet_sink *sink;
	struct buffer packet;
	uint64_t first_time;
	bool damaged;
};

static void conversion_deinit(struct conversion *c)
{
	translator_destroy(c->translator);
	kallsyms_destroy(c->symbols);
	page_batch_deinit(&c->batch);
	numbers_deinit(&c->cpus);
	buffer_deinit(&c->packet);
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
		count += size && size <= page_capacity(&layout);
	}
	return count;
}

// A device, unlike a file, might never end.
static int open_pages(const struct conversion *c, uint32_t cpu)
{
	AUTO_CLOSE int fd = page_reader_open(&c->fs, cpu);
	struct stat status;
	if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)))
		return -ENOTSUP;
	return take_fd(&fd);
}

// No file states the byte order, and a machine's name does not always imply it.
static bool pages_are_big_endian(struct conversion *c)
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

static int open_capture(struct conversion *c, const char *folder, struct failure *err)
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

static int add_event(struct conversion *c, char *event, const struct strings *self_describe,
		     struct failure *err)
{
	char *name = strchr(event, '/');
	*name++ = '\0';
	struct plan_request request = { .encoding = ENCODING_MESSAGE };
	FOR_EACH(pattern, self_describe->items, self_describe->count)
		if (selection_matches(*pattern, event, name))
			request.encoding = ENCODING_SELF_DESCRIBED;
	AUTO(format_deinit) struct event_format format = { 0 };
	int result = tracefs_load_format(&c->fs, &c->batch.layout, event, name, &format, err);
	return result < 0 ? result : translator_add_event(c->translator, &format, request, err);
}

static int add_events(struct conversion *c, const struct strings *self_describe,
		      struct failure *err)
{
	AUTO(strings_deinit) struct strings events = { 0 };
	FOR_EACH(pattern, self_describe->items, self_describe->count)
		if (!selection_add_pattern(&c->fs, *pattern, &events))
			return refuse(err, "no event of %s matches \"%s\"", c->fs.path, *pattern);
	selection_add_pattern(&c->fs, "*/*", &events);
	selection_add_pattern(&c->fs, "ftrace/print", &events);
	strings_sort(&events);

	FOR_EACH(event, events.items, events.count) {
		struct failure cause;
		if (add_event(c, *event, self_describe, &cause) < 0) {
			log_warning("%s", cause.message);
			c->damaged = true;
		}
	}
	struct printk_formats *strings = translator_wanted_strings(c->translator);
	if (strings)
		tracefs_load_strings(&c->fs, strings);
	return 0;
}

// The importer takes syscall names from the machine, and task states from the release.
static void write_system_info(struct conversion *c)
{
	AUTO_FREE char *text = file_text(c->fs.fd, "uname");
	char *words[3];
	if (!text || text_split(text, words, 3) < 3)
		return;
	size_t info = wire_begin(&c->packet, TRACE_PACKET_SYSTEM_INFO);
	size_t utsname = wire_begin(&c->packet, SYSTEM_INFO_UTSNAME);
	wire_string(&c->packet, UTSNAME_SYSNAME, words[0]);
	wire_string(&c->packet, UTSNAME_RELEASE, words[1]);
	wire_string(&c->packet, UTSNAME_MACHINE, words[2]);
	wire_end(&c->packet, utsname);
	wire_end(&c->packet, info);
	sink_send(c->sink, &c->packet);
}

// The counters started from zero when the buffer was cleared.
static void write_stats(struct conversion *c)
{
	AUTO(ftrace_stats_deinit) struct ftrace_stats end, start = { 0 };
	ftrace_stats_init(&end, &c->fs);
	FOR_EACH(cpu, end.cpus, end.cpu_count)
		APPEND(start.cpus, start.cpu_count)->cpu = cpu->cpu;
	ftrace_stats_write(&start, &(struct setup_report){ .preserved_buffer = true }, &c->packet);
	sink_send(c->sink, &c->packet);
	ftrace_stats_write(&end, NULL, &c->packet);
	sink_send(c->sink, &c->packet);
}

// False at the end of the file.
static bool convert_pass(struct conversion *c, uint32_t cpu, int fd)
{
	struct page_batch *batch = &c->batch;
	// With no second clock to place them against, the times are taken as they are.
	translator_begin_pass(c->translator, (struct pass_clock){ 0 }, NULL);
	bool more = true;
	for (int i = 0; more && i < BATCHES_PER_PASS; i++) {
		page_reader_read(fd, batch);
		FOR_EACH(page, batch->pages, batch->count) {
			if (!c->first_time)
				c->first_time = load_u64(page->iov_base, batch->layout.big_endian);
			translator_add_page(c->translator, cpu, page->iov_base);
		}
		if (batch->fault)
			translator_add_fault(c->translator, cpu, batch->fault);
		more = batch->count == batch->capacity;
	}
	translator_end_pass(c->translator);
	return more;
}

static void convert_cpu(struct conversion *c, uint32_t cpu)
{
	AUTO_CLOSE int fd = cpu < TRANSLATOR_MAX_CPUS ? open_pages(c, cpu) : -ERANGE;
	if (fd == -ERANGE)
		log_warning("CPU %" PRIu32 " is left out: Perfetto takes CPUs below %d", cpu,
			    TRANSLATOR_MAX_CPUS);
	else if (fd < 0)
		log_warning("cannot open %s/per_cpu/cpu%" PRIu32 "/trace_pipe_raw: %s", c->fs.path,
			    cpu, fd == -ENOTSUP ? "not a plain file" : strerror(-fd));
	c->damaged |= fd < 0;
	while (fd >= 0 && convert_pass(c, cpu, fd))
		continue;
}

// Calls `write` with the thread and the rest of each "TID TEXT" line.
static void for_each_thread(struct conversion *c, const char *path,
			    void (*write)(struct buffer *packet, uint64_t tid, const char *text))
{
	AUTO_FREE char *text = file_text(c->fs.fd, "%s", path);
	for (char *cursor = text, *line; text && (line = text_next_line(&cursor));) {
		const char *number = text_next_word(&line);
		uint64_t tid;
		if (!number || !text_to_u64(number, &tid) || !tid || tid > INT32_MAX || !*line ||
		    text_equal(line, "<...>"))
			continue;
		wire_uint(&c->packet, TRACE_PACKET_TIMESTAMP, c->first_time);
		write(&c->packet, tid, line);
		sink_send(c->sink, &c->packet);
	}
}

// A process tree entry would claim a process for the thread, which saved_cmdlines does not know.
static void write_thread_name(struct buffer *packet, uint64_t tid, const char *name)
{
	size_t event = wire_begin(packet, TRACE_PACKET_GENERIC_KERNEL_TASK_RENAME_EVENT);
	wire_uint(packet, GENERIC_KERNEL_TASK_RENAME_EVENT_TID, tid);
	wire_string(packet, GENERIC_KERNEL_TASK_RENAME_EVENT_COMM, name);
	wire_end(packet, event);
}

static void write_thread_group(struct buffer *packet, uint64_t tid, const char *tgid)
{
	size_t tree = wire_begin(packet, TRACE_PACKET_PROCESS_TREE);
	size_t thread = wire_begin(packet, PROCESS_TREE_THREADS);
	wire_uint(packet, PROCESS_TREE_THREAD_TID, tid);
	wire_uint(packet, PROCESS_TREE_THREAD_TGID, text_leading_u64(tgid));
	wire_end(packet, thread);
	wire_end(packet, tree);
}

int capture_convert(const char *folder, const struct capture_options *options,
		    struct packet_sink *sink, struct capture_result *result, struct failure *err)
{
	AUTO(conversion_deinit) struct conversion c = { .sink = sink };
	int status = open_capture(&c, folder, err);
	if (status < 0)
		return status;
	const struct translator_options translation = {
		.layout = c.batch.layout,
		.symbols = c.symbols,
		.compact_sched = options->compact_sched,
		.full_first_switch = true,
		.old_generic = options->old_generic,
		.keep_pointers = true, // whoever has the capture has the addresses
	};
	c.translator = translator_create(&translation, sink);
	status = add_events(&c, &options->self_describe, err);
	if (status < 0)
		return status;

	write_system_info(&c);
	write_stats(&c);
	FOR_EACH(cpu, c.cpus.items, c.cpus.count)
		convert_cpu(&c, *cpu);
	for_each_thread(&c, "saved_tgids", write_thread_group);
	for_each_thread(&c, "saved_cmdlines", write_thread_name);

	translator_log_left_out(c.translator, true);
	*result =
		(struct capture_result){ translator_counts(c.translator), c.cpus.count, c.damaged };
	result->damaged |= translator_log_losses(c.translator) || result->counts.unplanned;
	if (result->counts.unplanned)
		log_warning("skipped %" PRIu64 " events that have no usable format",
			    result->counts.unplanned);
	return 0;
}
