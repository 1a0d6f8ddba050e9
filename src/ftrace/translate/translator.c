#include "ftrace/translate/translator.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "ftrace/translate/planner.h"
#include "ftrace/translate/records_choice.h"
#include "wire/writer.h"

enum {
	// Each bundle repeats the descriptors of its events, so smaller ones make a larger trace.
	BUNDLE_BYTES = 96 << 10,
	MAX_LOGGED_FAULTS = 10,
};

struct cpu_state {
	uint64_t last_written_time;
	uint64_t dropped;
	// A loss that the CPU's next bundle has to report.
	bool gap;
	uint64_t gap_events;
};

struct translator {
	struct translator_options options;
	struct packet_sink *sink;
	const struct translator *partner; // may be NULL
	records_encoder *encode;
	struct translator_counts counts;
	struct pass_clock clock;
	struct cpu_state *cpus;
	size_t cpu_count;
	struct plan **described; // the plans that have a descriptor or a print format
	size_t described_count;
	struct plan **with_metadata; // the plans that have metadata fields
	size_t with_metadata_count;
	bool has_due_formats;

	// The bundle being built.
	struct cpu_state *cpu; // NULL between passes
	uint8_t *events;
	struct buffer head, tail; // see write_bundle
	struct record_output output;
};

struct translator *translator_create(const struct translator_options *options,
				     struct packet_sink *sink)
{
	struct translator *t = xcalloc(1, sizeof(*t));
	t->options = *options;
	t->sink = sink;
	t->encode = records_choose_encoder();
	t->output.switch_signature = t->output.waking_signature = UINT64_MAX;
	t->output.big_endian = options->layout.big_endian;
	t->output.context.pointers.policy = options->pointers;
	compact_sched_init(&t->output.compact);
	return t;
}

void translator_destroy(struct translator *t)
{
	if (!t)
		return;
	FOR_EACH(plan, t->output.plans, t->output.plan_count)
		plan_destroy(*plan);
	free(t->output.plans);
	free(t->described);
	free(t->with_metadata);
	pointers_deinit(&t->output.context.pointers);
	printk_formats_deinit(&t->output.context.strings);
	buffer_deinit(&t->head);
	buffer_deinit(&t->tail);
	buffer_deinit(&t->output.contexts);
	free(t->events);
	free(t->cpus);
	free(t);
}

int translator_add_event(struct translator *t, const struct event_format *format,
			 struct plan_request request, struct failure *err)
{
	assert(!t->events);
	while (t->output.plan_count <= format->id)
		*APPEND(t->output.plans, t->output.plan_count) = NULL;
	struct plan **place = &t->output.plans[format->id];
	if (*place)
		return refuse(err, "%s/%s has the same ID as %s", format->group, format->name,
			      (*place)->name);
	request.old_generic = t->options.old_generic;
	request.has_symbols = t->options.pointers.symbols;
	return plan_create(place, format, &t->options.layout, &request, err);
}

void translator_remove_event(struct translator *t, uint16_t id)
{
	assert(!t->events && id < t->output.plan_count);
	plan_destroy(TAKE_PTR(t->output.plans[id]));
}

struct printk_formats *translator_wanted_strings(struct translator *t)
{
	FOR_EACH(plan, t->output.plans, t->output.plan_count)
		if (*plan && (*plan)->needs_strings)
			return &t->output.context.strings;
	return NULL;
}

// Compact wakings need compact switches: the importer takes the waker from them.
static bool can_compact(const struct translator *t)
{
	FOR_EACH(plan, t->output.plans, t->output.plan_count)
		if (*plan && (*plan)->compact.kind == COMPACT_SWITCH)
			return true;
	return false;
}

bool translator_lacks_compact_sched(const struct translator *t)
{
	FOR_EACH(plan, t->output.plans, t->output.plan_count)
		if (*plan && (*plan)->cannot_be_compact)
			return t->options.compact_sched;
	return false;
}

