#include "recorder/persistent/abandoned_rings.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/control/page_reader.h"
#include "ftrace/control/placement.h"
#include "ftrace/control/tracefs_instances.h"
#include "recorder/persistent/saved_ring.h"
#include "wire/buffer_sink.h"
#include "wire/message.h"

enum {
	FIRST_SEQUENCE_ID = 1 << 30 // far above those that the service gives out
};

struct rescue {
	const struct standing_plan *plan;
	struct buffer *trace;
	uint32_t sequence_id;
};

// Reads at most one ring's worth of each CPU. The kernel goes on recording, so a ring may never
// become empty.
static void copy_pages(const struct tracefs *fs, const struct page_layout *layout,
		       struct buffer *saved)
{
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(fs);
	uint64_t ring_bytes = saved_ring_describe(fs, layout, saved) / MAX(cpus.count, 1);
	AUTO(page_batch_deinit) struct page_batch batch;
	page_batch_init(&batch, layout);
	FOR_EACH(cpu, cpus.items, cpus.count) {
		AUTO_CLOSE int fd = page_reader_open(fs, *cpu);
		for (size_t start = saved->size; fd >= 0 && saved->size - start <= ring_bytes;) {
			page_reader_read(fd, &batch);
			if (!batch.count)
				break;
			FOR_EACH(page, batch.pages, batch.count)
				saved_ring_add_page(*cpu,
						    (struct span){ page->iov_base, page->iov_len },
						    saved);
		}
	}
}

// Translates the instance's pages, and shortens the result until it fits the session's buffers.
static void read_ring(struct rescue *rescue, const struct tracefs *fs, struct span source)
{
	struct page_layout layout;
	if (tracefs_page_layout(fs, &layout, &(struct failure){ 0 }) < 0)
		return;
	AUTO(buffer_deinit) struct buffer saved = { 0 };
	copy_pages(fs, &layout, &saved);
	AUTO(saved_ring_close) struct saved_ring ring;
	if (!saved_ring_open(&ring, span_of(&saved), source, NULL, rescue->sequence_id++))
		return;

	uint64_t wanted_ns = rescue->plan->message->flight_recorder->seconds * NS_PER_S;
	uint64_t length = MIN(ring.end - ring.complete_since, wanted_ns ? wanted_ns : UINT64_MAX);
	struct buffer_sink sink;
	buffer_sink_init(&sink);
	for (;; length = saved_ring_shorten(length), sink.trace.size = 0) {
		saved_ring_write(&ring, length, &sink.sink);
		if (!length ||
		    rescue->trace->size + sink.trace.size <= rescue->plan->config.buffer_bytes)
			break;
	}
	buffer_append(rescue->trace, sink.trace.data, sink.trace.size);
	buffer_deinit(&sink.trace);
}

// Reads each instance in which the producer has placed the source, if its events wait there.
static void read_source(struct rescue *rescue, const struct tracefs *top, pid_t producer,
			struct span source)
{
	AUTO_MESSAGE Pb__DataSourceConfig *config =
		pb__data_source_config__unpack(NULL, source.size, source.data);
	AUTO_MESSAGE Pb__Options *options = NULL;
	struct failure ignored;
	if (!config || !config->ftrace_config ||
	    options_parse_source(source, &options, &ignored) < 0 || !options->in_kernel)
		return;
	struct placement placement =
		placement_choose(top, config->ftrace_config, options->own_instance);
	if (placement.marker_route == MARKERS_FROM_TOP || (!placement.is_new && !*placement.name))
		read_ring(rescue, top, source);

	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(top->fd, "instances", &names);
	FOR_EACH(name, names.items, names.count) {
		AUTO(tracefs_close) struct tracefs fs = { .fd = -1 };
		bool is_wanted = *placement.name ? text_equal(*name, placement.name)
						 : tracefs_is_instance_of(*name, producer,
									  or_empty(options->owner));
		if (is_wanted && tracefs_open_instance(&fs, top, *name, &ignored) == 0)
			read_ring(rescue, &fs, source);
	}
}

void abandoned_rings_read(const struct tracefs *top, const struct standing_plan *plan,
			  pid_t producer, struct buffer *trace)
{
	if (!top)
		return;
	struct rescue rescue = { plan, trace, FIRST_SEQUENCE_ID };
	FOR_EACH(source, plan->config.sources, plan->config.source_count)
		if (text_equal(source->name, FTRACE_SOURCE))
			read_source(&rescue, top, producer, source->config);
}
