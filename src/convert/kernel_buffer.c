#include "convert/kernel_buffer.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/heap.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "wire/writer.h"

void kernel_buffer_init(struct kernel_buffer *buffer, struct conversion *c, const char *name,
			const struct page_layout *layout, const struct kallsyms *symbols)
{
	*buffer = (struct kernel_buffer){ 0 };
	sequence_init(&buffer->sequence, c);
	const struct translator_options options = {
		.layout = *layout,
		.symbols = symbols,
		.compact_sched = c->options->compact_sched,
		.full_first_switch = true,
		.old_generic = c->options->old_generic,
		.keep_pointers = true, // whoever has the pages has the addresses anyway
	};
	buffer->translator = translator_create(&options, &buffer->sequence.sink);
	if (!*name)
		return;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_string(&packet, TRACE_PACKET_INSTANCE_NAME, name);
	sink_send(&buffer->sequence.sink, &packet);
}

void kernel_buffer_deinit(struct kernel_buffer *buffer)
{
	translator_destroy(buffer->translator);
}

int kernel_buffer_add_event(struct kernel_buffer *buffer, const struct event_format *format,
			    struct failure *err)
{
	const struct convert_options *options = buffer->sequence.conversion->options;
	struct plan_request request = { .encoding = ENCODING_MESSAGE,
					.names_call_sites = options->purpose == FOR_LISTING };
	FOR_EACH(pattern, options->self_describe.items, options->self_describe.count)
		if (selection_matches(*pattern, format->group, format->name))
			request.encoding = ENCODING_SELF_DESCRIBED;
	if (options->purpose != FOR_PERFETTO)
		request.encoding = ENCODING_VERBATIM;
	return translator_add_event(buffer->translator, format, request, err);
}

void kernel_buffer_write_stats(struct kernel_buffer *buffer, const struct ftrace_stats *end)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	AUTO(ftrace_stats_deinit) struct ftrace_stats start = { 0 };
	FOR_EACH(cpu, end->cpus, end->cpu_count)
		APPEND(start.cpus, start.cpu_count)->cpu = cpu->cpu;
	ftrace_stats_write(&start, &(struct setup_report){ .preserved_buffer = true }, &packet);
	sink_send(&buffer->sequence.sink, &packet);
	ftrace_stats_write(end, NULL, &packet);
	sink_send(&buffer->sequence.sink, &packet);
}

// Finds the next line of the form "TID TEXT", and returns its text, or NULL at the end. The kernel
// writes "<...>" for a name that it does not know.
static const char *next_thread(char **cursor, uint32_t *tid)
{
	for (char *line; *cursor && (line = text_next_line(cursor));) {
		const char *word = text_next_word(&line);
		uint64_t number;
		if (!word || !text_to_u64(word, &number) || !number || number > INT32_MAX ||
		    !*line || text_equal(line, "<...>"))
			continue;
		*tid = (uint32_t)number;
		return line;
	}
	return NULL;
}

void kernel_buffer_write_threads(struct kernel_buffer *buffer, char *names, char *groups)
{
	struct packet_sink *sink = &buffer->sequence.sink;
	uint32_t tid;
	for (const char *text; (text = next_thread(&groups, &tid));)
		write_thread_group(sink, buffer->first_time, tid, (uint32_t)text_leading_u64(text));
	for (const char *text; (text = next_thread(&names, &tid));)
		write_thread_name(sink, buffer->first_time, tid,
				  (struct span){ text, strlen(text) });
}

bool kernel_buffer_add_page(struct kernel_buffer *buffer, uint32_t cpu, const uint8_t *page,
			    uint64_t page_time)
{
	struct translator_counts before = translator_counts(buffer->translator);
	translator_add_page(buffer->translator, cpu, page);
	struct translator_counts after = translator_counts(buffer->translator);
	bool is_intact =
		after.bad_pages == before.bad_pages && after.bad_events == before.bad_events;
	if (is_intact && (!buffer->first_time || page_time < buffer->first_time))
		buffer->first_time = page_time;
	return is_intact && after.unplanned == before.unplanned;
}

void kernel_buffer_finish(struct kernel_buffer *buffer)
{
	struct conversion *c = buffer->sequence.conversion;
	struct translator_counts counts = translator_counts(buffer->translator);
	c->events += counts.written;
	if (c->stopped)
		return;
	translator_log_left_out(buffer->translator, true);
	c->damaged |= translator_log_losses(buffer->translator);
	if (counts.unplanned)
		conversion_damage(c, "skipped %" PRIu64 " events that have no usable format",
				  counts.unplanned);
}

void cpu_buffers_run(struct conversion *c, struct cpu_buffer *cpu_buffers, size_t count,
		     bool (*feed)(void *context, struct cpu_buffer *cpu_buffer), void *context)
{
	AUTO(heap_deinit) struct heap waiting = { 0 };
	for (size_t i = 0; i < count; i++)
		heap_push(&waiting, (struct heap_entry){ 0, i, &cpu_buffers[i] });
	while (waiting.count && !c->stopped) {
		struct cpu_buffer *cpu_buffer = waiting.entries->item;
		conversion_advance(c, cpu_buffer->time);
		// With no second clock to place them against, the times are taken as they are.
		translator_begin_pass(cpu_buffer->buffer->translator, (struct pass_clock){ 0 },
				      NULL);
		bool has_more = feed(context, cpu_buffer);
		translator_end_pass(cpu_buffer->buffer->translator);
		if (has_more)
			heap_delay_first(&waiting, cpu_buffer->time);
		else
			heap_pop(&waiting);
	}
	conversion_end_progress(c);
}
