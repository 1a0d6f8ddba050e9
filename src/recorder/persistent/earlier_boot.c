#include "recorder/persistent/earlier_boot.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "config/options.h"
#include "ftrace/control/selection.h"
#include "ftrace/control/stats.h"
#include "ftrace/translate/event_filter.h"
#include "ftrace/translate/translator.h"
#include "ipc/machine_info.h"
#include "output/quota.h"
#include "recorder/snapshot_cause.h"
#include "wire/buffer_sink.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	EVENTS_SEQUENCE_ID = SERVICE_SEQUENCE_ID + 1,
	BEGINNING_BYTES = 16 << 10, // an allowance for the file's identity
};

struct cpu_pages {
	struct span *items;
	size_t count;
	bool has_wrapped;
};

struct earlier_boot {
	struct packet_sink sink; // first
	struct output_chain *chain;
	struct span saved; // an ArmedBoot
	struct page_layout layout;
	struct pointer_policy pointers;
	uint64_t to_boot;
	Pb__DataSourceConfig *source;
	Pb__Options *options;
	struct print_filter print_filter;
	struct cpu_pages *cpus;
	size_t cpu_count;
	uint64_t complete_since, end; // on the boot clock
	uint64_t wanted_ns;
	struct snapshot_cause cause;
};

static void add_service_packet(struct buffer *trace, uint32_t field, struct span message)
{
	size_t begun = wire_begin(trace, TRACE_PACKET);
	wire_uint(trace, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, SERVICE_SEQUENCE_ID);
	wire_span(trace, field, message);
	wire_end(trace, begun);
}

void earlier_boot_describe(const struct trace_config *config, struct buffer *out)
{
	const Pb__TraceConfig__BuiltinDataSource *builtins = trace_config_builtins(config);
	AUTO(buffer_deinit) struct buffer message = { 0 };
	size_t begun = wire_begin(out, ARMED_BOOT_PREAMBLE);
	machine_info_write_clocks(&message, CLOCK_SNAPSHOT_CLOCKS);
	add_service_packet(out, TRACE_PACKET_CLOCK_SNAPSHOT, span_of(&message));
	if (!builtins->disable_trace_config)
		add_service_packet(out, TRACE_PACKET_TRACE_CONFIG, span_of(&config->bytes));
	message.size = 0;
	machine_info_write(&message);
	if (!builtins->disable_system_info)
		add_service_packet(out, TRACE_PACKET_SYSTEM_INFO, span_of(&message));
	wire_end(out, begun);

	begun = wire_begin(out, ARMED_BOOT_IDENTITY);
	if (!builtins->disable_system_info)
		identity_write_system(out);
	wire_end(out, begun);
}

bool earlier_boot_wants_symbols(const struct standing_plan *plan)
{
	return wire_get_uint(
		wire_get_bytes(plan->persistent_source, DATA_SOURCE_CONFIG_FTRACE_CONFIG),
		FTRACE_CONFIG_SYMBOLIZE_KSYMS);
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct earlier_boot *boot = (struct earlier_boot *)sink;
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	wire_uint(&packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID, EVENTS_SEQUENCE_ID);
	buffer_append_spans(&packet, pieces, count);
	return sink_send(&boot->chain->sink, &packet);
}

static uint64_t start_of(const struct earlier_boot *boot, const struct span *page)
{
	return load_u64(page->data, boot->layout.big_endian) + boot->to_boot;
}

static uint64_t end_of(const struct earlier_boot *boot, const struct span *page)
{
	struct page_cursor cursor;
	page_open(&cursor, &boot->layout, page->data, &(struct page_loss){ 0 });
	while (page_next(&cursor, boot->layout.big_endian, &(struct page_record){ 0 }) ==
	       PAGE_RECORD)
		continue;
	return cursor.timestamp + boot->to_boot;
}

// The counters do not outlast a reset, so a ring has wrapped if it is full. Its first page may then
// be the reader's, which was never overwritten and is far older than the rest.
static void list_pages(struct earlier_boot *boot)
{
	FOR_EACH_NUMBERED(page, boot->saved, ARMED_BOOT_PAGE) {
		uint64_t cpu = wire_get_uint(page->bytes, ARMED_BOOT_PAGE_CPU);
		struct span content = wire_get_bytes(page->bytes, ARMED_BOOT_PAGE_CONTENT);
		if (cpu >= TRANSLATOR_MAX_CPUS || content.size != boot->layout.size)
			continue;
		while (boot->cpu_count <= cpu)
			*APPEND(boot->cpus, boot->cpu_count) = (struct cpu_pages){ 0 };
		*APPEND(boot->cpus[cpu].items, boot->cpus[cpu].count) = content;
	}
	uint64_t ring_pages = MAX(wire_get_uint(boot->saved, ARMED_BOOT_BUFFER_PAGES), 3);
	uint64_t first = UINT64_MAX;
	FOR_EACH(cpu, boot->cpus, boot->cpu_count) {
		if (!cpu->count)
			continue;
		cpu->has_wrapped = cpu->count + 1 >= ring_pages;
		first = MIN(first, start_of(boot, cpu->items));
		if (cpu->has_wrapped)
			boot->complete_since =
				MAX(boot->complete_since, start_of(boot, cpu->items + 1));
		boot->end = MAX(boot->end, end_of(boot, cpu->items + cpu->count - 1));
	}
	boot->complete_since = MIN(MAX(boot->complete_since, first), boot->end);
}

