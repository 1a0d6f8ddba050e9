#include "recorder/persistent/saved_ring.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/control/clock.h"
#include "ftrace/control/selection.h"
#include "ftrace/control/stats.h"
#include "ftrace/format/trace_clock.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	PAGE_OVERHEAD = 16 // in the message
};

struct cpu_pages {
	struct span *items;
	size_t count;
	bool has_wrapped;
};

static void add_formats(const struct tracefs *fs, struct buffer *out)
{
	AUTO_FREE char *enabled = file_text(fs->fd, "set_event");
	// set_event never lists the events of the group ftrace.
	AUTO_FREE char *list = xasprintf("ftrace:print ftrace:bprint ftrace:bputs "
					 "ftrace:kernel_stack ftrace:funcgraph_entry "
					 "ftrace:funcgraph_exit %s",
					 or_empty(enabled));
	for (char *cursor = list, *event; (event = text_next_word(&cursor));) {
		char *colon = strchr(event, ':');
		if (!colon)
			continue;
		*colon = '/';
		AUTO_FREE char *text = file_text(fs->fd, "events/%s/format", event);
		if (!text)
			continue;
		size_t begun = wire_begin(out, ARMED_BOOT_FORMAT);
		wire_string(out, ARMED_BOOT_FORMAT_EVENT, event);
		wire_string(out, ARMED_BOOT_FORMAT_TEXT, text);
		wire_end(out, begun);
	}
	AUTO_FREE char *strings = file_text(fs->fd, "printk_formats");
	if (!strings)
		strings = file_text(fs->top->fd, "printk_formats");
	wire_string(out, ARMED_BOOT_PRINTK_FORMATS, or_empty(strings));
}

uint64_t saved_ring_describe(const struct tracefs *fs, const struct page_layout *layout,
			     struct buffer *out)
{
	AUTO_FREE char *clocks = file_text(fs->fd, "trace_clock");
	AUTO_FREE char *name = trace_clock_selected(clocks);
	struct instance_clock clock;
	instance_clock_init(&clock, fs, or_empty(name), false);
	wire_uint(out, ARMED_BOOT_WALL_TIME_NS, clock_ns(CLOCK_REALTIME));
	wire_uint(out, ARMED_BOOT_BOOT_TIME_NS, clock_boot_ns());
	wire_uint(out, ARMED_BOOT_TO_BOOT_NS, instance_clock_to_boot(&clock, fs));
	uint64_t size_kb = 0;
	file_number(fs->fd, &size_kb, "per_cpu/cpu0/buffer_size_kb");
	uint64_t pages = size_kb * 1024 / page_capacity(layout);
	wire_uint(out, ARMED_BOOT_PAGE_SIZE, layout->size);
	wire_uint(out, ARMED_BOOT_LONG_SIZE, layout->long_size);
	wire_uint(out, ARMED_BOOT_BUFFER_PAGES, pages);
	add_formats(fs, out);
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(fs);
	return (pages + 2) * cpus.count * (layout->size + PAGE_OVERHEAD);
}

void saved_ring_add_page(uint32_t cpu, struct span page, struct buffer *out)
{
	size_t begun = wire_begin(out, ARMED_BOOT_PAGE);
	wire_uint(out, ARMED_BOOT_PAGE_CPU, cpu);
	wire_span(out, ARMED_BOOT_PAGE_CONTENT, page);
	wire_end(out, begun);
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct saved_ring *ring = (struct saved_ring *)sink;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, ring->sequence_id);
	buffer_append_spans(&packet, pieces, count);
	return sink_send(ring->output, &packet);
}

static uint64_t start_of(const struct saved_ring *ring, const struct span *page)
{
	return load_u64(page->data, ring->layout.big_endian) + ring->to_boot;
}

static uint64_t end_of(const struct saved_ring *ring, const struct span *page)
{
	struct page_cursor cursor;
	page_open(&cursor, &ring->layout, page->data, &(struct page_loss){ 0 });
	while (page_next(&cursor, ring->layout.big_endian, &(struct page_record){ 0 }) ==
	       PAGE_RECORD)
		continue;
	return cursor.timestamp + ring->to_boot;
}

// Sorts the pages by CPU, and finds the ring's two times. The kernel's counters do not outlast a
// reset, so a ring counts as wrapped if it is full. Its first page may then be the reader's, which
// was never overwritten and is far older than the rest.
static void list_pages(struct saved_ring *ring)
{
	FOR_EACH_NUMBERED(page, ring->saved, ARMED_BOOT_PAGE) {
		uint64_t cpu = wire_get_uint(page->bytes, ARMED_BOOT_PAGE_CPU);
		struct span content = wire_get_bytes(page->bytes, ARMED_BOOT_PAGE_CONTENT);
		if (cpu >= TRANSLATOR_MAX_CPUS || content.size != ring->layout.size)
			continue;
		while (ring->cpu_count <= cpu)
			*APPEND(ring->cpus, ring->cpu_count) = (struct cpu_pages){ 0 };
		*APPEND(ring->cpus[cpu].items, ring->cpus[cpu].count) = content;
	}
	uint64_t ring_pages = MAX(wire_get_uint(ring->saved, ARMED_BOOT_BUFFER_PAGES), 3);
	uint64_t first = UINT64_MAX;
	FOR_EACH(cpu, ring->cpus, ring->cpu_count) {
		if (!cpu->count)
			continue;
		cpu->has_wrapped = cpu->count + 1 >= ring_pages;
		first = MIN(first, start_of(ring, cpu->items));
		if (cpu->has_wrapped)
			ring->complete_since =
				MAX(ring->complete_since, start_of(ring, cpu->items + 1));
		ring->end = MAX(ring->end, end_of(ring, cpu->items + cpu->count - 1));
	}
	ring->complete_since = MIN(MAX(ring->complete_since, first), ring->end);
}

