#include "reader/reader.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "reader/decoder.h"
#include "reader/slices.h"
#include "reader/values.h"

enum {
	MAX_TRACK_DEPTH = 16
};

struct event_reader {
	struct packet_sink sink;
	struct event_consumer *consumer;
	struct trace_facts facts;
	struct decoder prescanner; // for the first pass over a Perfetto file; it has no sorter
	struct decoder decoder;
	struct sorter sorter;
	struct values values;
	struct event blank_event;
	struct open_slices slices;
	struct buffer packet; // for joining one that comes in pieces
	uint64_t count;	      // of the events handed out
	uint64_t latest;      // the time of the last of them
	bool is_stopped;
};

static void read_track_event(struct event_reader *r, struct span body, struct event *event)
{
	struct track_start start;
	memcpy(&start, body.data, sizeof(start));
	body = span_from(body, sizeof(start));
	event->name = (struct span){ body.data, (size_t)start.name_size };
	event->field_count = values_read_arguments(&r->values, span_from(body, event->name.size));

	const struct track *track = map_get_pointer(&r->facts.tracks, start.uuid);
	event->track = track && *track->name ? track->name : NULL;
	// The event belongs to the thread of its track, or else of the nearest parent that has one.
	for (int depth = 0; track && event->tid == NO_TID && depth < MAX_TRACK_DEPTH; depth++) {
		event->tid = track->tid;
		track = track->parent ? map_get_pointer(&r->facts.tracks, track->parent) : NULL;
	}
	if (event->kind == EVENT_BEGIN)
		open_slices_begin(&r->slices, start.uuid, event->time, event->name);
	else if (event->kind == EVENT_END)
		event->has_duration = open_slices_end(&r->slices, start.uuid, event->time,
						      &event->name, &event->duration);
	else if (!event->name.size && event->track)
		event->name = span_of_text(event->track);
}

static void emit(struct event_reader *r, const struct record *record)
{
	struct span body = { record + 1, record->size };
	// Copying is cheaper than the `rep stos` that GCC clears a struct of this size with.
	struct event event = r->blank_event;
	event.kind = record->type < RECORD_FIRST_KERNEL ? record->type : EVENT_KERNEL;
	event.time = record->time;
	event.cpu = record->cpu;
	event.tid = record->tid;
	event.instance = record->instance ? r->facts.instances.items[record->instance - 1] : NULL;
	event.instance_number = record->instance;
	if (LIKELY(event.kind == EVENT_KERNEL)) {
		event.type = r->facts.types.items[record->type - RECORD_FIRST_KERNEL];
		event.name = (struct span){ event.type->name, event.type->name_size };
		event.field_count = values_read_message(&r->values, event.type, body);
	} else if (event.kind == EVENT_LOSS) {
		const struct loss *loss = body.data;
		event.lost = loss->count;
		event.is_track_loss = loss->is_of_track;
		event.time = MAX(event.time, r->latest); // a loss may have no time of its own
	} else {
		read_track_event(r, body, &event);
	}
	event.values = r->values.items;
	if (event.tid != NO_TID)
		event.thread = threads_get(&r->facts.threads, event.tid, event.cpu);
	if (event.thread)
		event.thread->was_seen = true;
	if (event.type && event.type->role)
		threads_follow(&r->facts.threads, &event);
	r->latest = event.time;
	if (event.kind != EVENT_LOSS)
		r->count++;
	r->is_stopped = !r->consumer->take(r->consumer, &r->facts, &event);
}

static void emit_until(struct event_reader *r, uint64_t time)
{
	for (const struct record *record;
	     !r->is_stopped && (record = sorter_take(&r->sorter, time));)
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
	if (r->decoder.complete_until)
		emit_until(r, r->decoder.complete_until);
	r->decoder.complete_until = 0;
	return !r->is_stopped && !r->sorter.error;
}

static uint64_t prescan_packet(struct packet_sink *sink, struct span packet)
{
	struct event_reader *r = (struct event_reader *)sink;
	uint64_t unreadable = r->facts.unreadable;
	uint64_t time = decoder_add(&r->prescanner, packet);
	r->facts.unreadable = unreadable; // the second pass counts the same damage
	return time;
}

struct event_reader *event_reader_create(struct event_consumer *consumer)
{
	struct event_reader *r = xcalloc(1, sizeof(*r));
	r->sink.write = write_packet;
	r->consumer = consumer;
	r->prescanner.facts = r->decoder.facts = &r->facts;
	r->decoder.sorter = &r->sorter;
	return r;
}

void event_reader_destroy(struct event_reader *r)
{
	if (!r)
		return;
	decoder_deinit(&r->prescanner);
	decoder_deinit(&r->decoder);
	sorter_deinit(&r->sorter);
	values_deinit(&r->values);
	open_slices_deinit(&r->slices);
	buffer_deinit(&r->packet);
	free(r->facts.release);
	free(r->facts.machine);
	threads_deinit(&r->facts.threads);
	event_types_deinit(&r->facts.types);
	map_free_pointers(&r->facts.tracks);
	strings_deinit(&r->facts.instances);
	free(r);
}

struct packet_consumer event_reader_input(struct event_reader *r)
{
	return (struct packet_consumer){ &r->sink, prescan_packet };
}

int event_reader_finish(struct event_reader *r, struct conversion *c, struct failure *err)
{
	emit_until(r, UINT64_MAX);
	if (r->facts.unreadable)
		conversion_damage(c,
				  "skipped %" PRIu64
				  " events or parts of packets that are damaged, or "
				  "past a limit",
				  r->facts.unreadable);
	if (r->values.was_cut)
		conversion_damage(c, "an event's values after the first %d are left out",
				  VALUES_MAX);
	if (r->facts.threads.is_full)
		conversion_damage(c, "threads after the first %d have no names or times",
				  THREADS_MAX);
	if (r->sorter.error)
		*err = r->sorter.failure;
	return r->sorter.error;
}

struct trace_facts *event_reader_facts(struct event_reader *r)
{
	return &r->facts;
}

uint64_t event_reader_count(const struct event_reader *r)
{
	return r->count;
}