// Runs before the first pass, when all plans are known.
static void finish_setup(struct translator *t)
{
	bool compact = t->options.compact_sched && can_compact(t);
	uint64_t largest_event = 0;
	FOR_EACH(place, t->output.plans, t->output.plan_count) {
		struct plan *plan = *place;
		if (!plan)
			continue;
		largest_event = MAX(largest_event, plan->output_bound);
		if (compact && plan->compact.kind) {
			plan->rows = compact_rows_of(&t->output.compact, plan->compact.kind);
			plan->rows->layout = plan->compact;
		} else {
			plan->event_types = plan->fast_types;
		}
		if (plan->descriptor.size || plan->print_format.size)
			*APPEND(t->described, t->described_count) = plan;
		if (plan->metadata_field_count)
			*APPEND(t->with_metadata, t->with_metadata_count) = plan;
	}
	// The worst case is rare, and memory that is never touched costs nothing.
	t->output.end = t->events = xmalloc(BUNDLE_BYTES + (size_t)largest_event);
	t->output.limit = t->events + BUNDLE_BYTES;
}

static uint32_t cpu_number(const struct translator *t)
{
	return (uint32_t)(t->cpu - t->cpus);
}

static void add_gap(struct translator *t, uint64_t events)
{
	t->cpu->gap = true;
	t->cpu->gap_events += events;
}

void translator_pair(struct translator *a, struct translator *b)
{
	a->partner = b;
	b->partner = a;
}

static uint64_t previous_bundle_end(const struct translator *t)
{
	uint32_t cpu = cpu_number(t);
	if (!t->partner || cpu >= t->partner->cpu_count)
		return t->cpu->last_written_time;
	return MAX(t->cpu->last_written_time, t->partner->cpus[cpu].last_written_time);
}

static void append_bundle_fields(struct translator *t, struct buffer *out)
{
	wire_uint(out, FTRACE_EVENT_BUNDLE_CPU, cpu_number(t));
	wire_uint(out, FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP, previous_bundle_end(t));
	if (t->cpu->gap)
		wire_uint(out, FTRACE_EVENT_BUNDLE_LOST_EVENTS, true);
	if (t->cpu->gap_events)
		wire_uint(out, FTRACE_EVENT_BUNDLE_LOST_EVENT_COUNT, t->cpu->gap_events);
	if (t->clock.id == FTRACE_CLOCK_UNKNOWN) {
		wire_int(out, FTRACE_EVENT_BUNDLE_FTRACE_CLOCK, t->clock.id);
	} else if (t->clock.id != FTRACE_CLOCK_UNSPECIFIED) {
		wire_int(out, FTRACE_EVENT_BUNDLE_FTRACE_CLOCK, t->clock.id);
		wire_uint(out, FTRACE_EVENT_BUNDLE_FTRACE_TIMESTAMP, t->clock.ftrace_time);
		wire_uint(out, FTRACE_EVENT_BUNDLE_BOOT_TIMESTAMP, t->clock.boot_time);
	}
	// A ring buffer may keep any one bundle and lose the rest, so each describes its own
	// events.
	FOR_EACH(plan, t->described, t->described_count) {
		if (!(*plan)->used)
			continue;
		buffer_append(out, (*plan)->descriptor.data, (*plan)->descriptor.size);
		(*plan)->used = false;
		if ((*plan)->format_state == FORMAT_UNNEEDED && (*plan)->print_format.size) {
			(*plan)->format_state = FORMAT_DUE;
			t->has_due_formats = true;
		}
	}
	wire_span(out, FTRACE_EVENT_BUNDLE_INTERRUPT_CONTEXTS, span_of(&t->output.contexts));
	t->output.contexts.size = 0;
	t->output.context_index = t->output.context_bits = 0;
	t->output.origin = NO_ORIGIN;
}

// A print format follows the first bundle that needs it, so that events get the sink's room first.
static void write_due_formats(struct translator *t)
{
	if (!t->has_due_formats)
		return;
	FOR_EACH(plan, t->described, t->described_count) {
		if ((*plan)->format_state != FORMAT_DUE)
			continue;
		if (!sink_write(t->sink, span_of(&(*plan)->print_format)))
			return;
		(*plan)->format_state = FORMAT_WRITTEN;
	}
	t->has_due_formats = false;
}

void translator_repeat_formats(struct translator *t)
{
	FOR_EACH(plan, t->described, t->described_count) {
		if ((*plan)->format_state == FORMAT_WRITTEN) {
			(*plan)->format_state = FORMAT_DUE;
			t->has_due_formats = true;
		}
	}
	write_due_formats(t);
}