static void add_event(struct saved_ring *ring, struct translator *translator, struct span saved)
{
	AUTO_FREE char *group = wire_get_string(saved, ARMED_BOOT_FORMAT_EVENT);
	AUTO_FREE char *text = wire_get_string(saved, ARMED_BOOT_FORMAT_TEXT);
	char *name = strchr(group, '/');
	AUTO(format_deinit) struct event_format format = { 0 };
	struct failure ignored; // its records are counted as having no format
	if (!name)
		return;
	*name++ = '\0';
	if (format_parse(&format, group, name, text, &ignored) < 0)
		return;

	struct plan_request request = { .encoding = ENCODING_MESSAGE };
	FOR_EACH(pattern, ring->options->self_describe, ring->options->n_self_describe)
		if (selection_matches(*pattern, group, name))
			request.encoding = ENCODING_SELF_DESCRIBED;
	const Pb__FtraceConfig__PrintFilter *filter = ring->source->ftrace_config->print_filter;
	if (filter && format_is(&format, "ftrace", "print")) {
		request.event_filter = &ring->print_filter.event_filter;
		if (print_filter_init(&ring->print_filter, &format, filter, &ignored) < 0)
			return;
	} else if (filter && text_equal(group, "ftrace") && *name == 'b') {
		return; // trace_printk's text cannot be filtered
	}
	translator_add_event(translator, &format, request, &ignored);
}

static struct translator *create_translator(struct saved_ring *ring)
{
	const struct translator_options options = { .layout = ring->layout,
						    .pointers = ring->pointers,
						    .compact_sched = true };
	struct translator *translator = translator_create(&options, &ring->sink);
	FOR_EACH_NUMBERED(format, ring->saved, ARMED_BOOT_FORMAT)
		add_event(ring, translator, format->bytes);
	struct printk_formats *strings = translator_wanted_strings(translator);
	AUTO_FREE char *text = wire_get_string(ring->saved, ARMED_BOOT_PRINTK_FORMATS);
	if (strings)
		printk_formats_parse(strings, text);
	return translator;
}

uint64_t saved_ring_write(struct saved_ring *ring, uint64_t length, struct packet_sink *output)
{
	uint64_t since = ring->end - length;
	ring->output = output;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	ftrace_stats_write(&(struct ftrace_stats){ 0 },
			   &(struct setup_report){ .preserved_buffer = true }, &packet);
	sink_send(&ring->sink, &packet);

	struct translator *translator = create_translator(ring);
	AUTO_FREE uint8_t *copy = xcalloc(1, ring->layout.size + PAGE_SLACK);
	translator_begin_pass(translator, (struct pass_clock){ 0 }, NULL);
	for (uint32_t number = 0; number < ring->cpu_count; number++) {
		const struct cpu_pages *cpu = &ring->cpus[number];
		size_t first = cpu->has_wrapped ? 1 : 0; // see list_pages
		while (first + 1 < cpu->count && start_of(ring, cpu->items + first + 1) <= since)
			first++;
		if (first)
			translator_skip_until(translator, number,
					      start_of(ring, cpu->items + first));
		for (size_t i = first; i < cpu->count; i++) {
			memcpy(copy, cpu->items[i].data, ring->layout.size);
			page_shift(&ring->layout, copy, ring->to_boot);
			if (i == first)
				page_clear_loss(&ring->layout, copy);
			translator_add_page(translator, number, copy);
		}
	}
	translator_end_pass(translator);
	uint64_t unplanned = translator_counts(translator).unplanned;
	translator_destroy(translator);
	return unplanned;
}

bool saved_ring_open(struct saved_ring *ring, struct span saved, struct span source,
		     const struct kallsyms *symbols, uint32_t sequence_id)
{
	*ring = (struct saved_ring){
		.sink.write = write_packet,
		.sequence_id = sequence_id,
		.saved = saved,
		.to_boot = wire_get_uint(saved, ARMED_BOOT_TO_BOOT_NS),
		.layout = { (size_t)wire_get_uint(saved, ARMED_BOOT_PAGE_SIZE),
			    (size_t)wire_get_uint(saved, ARMED_BOOT_LONG_SIZE),
			    HOST_IS_BIG_ENDIAN },
		.source = pb__data_source_config__unpack(NULL, source.size, source.data),
	};
	if (!ring->source ||
	    options_parse_source(source, &ring->options, &(struct failure){ 0 }) < 0 ||
	    ring->layout.size < 1024 || ring->layout.size > PAGE_MAX_SIZE ||
	    (ring->layout.long_size != 4 && ring->layout.long_size != 8))
		return false;
	ring->pointers = pointer_policy_make(symbols, ring->options->keep_pointers);
	list_pages(ring);
	return true;
}

void saved_ring_close(struct saved_ring *ring)
{
	FOR_EACH(cpu, ring->cpus, ring->cpu_count)
		free(cpu->items);
	free(ring->cpus);
	message_free(ring->source);
	message_free(ring->options);
}
