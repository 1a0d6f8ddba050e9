#include "reader/reader.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "reader/decoder.h"
#include "reader/duplicates.h"
#include "reader/slices.h"
#include "reader/stack_samples.h"
#include "reader/values.h"
#include "wire/writer.h"

enum {
	MAX_TRACK_DEPTH = 16
};

struct event_reader {
	struct packet_sink sink;
	struct event_consumer *consumer;
	struct trace_facts facts;
	struct decoder prescanner; // for the first pass over a Perfetto file; it has no sorter
	struct decoder decoder;
	struct duplicates duplicates;
	size_t timeline; // the index of the machine whose sorter is being emptied
	struct values values;
	struct event blank_event;
	struct open_slices slices;
	struct sampled_stack stack;
	struct buffer arguments; // of a sample, with its stack as text
	struct buffer packet;	 // for joining one that comes in pieces
	uint64_t count;		 // of the events handed out
	uint64_t latest;	 // the time of the last of them
	bool is_stopped;
};

static uint64_t slice_key(const struct machine *machine, uint64_t uuid)
{
	return uuid + hash_mix(0, machine->index);
}

// After a loss, an end may belong to a beginning that was lost. So the slices of the sequence's
// default track are forgotten at once, and end_slice checks those of the tracks that any sequence
// may write to.
static void cut_slices(struct event_reader *r, struct machine *machine, const struct loss *loss,
		       uint64_t time)
{
	open_slices_clear(&r->slices, slice_key(machine, loss->default_track));
	machine->tracks_whole_from = time + 1;
}

static void end_slice(struct event_reader *r, const struct machine *machine,
		      const struct track_start *start, struct event *event)
{
	struct span name;
	uint64_t duration;
	if (!open_slices_end(&r->slices, slice_key(machine, start->uuid), event->time, &name,
			     &duration))
		return;
	if (!start->is_default && event->time - duration < machine->tracks_whole_from)
		return;
	event->has_duration = true;
	event->name = name;
	event->duration = duration;
}

static void read_track_event(struct event_reader *r, const struct machine *machine,
			     struct span body, struct event *event)
{
	struct track_start start;
	memcpy(&start, body.data, sizeof(start));
	body = span_from(body, sizeof(start));
	event->name = (struct span){ body.data, start.name_size };
	event->field_count = values_read_arguments(&r->values, span_from(body, event->name.size));

	const struct track *track = map_get_pointer(&machine->tracks, start.uuid);
	event->track = track && *track->name ? track->name : NULL;
	// The event belongs to the thread of its track, or else of the nearest parent that has one.
	for (int depth = 0; track && event->tid == NO_TID && depth < MAX_TRACK_DEPTH; depth++) {
		event->tid = track->tid;
		track = track->parent ? map_get_pointer(&machine->tracks, track->parent) : NULL;
	}
	if (event->kind == EVENT_BEGIN)
		open_slices_begin(&r->slices, slice_key(machine, start.uuid), event->time,
				  event->name);
	else if (event->kind == EVENT_END)
		end_slice(r, machine, &start, event);
	else if (!event->name.size && event->track)
		event->name = span_of_text(event->track);
}

static struct span add_stack_argument(struct event_reader *r, struct span arguments, uint32_t stack)
{
	const struct stack_table *table = &r->facts.stacks;
	struct buffer *out = &r->arguments;
	out->size = 0;
	buffer_append(out, arguments.data, arguments.size);
	size_t argument = wire_begin(out, TRACK_EVENT_DEBUG_ANNOTATIONS);
	wire_string(out, DEBUG_ANNOTATION_NAME, "stack");
	size_t text = wire_begin(out, DEBUG_ANNOTATION_STRING_VALUE);
	for (uint32_t at = stack; at; at = stack_table_node(table, at).caller) {
		buffer_append(out, ";", at != stack);
		stack_table_append_label(
			table, stack_table_frame(table, stack_table_node(table, at).frame), out);
	}
	wire_end(out, text);
	wire_end(out, argument);
	return span_of(out);
}

