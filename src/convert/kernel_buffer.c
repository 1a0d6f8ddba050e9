#include "convert/kernel_buffer.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/text.h"
#include "convert/system_packets.h"
#include "ftrace/control/selection.h"
#include "ftrace/format/trace_clock.h"
#include "wire/writer.h"

int kernel_part_begin(struct kernel_part *part, struct failure *err)
{
	const struct convert_options *options = part->conversion->options;
	const char *clock = or_empty(part->clock);
	if (trace_clock_counts_ticks(clock) && !part->multiplier) {
		part->multiplier = trace_clock_fixed_multiplier(clock);
		if (!part->multiplier)
			part->multiplier =
				trace_clock_multiplier(options->ticks_per_second, NS_PER_S);
		part->counts_ticks = !part->multiplier;
	}
	if (part->counts_ticks && options->needs_times)
		return refuse(
			err,
			"%s is on the %s clock, and does not say how long its ticks are; give "
			"--tick-rate HZ, or read it with dump or report",
			part->path, clock);
	boot_set_clock(&part->boot, part->clock, !part->counts_ticks);
	part->boot.text_start = part->symbols ? kallsyms_text_start(part->symbols) : 0;
	const struct boot *boot =
		conversion_begin_part(part->conversion, &part->boot, part->path, err);
	if (!boot)
		return -EINVAL;
	part->machine_id = boot->machine_id;
	if (text_after(clock, "mono"))
		part->offset += boot->suspended;
	return 0;
}

void kernel_part_write_system(const struct kernel_part *part, struct packet_sink *sink)
{
	const struct boot *boot = &part->boot;
	if (*boot->release || *boot->id)
		write_system_info(sink, boot->release, boot->machine, boot->id);
}

void kernel_buffer_init(struct kernel_buffer *buffer, const struct kernel_part *part,
			const char *name, const struct page_layout *layout)
{
	struct conversion *c = part->conversion;
	*buffer = (struct kernel_buffer){ .part = part, .layout = *layout };
	sequence_init(&buffer->sequence, c, part->machine_id);
	const struct translator_options options = {
		.layout = *layout,
		// Whoever has the pages has the addresses anyway.
		.pointers = { .symbols = part->symbols, .keep_addresses = true },
		.compact_sched = c->options->compact_sched,
		.old_generic = c->options->old_generic,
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
	free(buffer->retimed);
}

bool kernel_patterns_match(struct conversion *c, const char *group, const char *name)
{
	const struct strings *patterns = &c->options->self_describe;
	bool matches = false;
	for (size_t i = 0; i < patterns->count; i++) {
		if (selection_matches(patterns->items[i], group, name)) {
			map_set(&c->matched_patterns, i, true);
			matches = true;
		}
	}
	return matches;
}

int kernel_patterns_check(const struct conversion *c, struct failure *err)
{
	if (!c->is_last_input)
		return 0;
	const struct strings *patterns = &c->options->self_describe;
	for (size_t i = 0; i < patterns->count; i++)
		if (!map_get(&c->matched_patterns, i))
			return refuse(err, "no event of any capture or trace.dat matches \"%s\"",
				      patterns->items[i]);
	return 0;
}

int kernel_buffer_add_event(struct kernel_buffer *buffer, const struct event_format *format,
			    struct failure *err)
{
	struct conversion *c = buffer->sequence.conversion;
	struct plan_request request = { .encoding = ENCODING_MESSAGE };
	if (kernel_patterns_match(c, format->group, format->name))
		request.encoding = ENCODING_SELF_DESCRIBED;
	if (c->options->purpose != FOR_PERFETTO)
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
	for (char *line; (line = text_next_line(cursor));) {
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

void kernel_buffer_write_threads(struct kernel_buffer *buffer, const char *names,
				 const char *groups)
{
	struct packet_sink *sink = &buffer->sequence.sink;
	AUTO_FREE char *name_lines = xstrdup(or_empty(names));
	AUTO_FREE char *group_lines = xstrdup(or_empty(groups));
	uint32_t tid;
	char *cursor = group_lines;
	for (const char *text; (text = next_thread(&cursor, &tid));)
		write_thread_group(sink, buffer->first_time, tid, (uint32_t)text_leading_u64(text));
	cursor = name_lines;
	for (const char *text; (text = next_thread(&cursor, &tid));)
		write_thread_name(sink, buffer->first_time, tid,
				  (struct span){ text, strlen(text) });
}

static uint64_t correct_time(const void *context, uint32_t cpu, uint64_t time)
{
	const struct kernel_buffer *buffer = context;
	if (buffer->correct)
		time = buffer->correct(buffer->context, cpu, time);
	if (buffer->part->multiplier)
		time = time_scale(time, buffer->part->multiplier, TICK_SHIFT);
	time += buffer->part->offset;
	return time > INT64_MAX ? 0 : time; // Perfetto has no time before zero
}

static NO_INLINE void add_retimed_page(struct kernel_buffer *buffer, uint32_t cpu,
				       const uint8_t *page)
{
	if (!buffer->retimed)
		buffer->retimed = xcalloc(1, buffer->layout.size + PAGE_SLACK);
	struct retimer retimer = {
		.layout = &buffer->layout, .correct = correct_time, .context = buffer, .cpu = cpu
	};
	for (retimer_open(&retimer, page); retimer_next(&retimer, buffer->retimed);)
		translator_add_page(buffer->translator, cpu, buffer->retimed);
	if (retimer.cursor.fault)
		translator_add_fault(buffer->translator, cpu, retimer.cursor.fault);
}

bool cpu_buffer_add_page(struct cpu_buffer *cpu_buffer, const uint8_t *page)
{
	struct kernel_buffer *buffer = cpu_buffer->buffer;
	struct translator_counts before = translator_counts(buffer->translator);
	uint64_t time = load_u64(page, buffer->layout.big_endian);
	if (buffer->correct || buffer->part->multiplier || buffer->part->offset) {
		time = correct_time(buffer, cpu_buffer->cpu, time);
		add_retimed_page(buffer, cpu_buffer->cpu, page);
	} else {
		translator_add_page(buffer->translator, cpu_buffer->cpu, page);
	}
	struct translator_counts after = translator_counts(buffer->translator);
	if (after.bad_pages != before.bad_pages || after.bad_events != before.bad_events)
		return false;
	if (!buffer->first_time || time < buffer->first_time)
		buffer->first_time = time;
	if (after.unplanned != before.unplanned)
		return false;
	cpu_buffer->time = time;
	return true;
}

void kernel_buffer_finish(struct kernel_buffer *buffer)
{
	struct conversion *c = buffer->sequence.conversion;
	struct translator_counts counts = translator_counts(buffer->translator);
	c->events += counts.written;
	if (c->stopped)
		return;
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
		struct pass_clock clock = { .id = cpu_buffer->buffer->part->counts_ticks
							  ? FTRACE_CLOCK_UNKNOWN
							  : FTRACE_CLOCK_UNSPECIFIED };
		translator_begin_pass(cpu_buffer->buffer->translator, clock, NULL);
		bool has_more = feed(context, cpu_buffer);
		translator_end_pass(cpu_buffer->buffer->translator);
		if (has_more)
			heap_delay_first(&waiting, cpu_buffer->time);
		else
			heap_pop(&waiting);
	}
	conversion_end_progress(c);
}