static void add_event(struct earlier_boot *boot, struct translator *translator, struct span saved)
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
	FOR_EACH(pattern, boot->options->self_describe, boot->options->n_self_describe)
		if (selection_matches(*pattern, group, name))
			request.encoding = ENCODING_SELF_DESCRIBED;
	const Pb__FtraceConfig__PrintFilter *filter = boot->source->ftrace_config->print_filter;
	if (filter && format_is(&format, "ftrace", "print")) {
		request.event_filter = &boot->print_filter.event_filter;
		if (print_filter_init(&boot->print_filter, &format, filter, &ignored) < 0)
			return;
	} else if (filter && text_equal(group, "ftrace") && *name == 'b') {
		return; // trace_printk's text cannot be filtered
	}
	translator_add_event(translator, &format, request, &ignored);
}

static struct translator *create_translator(struct earlier_boot *boot)
{
	const struct translator_options options = { .layout = boot->layout,
						    .pointers = boot->pointers,
						    .compact_sched = true };
	struct translator *translator = translator_create(&options, &boot->sink);
	FOR_EACH_NUMBERED(format, boot->saved, ARMED_BOOT_FORMAT)
		add_event(boot, translator, format->bytes);
	struct printk_formats *strings = translator_wanted_strings(translator);
	AUTO_FREE char *text = wire_get_string(boot->saved, ARMED_BOOT_PRINTK_FORMATS);
	if (strings)
		printk_formats_parse(strings, text);
	return translator;
}

static void write_events(struct earlier_boot *boot, uint64_t since)
{
	AUTO(buffer_deinit) struct buffer packet = { 0 };
	ftrace_stats_write(&(struct ftrace_stats){ 0 },
			   &(struct setup_report){ .preserved_buffer = true }, &packet);
	sink_send(&boot->sink, &packet);

	struct translator *translator = create_translator(boot);
	AUTO_FREE uint8_t *copy = xcalloc(1, boot->layout.size + PAGE_SLACK);
	translator_begin_pass(translator, (struct pass_clock){ 0 }, NULL);
	for (uint32_t number = 0; number < boot->cpu_count; number++) {
		const struct cpu_pages *cpu = &boot->cpus[number];
		size_t first = cpu->has_wrapped;
		while (first + 1 < cpu->count && start_of(boot, cpu->items + first + 1) <= since)
			first++;
		if (first)
			translator_skip_until(translator, number,
					      start_of(boot, cpu->items + first));
		for (size_t i = first; i < cpu->count; i++) {
			memcpy(copy, cpu->items[i].data, boot->layout.size);
			page_shift(&boot->layout, copy, boot->to_boot);
			if (i == first)
				page_clear_loss(&boot->layout, copy);
			translator_add_page(translator, number, copy);
		}
	}
	translator_end_pass(translator);
	uint64_t unplanned = translator_counts(translator).unplanned;
	if (boot->chain->fd != OUTPUT_ONLY_MEASURES && unplanned)
		log_warning("%s of the earlier boot are left out, for want of their formats",
			    units_of(unplanned, "event").text);
	translator_destroy(translator);
}

// Writes the last `length` nanoseconds before the reset.
static void write_trace(struct earlier_boot *boot, uint64_t length, struct output_chain *chain)
{
	boot->chain = chain;
	output_chain_write(chain, wire_get_bytes(boot->saved, ARMED_BOOT_PREAMBLE));
	write_events(boot, boot->end - length);

	AUTO(buffer_deinit) struct buffer stats = { 0 };
	AUTO(buffer_deinit) struct buffer trace = { 0 };
	wire_uint(&stats, TRACE_STATS_COMPLETE_SINCE, boot->end - length);
	wire_uint(&stats, TRACE_STATS_HISTORY, length);
	wire_uint(&stats, TRACE_STATS_WANTED_HISTORY, boot->wanted_ns);
	add_service_packet(&trace, TRACE_PACKET_TRACE_STATS, span_of(&stats));
	snapshot_causes_write(&boot->cause, 1, &trace);
	output_chain_write(chain, span_of(&trace));
}

// Shortens *length until the file fits. Returns its size, which may still be too large.
static uint64_t choose_length(struct earlier_boot *boot, struct trace_folder *folder,
			      uint64_t *length)
{
	trace_folder_rescan(folder);
	for (;; *length = *length < NS_PER_MS ? 0 : *length / 4 * 3) {
		AUTO(output_chain_deinit) struct output_chain meter;
		output_chain_init(&meter, OUTPUT_ONLY_MEASURES, folder->compress);
		write_trace(boot, *length, &meter);
		uint64_t size = meter.size + BEGINNING_BYTES;
		if (!*length || (size <= budget_left(&folder->share, URGENCY_FULL) &&
				 quota_has_room(folder, size, FILE_TRUSTED)))
			return size;
	}
}