static NO_INLINE void read_stack_sample(struct event_reader *r, struct span body,
					struct event *event)
{
	const struct track_start *start = body.data;
	body = span_from(body, sizeof(*start));
	event->kind = EVENT_INSTANT;
	event->name = (struct span){ body.data, start->name_size };
	body = span_from(body, event->name.size);
	if (r->consumer->takes_stacks_as_text)
		body = add_stack_argument(r, body, (uint32_t)start->uuid);
	event->field_count = values_read_arguments(&r->values, body);
	bool is_time = start->uuid & (SAMPLE_IS_OF_TIME | SAMPLE_IS_OF_WAIT) && event->field_count;
	r->stack = (struct sampled_stack){ .table = &r->facts.stacks,
					   .number = (uint32_t)start->uuid,
					   .is_time = is_time,
					   .is_wait = start->uuid & SAMPLE_IS_OF_WAIT,
					   .weight = is_time ? r->values.items->number : 1 };
	event->stack = start->uuid & SAMPLE_HAS_STACK ? &r->stack : NULL;
}

// True if another part has the machine's events at that time, and its switches if they matter.
static bool is_covered(const struct trace_facts *facts, const struct origin *origin, uint64_t time)
{
	FOR_EACH(place, facts->origins, facts->origin_count) {
		const struct origin *other = *place;
		if (other->machine == origin->machine && other->part != origin->part &&
		    other->first_time < time && time < other->last_time &&
		    (other->has_switches || !origin->has_switches))
			return true;
	}
	return false;
}

static void tell_gap(struct event_reader *r, const struct origin *origin, uint32_t cpu,
		     uint64_t time, uint64_t until)
{
	if (is_covered(&r->facts, origin, time) && is_covered(&r->facts, origin, until))
		return;
	if (cpu == NO_CPU)
		open_slices_deinit(&r->slices);
	if (r->consumer->take_gap)
		r->consumer->take_gap(r->consumer, origin->machine,
				      &(struct gap){ cpu, until, origin->has_switches });
}

// At the first record of an origin. Unless its bundles continue those of another part, the time
// since the earlier parts is a gap.
static NO_INLINE void begin_origin(struct event_reader *r, struct origin *origin, uint64_t time)
{
	origin->has_begun = true;
	if (r->facts.part_count > 1 && origin->has_bundles &&
	    !map_get(&r->facts.stream_ends, origin->continues))
		tell_gap(r, origin, NO_CPU, time, time);
}

static void emit_gap(struct event_reader *r, const struct origin *origin,
		     const struct record *record)
{
	const struct gap_record *gap = (const struct gap_record *)(record + 1);
	if (gap->last_missing)
		duplicates_continue(&r->duplicates, record->origin, record->cpu, gap->until);
	if (!map_get(&r->facts.stream_ends, gap->last_missing))
		tell_gap(r, origin, record->cpu, record->time, gap->until);
}

// Hands out a polled value or a trigger. These are in no stream of events, so they have no part in
// finding gaps or duplicates.
static NO_INLINE void emit_sample(struct event_reader *r, struct machine *machine,
				  const struct record *record)
{
	// The entry of a process is also its description, and has the same time.
	descriptions_apply(&machine->descriptions, &machine->threads, record->time,
			   machine->to_timeline);
	struct event event = {
		.kind = record->type == RECORD_POLLED_COUNTER ? EVENT_COUNTER : EVENT_INSTANT,
		.time = record->time,
		.cpu = NO_CPU,
		.tid = record->tid,
		.thread = threads_find(&machine->threads, record->tid),
		.machine = facts_label(&r->facts, machine),
	};
	read_track_event(r, machine, (struct span){ record + 1, record->size }, &event);
	event.is_trigger = record->type == RECORD_TRIGGER;
	event.is_sample = !event.is_trigger;
	event.tid = record->tid; // a sample has no track
	event.track = NULL;
	event.values = r->values.items;
	r->count++;
	r->is_stopped = !r->consumer->take(r->consumer, machine, &event);
}