// Hands the sink one TracePacket, in pieces:
//
//   head      interned symbols; the tag and length of the FtraceEventBundle
//   events    the FtraceEvent messages
//   tail      errors, the CPU, losses, clocks, descriptors; the start of compact_sched
//   columns   the rest of compact_sched
static void write_bundle(struct translator *t)
{
	struct record_output *output = &t->output;
	if (!t->cpu || (!output->event_count && !t->cpu->gap && !t->tail.size))
		return;

	append_bundle_fields(t, &t->tail);
	enum {
		HEAD,
		EVENTS,
		TAIL,
		COLUMNS
	};
	struct span pieces[COLUMNS + COMPACT_MAX_PIECES];
	size_t count = COLUMNS + compact_sched_write(&output->compact, &t->tail, pieces + COLUMNS);
	pieces[EVENTS] = (struct span){ t->events, (size_t)(output->end - t->events) };
	pieces[TAIL] = (struct span){ t->tail.data, t->tail.size };
	pointers_write_interned(&output->context.pointers, &t->head);
	wire_header(&t->head, TRACE_PACKET_FTRACE_EVENTS,
		    spans_size(pieces + EVENTS, count - EVENTS));
	pieces[HEAD] = (struct span){ t->head.data, t->head.size };

	if (t->sink->write(t->sink, pieces, count)) {
		t->counts.written += output->event_count;
		t->cpu->gap = false;
		t->cpu->gap_events = 0;
		if (output->event_count)
			t->cpu->last_written_time = output->last_time;
		pointers_count_packet(&output->context.pointers, spans_size(pieces, count));
		write_due_formats(t);
	} else {
		t->counts.dropped += output->event_count;
		t->cpu->dropped += output->event_count;
		add_gap(t, output->event_count);
		// The names that were interned in this packet are lost with it.
		pointers_reset(&output->context.pointers);
	}
	output->end = t->events;
	output->event_count = 0;
	t->head.size = t->tail.size = 0;
}

static void leave_cpu(struct translator *t)
{
	write_bundle(t);
	t->cpu = NULL;
}

static void select_cpu(struct translator *t, uint32_t cpu)
{
	assert(cpu < TRANSLATOR_MAX_CPUS);
	if (t->cpu && cpu == cpu_number(t))
		return;
	leave_cpu(t);
	while (t->cpu_count <= cpu)
		APPEND(t->cpus, t->cpu_count)->gap = false;
	t->cpu = &t->cpus[cpu];
}

// The error goes into the bundle: one in FtraceStats would make Perfetto refuse the whole trace.
static void report_fault(struct translator *t, int fault, uint64_t time, const uint8_t *page)
{
	if (t->counts.bad_pages + t->counts.bad_events < MAX_LOGGED_FAULTS)
		log_warning("CPU %" PRIu32 ": bad page at time %" PRIu64 ": %s", cpu_number(t),
			    time, page_fault_text(fault));
	size_t error = wire_begin(&t->tail, FTRACE_EVENT_BUNDLE_ERROR);
	wire_uint(&t->tail, FTRACE_EVENT_BUNDLE_FTRACE_ERROR_TIMESTAMP, time);
	wire_int(&t->tail, FTRACE_EVENT_BUNDLE_FTRACE_ERROR_STATUS, fault);
	wire_end(&t->tail, error);
	if (page && t->options.copy_bad_pages)
		wire_bytes(&t->tail, FTRACE_EVENT_BUNDLE_BROKEN_ABI_TRACE_PAGE, page,
			   t->options.layout.size);
	write_bundle(t);
}

void translator_begin_pass(struct translator *t, struct pass_clock clock,
			   struct ftrace_metadata *metadata)
{
	if (!t->events)
		finish_setup(t);
	t->clock = clock;
	FOR_EACH(plan, t->with_metadata, t->with_metadata_count)
		(*plan)->wants_metadata = metadata && metadata_fields_are_wanted(metadata, *plan);
	t->output.metadata = metadata;
	// The running thread enters the metadata when the prefix is rebuilt, so force that.
	t->output.prefix.period_end = 0;
}