static int create_file(const struct earlier_boot *boot, struct trace_folder *folder,
		       struct trace_file **file, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer system = { 0 };
	struct span identity = wire_get_bytes(boot->saved, ARMED_BOOT_IDENTITY);
	buffer_append(&system, identity.data, identity.size);
	wire_uint(&system, IDENTITY_WALL_TIME_NS,
		  wire_get_uint(boot->saved, ARMED_BOOT_WALL_TIME_NS) + boot->cause.time_ns -
			  wire_get_uint(boot->saved, ARMED_BOOT_BOOT_TIME_NS));
	wire_uint(&system, IDENTITY_BOOT_TIME_NS, boot->cause.time_ns);
	folder->identity.system = span_of(&system);
	int result = trace_file_create(file, folder, FILE_TRUSTED, boot->cause.name, err);
	folder->identity.system = NO_BYTES;
	return result;
}

static int write_file(struct earlier_boot *boot, struct trace_folder *folder, struct failure *err)
{
	uint64_t length = boot->end - boot->complete_since;
	if (boot->wanted_ns)
		length = MIN(length, boot->wanted_ns);
	uint64_t size = choose_length(boot, folder, &length);
	if (size > budget_left(&folder->share, URGENCY_FULL)) {
		folder->identity.withheld_snapshots++;
		log_error("%s: the trace of a reset is withheld, since today's budget for writing "
			  "has "
			  "no room for it",
			  folder->session);
		return 0;
	}
	if (!quota_has_room(folder, size, FILE_TRUSTED))
		return refuse(err, "no room for the trace of a reset in %s", folder->path);
	trace_folder_spend(folder, size);
	quota_make_room(folder, size, FILE_TRUSTED);
	struct trace_file *file;
	if (create_file(boot, folder, &file, err) < 0) {
		trace_folder_settle(folder);
		return -EIO;
	}
	write_trace(boot, length, &file->chain);
	if (file->chain.error) {
		int result = fail(err, -file->chain.error, "cannot write %s", file->path);
		trace_file_discard(file);
		return result;
	}
	AUTO_FREE char *path = NULL;
	int result = trace_file_finish(file, &path, err);
	if (path)
		log_warning("%s: the earlier boot ended in a reset; its last %s are in %s",
			    folder->session, units_time(length / NS_PER_MS).text, path);
	return result;
}

static void describe_reset(struct earlier_boot *boot, const char *session)
{
	struct snapshot_cause *cause = &boot->cause;
	*cause = (struct snapshot_cause){ .name = xasprintf("%s: reset", session),
					  .producer = xstrdup("traceferry"),
					  .time_ns = boot->end };
	wire_string(&cause->details, TRIGGER_CAUSE_KIND, "reset");
	wire_uint(&cause->details, TRIGGER_CAUSE_TIME, cause->time_ns);
	wire_string(&cause->details, TRIGGER_CAUSE_TEXT,
		    "the kernel stopped while it was recording, as by a panic or a watchdog");
}

static void earlier_boot_deinit(struct earlier_boot *boot)
{
	FOR_EACH(cpu, boot->cpus, boot->cpu_count)
		free(cpu->items);
	free(boot->cpus);
	message_free(boot->source);
	message_free(boot->options);
	snapshot_cause_deinit(&boot->cause);
}

int earlier_boot_write(const struct standing_plan *plan, struct span saved,
		       const struct kallsyms *symbols, struct trace_folder *folder,
		       struct failure *err)
{
	struct span source = plan->persistent_source;
	const Pb__StandingSession__FlightRecorder *recorder = plan->message->flight_recorder;
	AUTO(earlier_boot_deinit)
	struct earlier_boot boot = {
		.sink.write = write_packet,
		.saved = saved,
		.to_boot = wire_get_uint(saved, ARMED_BOOT_TO_BOOT_NS),
		.layout = { wire_get_uint(saved, ARMED_BOOT_PAGE_SIZE),
			    wire_get_uint(saved, ARMED_BOOT_LONG_SIZE), HOST_IS_BIG_ENDIAN },
		.source = pb__data_source_config__unpack(NULL, source.size, source.data),
		.wanted_ns = recorder ? recorder->seconds * NS_PER_S : 0,
	};
	if (!boot.source || options_parse_source(source, &boot.options, err) < 0 ||
	    boot.layout.size < 1024 || boot.layout.size > PAGE_MAX_SIZE ||
	    (boot.layout.long_size != 4 && boot.layout.long_size != 8))
		return refuse(err, "the saved state of the earlier boot in %s is damaged",
			      folder->path);
	boot.pointers = pointer_policy_make(symbols, boot.options->keep_pointers);
	list_pages(&boot);
	describe_reset(&boot, plan->message->name);
	return write_file(&boot, folder, err);
}