// Turns a record into an event, brings the threads up to date with it, and hands it out.
static void emit(struct event_reader *r, const struct record *record)
{
	struct origin *origin = r->facts.origins[record->origin];
	struct machine *machine = origin->machine;
	if (UNLIKELY(record->type >= RECORD_POLLED_COUNTER && record->type <= RECORD_TRIGGER)) {
		emit_sample(r, machine, record);
		return;
	}
	if (UNLIKELY(!origin->has_begun))
		begin_origin(r, origin, record->time);
	if (UNLIKELY(record->type == RECORD_GAP)) {
		emit_gap(r, origin, record);
		return;
	}
	if (UNLIKELY(record->time >= machine->descriptions.next_time))
		descriptions_apply(&machine->descriptions, &machine->threads, record->time,
				   machine->to_timeline);

	struct span body = { record + 1, record->size };
	// Copying is cheaper than the `rep stos` that GCC clears a struct of this size with.
	struct event event = r->blank_event;
	event.kind = record->type < RECORD_FIRST_KERNEL ? record->type : EVENT_KERNEL;
	event.time = record->time;
	event.cpu = record->cpu;
	event.tid = record->tid;
	event.instance = origin->instance;
	event.instance_number = origin->instance_number;
	event.counts_ticks = machine->counts_ticks;
	if (UNLIKELY(r->facts.machine_count > 1))
		event.machine = facts_label(&r->facts, machine);
	if (LIKELY(event.kind == EVENT_KERNEL)) {
		event.type =
			r->facts.types.items[(record->type & ((1U << RECORD_CONTEXT_SHIFT) - 1)) -
					     RECORD_FIRST_KERNEL];
		event.context = (uint8_t)(record->type >> RECORD_CONTEXT_SHIFT);
		event.name = (struct span){ event.type->name, event.type->name_size };
		event.field_count = values_read_message(&r->values, event.type, body);
	} else if (event.kind == EVENT_LOSS) {
		const struct loss *loss = body.data;
		event.lost = loss->count;
		event.is_track_loss = loss->is_of_track;
		event.time = MAX(event.time, r->latest); // a loss may have no time of its own
		if (loss->may_hide_slices)
			cut_slices(r, machine, loss, event.time);
	} else if (UNLIKELY(record->type == RECORD_STACK_SAMPLE)) {
		read_stack_sample(r, body, &event);
	} else {
		read_track_event(r, machine, body, &event);
	}
	event.values = r->values.items;
	if (UNLIKELY(r->facts.part_count > 1) && event.type) {
		bool is_copy = duplicates_find(&r->duplicates, &r->facts, record, &event);
		r->is_stopped = r->duplicates.has_conflict;
		if (is_copy || r->is_stopped)
			return;
	}
	if (event.tid != NO_TID)
		event.thread = threads_get(&machine->threads, event.tid, event.cpu);
	if (event.thread)
		event.thread->was_seen = true;
	if (event.type && event.type->role)
		threads_follow(&machine->threads, &event);
	r->latest = event.time;
	if (event.kind != EVENT_LOSS)
		r->count++;
	r->is_stopped = !r->consumer->take(r->consumer, machine, &event);
}

static void emit_until(struct event_reader *r, struct sorter *sorter, uint64_t time)
{
	for (const struct record *record; !r->is_stopped && (record = sorter_take(sorter, time));)
		emit(r, record);
}