void translator_add_page(struct translator *t, uint32_t cpu, const uint8_t *page)
{
	select_cpu(t, cpu);
	struct page_cursor cursor;
	struct page_loss loss;
	// A bad header leaves the cursor empty and its fault set, which is reported below.
	page_open(&cursor, &t->options.layout, page, &loss);
	uint64_t page_time = cursor.timestamp;
	if (loss.happened) {
		write_bundle(t);
		add_gap(t, loss.count);
		t->counts.overwritten += loss.count;
		if (!loss.count)
			t->counts.uncounted_gaps++;
	}

	while (t->encode(&t->output, &cursor) == PAGE_RECORD)
		write_bundle(t);

	if (UNLIKELY(t->output.short_count)) {
		report_fault(t, FTRACE_STATUS_INVALID_EVENT, page_time, page);
		add_gap(t, t->output.short_count);
		t->counts.bad_events += t->output.short_count;
		t->output.short_count = 0;
	}
	if (UNLIKELY(cursor.fault)) {
		report_fault(t, cursor.fault, page_time, page);
		add_gap(t, 0);
		t->counts.bad_pages++;
	}
}

void translator_add_fault(struct translator *t, uint32_t cpu, int fault)
{
	select_cpu(t, cpu);
	report_fault(t, fault, 0, NULL);
	add_gap(t, 0);
	t->counts.bad_pages++;
}

void translator_mark_gap(struct translator *t, uint32_t cpu)
{
	if (cpu >= t->cpu_count || !t->cpus[cpu].last_written_time)
		return;
	select_cpu(t, cpu);
	add_gap(t, 0);
	leave_cpu(t);
}

void translator_skip_until(struct translator *t, uint32_t cpu, uint64_t time)
{
	select_cpu(t, cpu);
	t->cpu->last_written_time = time;
	t->cpu = NULL;
}

void translator_write_bundle(struct translator *t)
{
	write_bundle(t);
}

void translator_end_pass(struct translator *t)
{
	leave_cpu(t);
	// A CPU that has gone quiet must still get to report its loss.
	for (uint32_t cpu = 0; cpu < t->cpu_count; cpu++) {
		if (t->cpus[cpu].gap) {
			select_cpu(t, cpu);
			leave_cpu(t);
		}
	}
	pointers_reset(&t->output.context.pointers);
}

struct translator_counts translator_counts(const struct translator *t)
{
	struct translator_counts counts = t->counts;
	counts.unplanned = t->output.unplanned_count;
	counts.records = counts.written + counts.dropped + counts.bad_events + counts.unplanned +
			 t->output.filtered_count + t->output.event_count;
	return counts;
}

uint64_t translator_dropped_on(const struct translator *t, uint32_t cpu)
{
	return cpu < t->cpu_count ? t->cpus[cpu].dropped : 0;
}

static bool log_failed_fields(const struct plan *plan, const struct field_step *steps, size_t count)
{
	bool any = false;
	FOR_EACH(step, steps, count) {
		if (!step->failures)
			continue;
		log_warning("%s.%s was left out of %" PRIu64
			    " events: it lay outside the record, or did not fit its place",
			    plan->name, step->name, step->failures);
		any = true;
	}
	return any;
}

bool translator_log_failed_fields(const struct translator *t)
{
	bool has_any = false;
	FOR_EACH(plan, t->output.plans, t->output.plan_count) {
		if (!*plan)
			continue;
		has_any |= log_failed_fields(*plan, (*plan)->fields, (*plan)->field_count);
		has_any |= log_failed_fields(*plan, (*plan)->labelled, (*plan)->labelled_count);
	}
	return has_any;
}

bool translator_log_losses(const struct translator *t)
{
	const struct translator_counts *counts = &t->counts;
	if (counts->overwritten || counts->uncounted_gaps)
		log_warning("the kernel's buffer overran: %" PRIu64 " events lost, and %" PRIu64
			    " more gaps of unknown size; raise buffer_size_kb",
			    counts->overwritten, counts->uncounted_gaps);
	bool damaged = counts->bad_pages || counts->bad_events;
	if (damaged)
		log_warning("skipped the rest of %" PRIu64 " bad pages, and %" PRIu64 " bad events",
			    counts->bad_pages, counts->bad_events);
	return translator_log_failed_fields(t) || damaged;
}