static bool write_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct event_reader *r = (struct event_reader *)sink;
	struct span packet = pieces[0];
	if (count > 1) {
		r->packet.size = 0;
		buffer_append_spans(&r->packet, pieces, count);
		packet = span_of(&r->packet);
	}
	if (r->consumer->account)
		account_add(r->consumer->account, packet);
	decoder_add(&r->decoder, packet);
	// complete_until does not allow for the offsets between machines, so with several it is
	// ignored.
	if (r->decoder.complete_until && r->facts.machine_count == 1)
		emit_until(r, &r->facts.machines[0]->sorter, r->decoder.complete_until);
	r->decoder.complete_until = 0;
	return !r->is_stopped && !(r->decoder.sorter && r->decoder.sorter->error);
}

static uint64_t prescan_packet(struct packet_sink *sink, struct span packet)
{
	struct event_reader *r = (struct event_reader *)sink;
	uint64_t unreadable = r->facts.unreadable;
	uint64_t time = decoder_add(&r->prescanner, packet);
	r->prescanner.complete_until = 0;
	r->facts.unreadable = unreadable; // the second pass counts the same damage
	return time;
}

struct event_reader *event_reader_create(struct event_consumer *consumer)
{
	struct event_reader *r = xcalloc(1, sizeof(*r));
	r->sink.write = write_packet;
	r->consumer = consumer;
	r->prescanner.facts = r->decoder.facts = &r->facts;
	r->prescanner.is_prescan = true;
	r->prescanner.lists_processes = r->decoder.lists_processes = consumer->takes_process_table;
	return r;
}

void event_reader_destroy(struct event_reader *r)
{
	if (!r)
		return;
	decoder_deinit(&r->prescanner);
	decoder_deinit(&r->decoder);
	duplicates_deinit(&r->duplicates);
	values_deinit(&r->values);
	open_slices_deinit(&r->slices);
	buffer_deinit(&r->packet);
	buffer_deinit(&r->arguments);
	trace_facts_deinit(&r->facts);
	free(r);
}

struct packet_consumer event_reader_input(struct event_reader *r)
{
	return (struct packet_consumer){ &r->sink, prescan_packet };
}

int event_reader_finish(struct event_reader *r, struct conversion *c, struct failure *err)
{
	if (r->facts.part_count > 1)
		decoder_end_streams(&r->decoder);
	for (; r->timeline < r->facts.machine_count; r->timeline++) {
		struct sorter *sorter = &r->facts.machines[r->timeline]->sorter;
		emit_until(r, sorter, UINT64_MAX);
		r->latest = 0;
		if (sorter->error) {
			*err = sorter->failure;
			return sorter->error;
		}
	}
	if (r->duplicates.has_conflict)
		return refuse(err,
			      "the inputs cannot be placed on one timeline: they have different "
			      "tasks on one CPU at the same time, so they are of different boots "
			      "or clocks; read them one at a time");
	if (!c)
		return 0;
	if (r->facts.unreadable)
		conversion_damage(c,
				  "skipped %" PRIu64
				  " events or parts of packets that are damaged, or "
				  "past a limit",
				  r->facts.unreadable);
	if (r->values.was_cut)
		conversion_damage(c, "an event's values after the first %d are left out",
				  VALUES_MAX);
	FOR_EACH(place, r->facts.machines, r->facts.machine_count) {
		struct machine *machine = *place;
		descriptions_apply(&machine->descriptions, &machine->threads, UINT64_MAX,
				   machine->to_timeline);
		if (machine->threads.is_full)
			conversion_damage(c, "threads after the first %d have no names or times",
					  THREADS_MAX);
	}
	return 0;
}

struct trace_facts *event_reader_facts(struct event_reader *r)
{
	return &r->facts;
}

uint64_t event_reader_count(const struct event_reader *r)
{
	return r->count;
}

uint64_t event_reader_duplicates(const struct event_reader *r)
{
	return r->duplicates.count;
}

bool event_reader_is_on_last_timeline(const struct event_reader *r)
{
	for (size_t i = r->timeline + 1; i < r->facts.machine_count; i++)
		if (r->facts.machines[i]->timeline == r->facts.machines[i])
			return false;
	return true;
}
