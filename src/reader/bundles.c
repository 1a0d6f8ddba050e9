// A bundle holds the events of one CPU in up to three streams, each in the order of time: ordinary
// events, compact sched_switch and compact sched_waking. This merges them, and rewrites each
// compact event as an ordinary message.
#include "reader/bundles.h"

#include "base/cleanup.h"
#include "ftrace/translate/known_events.h"
#include "trace_numbers.h"
#include "wire/fast_reader.h"
#include "wire/writer.h"

enum {
	MAX_COLUMNS = 5,
	// Room for the message of a compact event, besides the task's name.
	COMPACT_BODY_BYTES = 7 * (1 + VARINT_MAX_SIZE) + 16,
	MAX_NAMES = 1 << 18, // in the intern table of one bundle
};

// The columns of compact events. Each is a packed field with one varint for each event.
enum {
	TIME, // as the difference to the previous row
	NAME, // as an index into the bundle's intern table
	PID,
	PRIORITY,
	STATE_OR_CPU // prev_state of a switch, target_cpu of a waking
};

// A cursor over the compact events of one kind.
struct rows {
	struct span columns[MAX_COLUMNS]; // what is left of each
	uint64_t values[MAX_COLUMNS];	  // the current row, with its absolute time
	bool has_row;
};

struct bundle {
	struct decoder *decoder;
	struct cpu_state *cpu;
	struct record record;
	uint64_t to_boot; // added to the bundle's times to put them on the timeline
	const void *end;  // of the bundle's bytes
	struct rows switches, wakings;
	const struct event_type *switch_type, *waking_type;
	size_t name_count;
	struct span waking_flags, contexts; // what is left of these columns
	uint64_t next_context;		    // how many ordinary events come before the next change
	uint8_t context;		    // of the latest ordinary event
	uint8_t switch_context;		    // of every compact switch: CONTEXT_IS_KNOWN, or 0
	bool may_infer; // a compact event's running task is that of the switch before
};

// The fields' numbers are those of protos/ftrace_events.tsv, which cannot change.
enum {
	SWITCH_PREV_PID = 2,
	SWITCH_PREV_PRIO,
	SWITCH_PREV_STATE,
	SWITCH_NEXT_COMM,
	SWITCH_NEXT_PID,
	SWITCH_NEXT_PRIO,
	WAKING_COMM = 1,
	WAKING_PID,
	WAKING_PRIO,
	WAKING_SUCCESS,
	WAKING_TARGET_CPU,
};

static ALWAYS_INLINE void next_row(struct bundle *b, struct rows *rows)
{
	uint64_t time = rows->values[TIME];
	bool has_time = rows->columns[TIME].size;
	rows->has_row = true;
	for (int i = 0; i < MAX_COLUMNS; i++)
		rows->has_row &= wire_take_varint(&rows->columns[i], &rows->values[i]);
	rows->values[TIME] += time;
	if (rows->values[NAME] >= b->name_count)
		rows->has_row = false;
	if (has_time && !rows->has_row)
		b->decoder->facts->unreadable++;
}

static ALWAYS_INLINE const struct event_type *numbered_type(struct decoder *d, uint32_t number)
{
	const struct event_type *type = map_get_pointer(&d->sequence->types, number);
	if (UNLIKELY(!type)) {
		type = event_types_numbered(&d->facts->types, number, NO_BYTES);
		decoder_set_type(d, number, type);
	}
	return type;
}

static const struct event_type *known_type(struct decoder *d, const char *name)
{
	return numbered_type(d, known_event_find("sched", name)->number);
}

// Our producer writes a compact event only if its running task is the next_pid of the switch
// before, and its bundles can be told by their descriptor of sched_switch. Other producers write
// compact events even where a filter has removed the switches between them.
static bool may_infer(const struct bundle *b)
{
	const struct scope *scope = &b->decoder->machine->host->scope;
	if (b->switch_type->descriptor.size)
		return true;
	AUTO_FREE char *filter = scope_filter_of(scope, "sched", "sched_switch");
	return !filter && !scope->tids.count;
}

static void open_compact(struct bundle *b, struct span compact)
{
	struct decoder *d = b->decoder;
#define COLUMN(name) [FTRACE_EVENT_BUNDLE_COMPACT_SCHED_##name]
	struct span *columns[] = {
		COLUMN(SWITCH_TIMESTAMP) = &b->switches.columns[TIME],
		COLUMN(SWITCH_NEXT_COMM_INDEX) = &b->switches.columns[NAME],
		COLUMN(SWITCH_NEXT_PID) = &b->switches.columns[PID],
		COLUMN(SWITCH_NEXT_PRIO) = &b->switches.columns[PRIORITY],
		COLUMN(SWITCH_PREV_STATE) = &b->switches.columns[STATE_OR_CPU],
		COLUMN(WAKING_TIMESTAMP) = &b->wakings.columns[TIME],
		COLUMN(WAKING_COMM_INDEX) = &b->wakings.columns[NAME],
		COLUMN(WAKING_PID) = &b->wakings.columns[PID],
		COLUMN(WAKING_PRIO) = &b->wakings.columns[PRIORITY],
		COLUMN(WAKING_COMMON_FLAGS) = &b->waking_flags,
		COLUMN(WAKING_TARGET_CPU) = &b->wakings.columns[STATE_OR_CPU],
	};
#undef COLUMN
	FOR_EACH_FIELD(field, compact) {
		if (field->number < ARRAY_SIZE(columns) && columns[field->number])
			*columns[field->number] = field->bytes;
		if (field->number != FTRACE_EVENT_BUNDLE_COMPACT_SCHED_INTERN_TABLE ||
		    b->name_count == MAX_NAMES)
			continue;
		if (b->name_count == d->name_capacity)
			*APPEND(d->names, d->name_capacity) = NO_BYTES;
		d->names[b->name_count++] = field->bytes;
	}
	b->switch_type = known_type(d, "sched_switch");
	b->waking_type = known_type(d, "sched_waking");
	if (!b->switch_type || !b->waking_type) {
		d->facts->unreadable++;
		return;
	}
	b->may_infer = may_infer(b);
	next_row(b, &b->switches);
	next_row(b, &b->wakings);
}

static ALWAYS_INLINE uint8_t *put_number(uint8_t *out, uint32_t number, uint64_t value)
{
	*out = (uint8_t)WIRE_TAG(number, WIRE_VARINT);
	return varint_put_small(out + 1, value);
}

static ALWAYS_INLINE uint8_t *put_text(uint8_t *out, uint32_t number, struct span text)
{
	*out = (uint8_t)WIRE_TAG(number, WIRE_DELIMITED);
	out = varint_put_small(out + 1, text.size);
	return text.size ? mempcpy(out, text.data, text.size) : out;
}

static ALWAYS_INLINE uint32_t record_type(const struct event_type *type, uint8_t context)
{
	return (RECORD_FIRST_KERNEL + type->index) | (uint32_t)context << RECORD_CONTEXT_SHIFT;
}

// Takes the next value of a column of common_flags.
static ALWAYS_INLINE uint8_t take_context(struct span *column)
{
	uint64_t flags;
	return wire_take_varint(column, &flags)
		       ? (uint8_t)(CONTEXT_IS_KNOWN | (flags & CONTEXT_BITS))
		       : 0;
}

static void find_next_context(struct bundle *b)
{
	if (!wire_take_varint(&b->contexts, &b->next_context))
		b->next_context = UINT64_MAX;
}

// A compact event does not say which task was running, so that is taken from the previous switch.
// The task's name is left to threads_follow, which also knows of renames.
static void add_compact(struct bundle *b, struct rows *rows)
{
	bool is_switch = rows == &b->switches;
	const uint64_t *row = rows->values;
	struct span name = b->decoder->names[row[NAME]];
	b->record.time = row[TIME] + b->to_boot;
	b->record.type = is_switch ? record_type(b->switch_type, b->switch_context)
				   : record_type(b->waking_type, take_context(&b->waking_flags));
	b->cpu->knows_task &= b->may_infer;
	b->record.tid = b->cpu->knows_task ? (uint32_t)b->cpu->tid : NO_TID;
	uint8_t *out = sorter_open(b->decoder->sorter, &b->record, COMPACT_BODY_BYTES + name.size);
	if (is_switch) {
		if (b->cpu->knows_task) {
			out = put_number(out, SWITCH_PREV_PID, b->cpu->tid);
			out = put_number(out, SWITCH_PREV_PRIO, b->cpu->priority);
		}
		out = put_number(out, SWITCH_PREV_STATE, row[STATE_OR_CPU]);
		out = put_text(out, SWITCH_NEXT_COMM, name);
		out = put_number(out, SWITCH_NEXT_PID, row[PID]);
		out = put_number(out, SWITCH_NEXT_PRIO, row[PRIORITY]);
		b->cpu->tid = row[PID];
		b->cpu->priority = row[PRIORITY];
		b->cpu->knows_task = true;
	} else {
		out = put_text(out, WAKING_COMM, name);
		out = put_number(out, WAKING_PID, row[PID]);
		out = put_number(out, WAKING_PRIO, row[PRIORITY]);
		if (UNLIKELY(b->waking_type->has_success))
			out = put_number(out, WAKING_SUCCESS, 1);
		out = put_number(out, WAKING_TARGET_CPU, row[STATE_OR_CPU]);
	}
	sorter_close(b->decoder->sorter, out);
	next_row(b, rows);
}

// Adds the compact events before `time`, or all that are left if `is_last`. Among rows of equal
// time a switch comes last, because a waking belongs to the task that it switches out.
static ALWAYS_INLINE void add_compact_before(struct bundle *b, uint64_t time, bool is_last)
{
	while (b->switches.has_row || b->wakings.has_row) {
		struct rows *rows = &b->wakings;
		if (!rows->has_row ||
		    (b->switches.has_row && b->switches.values[TIME] < rows->values[TIME]))
			rows = &b->switches;
		if (rows->values[TIME] >= time && !is_last)
			return;
		add_compact(b, rows);
	}
}

// The descriptor's type for a value field of GenericFtraceEvent.Field.
static uint64_t generic_field_type(uint32_t number)
{
	if (number == GENERIC_FTRACE_EVENT_FIELD_STR_VALUE)
		return FIELD_DESCRIPTOR_PROTO_TYPE_STRING;
	if (number == GENERIC_FTRACE_EVENT_FIELD_INT_VALUE)
		return FIELD_DESCRIPTOR_PROTO_TYPE_INT64;
	return FIELD_DESCRIPTOR_PROTO_TYPE_UINT64;
}

// Rewrites a GenericFtraceEvent, the old self-described form that names each field in each event,
// as the newer form: a descriptor, and a message of numbered fields that replaces *body.
static const struct event_type *rewrite_generic(struct decoder *d, struct span *body)
{
	d->scratch.size = d->descriptor.size = 0;
	wire_span(&d->descriptor, DESCRIPTOR_PROTO_NAME,
		  wire_get_bytes(*body, GENERIC_FTRACE_EVENT_EVENT_NAME));
	uint32_t number = 0;
	FOR_EACH_NUMBERED(field, *body, GENERIC_FTRACE_EVENT_FIELD) {
		if (++number > TYPE_MAX_FIELDS)
			break;
		size_t begun = wire_begin(&d->descriptor, DESCRIPTOR_PROTO_FIELD);
		wire_uint(&d->descriptor, FIELD_DESCRIPTOR_PROTO_NUMBER, number);
		FOR_EACH_FIELD(part, field->bytes) {
			if (part->number == GENERIC_FTRACE_EVENT_FIELD_NAME) {
				wire_span(&d->descriptor, FIELD_DESCRIPTOR_PROTO_NAME, part->bytes);
				continue;
			}
			wire_uint(&d->descriptor, FIELD_DESCRIPTOR_PROTO_TYPE,
				  generic_field_type(part->number));
			if (part->number == GENERIC_FTRACE_EVENT_FIELD_STR_VALUE)
				wire_span(&d->scratch, number, part->bytes);
			else
				wire_uint(&d->scratch, number, part->value);
		}
		wire_end(&d->descriptor, begun);
	}
	*body = span_of(&d->scratch);
	return event_types_described(&d->facts->types, NO_BYTES, span_of(&d->descriptor));
}

// Replaces each id of an interned kernel symbol with a field that holds the symbol's name. If the
// event has such a field of its own, that comes later in the message, and so wins.
static struct span name_functions(struct decoder *d, const struct event_type *type,
				  struct span body)
{
	struct buffer *out = &d->descriptor; // the body may be in the scratch buffer
	out->size = 0;
	FOR_EACH_FIELD(stored, body) {
		const struct type_field *field = type_field_numbered(type, stored->number);
		struct span name = NO_BYTES;
		if (field && field->symbol_number && out->size <= PLAN_MAX_EVENT_BYTES)
			name = decoder_interned(d, INTERNED_DATA_KERNEL_SYMBOLS,
						MIN(stored->value, UINT32_MAX));
		if (name.data)
			wire_span(out, field->symbol_number, name);
		else
			buffer_append(out, stored->whole.data, stored->whole.size);
	}
	return span_of(out);
}

static ALWAYS_INLINE const struct event_type *type_of(struct decoder *d, uint32_t number,
						      struct span *body)
{
	return UNLIKELY(number == FTRACE_EVENT_GENERIC) ? rewrite_generic(d, body)
							: numbered_type(d, number);
}

static void add_event(struct bundle *b, struct span event)
{
	struct decoder *d = b->decoder;
	uint64_t time = 0, tid = NO_TID;
	uint32_t number = 0;
	struct span body = NO_BYTES;
	if (UNLIKELY(!b->next_context)) {
		b->context = take_context(&b->contexts);
		find_next_context(b);
	}
	b->next_context--;
	// Producers write these two fields first. The loop takes them in any other order.
	fast_take_uint(&event, b->end, FTRACE_EVENT_TIMESTAMP, &time);
	fast_take_uint(&event, b->end, FTRACE_EVENT_PID, &tid);
	for (struct wire_field field; fast_take_field_within(&event, b->end, &field);) {
		if (field.number == FTRACE_EVENT_TIMESTAMP) {
			time = field.value;
		} else if (field.number == FTRACE_EVENT_PID) {
			tid = field.value;
		} else if (field.type == WIRE_DELIMITED) {
			number = field.number;
			body = field.bytes;
		}
	}
	// Of events with the same time, our producer makes only the first ones compact. So in its
	// bundles, rows of this very time come first too.
	add_compact_before(b, time + (b->switch_type && b->switch_type->descriptor.size), false);
	const struct event_type *type = number && !event.size ? type_of(d, number, &body) : NULL;
	if (UNLIKELY(!type)) {
		d->facts->unreadable++;
		return;
	}
	if (type->has_symbols && d->sequence->interned.count)
		body = name_functions(d, type, body);
	if (type->role == ROLE_SWITCH)
		d->facts->origins[b->record.origin]->has_switches = true;
	if (type->role == ROLE_SWITCH && type->number) {
		b->cpu->knows_task = true;
		b->cpu->tid = wire_get_uint(body, SWITCH_NEXT_PID);
		b->cpu->priority = wire_get_uint(body, SWITCH_NEXT_PRIO);
	}
	b->record.time = time + b->to_boot;
	b->record.type = record_type(type, b->context);
	b->record.tid = (uint32_t)tid;
	sorter_add(d->sorter, &b->record, body);
}

#define ENTRY(name) FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_##name

static void add_descriptor(struct decoder *d, struct span entry)
{
	decoder_set_type(d, wire_get_uint(entry, ENTRY(FIELD_ID)),
			 event_types_described(&d->facts->types,
					       wire_get_bytes(entry, ENTRY(GROUP_NAME)),
					       wire_get_bytes(entry, ENTRY(EVENT_DESCRIPTOR))));
}

static void add_extra_fields(struct decoder *d, struct span entry)
{
	uint32_t number = (uint32_t)wire_get_uint(entry, ENTRY(FIELD_ID));
	if (number)
		decoder_set_type(
			d, number,
			event_types_numbered(&d->facts->types, number,
					     wire_get_bytes(entry, ENTRY(EVENT_DESCRIPTOR))));
}

// The fields of a bundle that apply to all its events. They may follow the events, so they are read
// in a pass of their own.
struct header {
	// The integer fields, by their numbers.
	uint64_t numbers[FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP + 1];
	uint64_t lost;
	struct span first_event, compact, contexts;
};

// Returns false if the bundle is malformed.
static bool read_header(struct decoder *d, struct span rest, struct header *header)
{
	for (struct wire_field field; fast_take_field(&rest, &field);) {
		if (field.number == FTRACE_EVENT_BUNDLE_EVENT) {
			if (!header->first_event.data)
				header->first_event = field.bytes;
			while (fast_take_short_bytes(&rest, FTRACE_EVENT_BUNDLE_EVENT,
						     &field.bytes))
				continue;
		} else if (field.number == FTRACE_EVENT_BUNDLE_COMPACT_SCHED) {
			header->compact = field.bytes;
		} else if (field.number == FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTORS) {
			if (d->sorter)
				add_descriptor(d, field.bytes);
		} else if (field.number == FTRACE_EVENT_BUNDLE_EXTRA_FIELD_DESCRIPTORS) {
			if (d->sorter)
				add_extra_fields(d, field.bytes);
		} else if (field.number == FTRACE_EVENT_BUNDLE_INTERRUPT_CONTEXTS) {
			header->contexts = field.bytes;
		} else if (field.number == FTRACE_EVENT_BUNDLE_LOST_EVENT_COUNT) {
			header->lost = field.value;
		} else if (field.number < ARRAY_SIZE(header->numbers)) {
			header->numbers[field.number] = field.value;
		}
	}
	return !rest.size;
}

// What to add to a bundle's times for the boot clock. Also notes a clock of unknown ticks.
static uint64_t offset_to_boot(struct decoder *d, const uint64_t *numbers)
{
	uint64_t clock = numbers[FTRACE_EVENT_BUNDLE_FTRACE_CLOCK];
	if (clock == FTRACE_CLOCK_UNKNOWN && !numbers[FTRACE_EVENT_BUNDLE_BOOT_TIMESTAMP])
		d->machine->counts_ticks = true;
	if (clock && numbers[FTRACE_EVENT_BUNDLE_BOOT_TIMESTAMP])
		return numbers[FTRACE_EVENT_BUNDLE_BOOT_TIMESTAMP] -
		       numbers[FTRACE_EVENT_BUNDLE_FTRACE_TIMESTAMP];
	if (clock == FTRACE_CLOCK_MONO_RAW)
		return decoder_boot_time(d, BUILTIN_CLOCK_MONOTONIC_RAW, 0);
	return 0;
}

static ALWAYS_INLINE bool take_event(struct span *rest, struct span *event)
{
	if (LIKELY(fast_take_short_bytes(rest, FTRACE_EVENT_BUNDLE_EVENT, event)))
		return true;
	for (struct wire_field field; fast_take_field(rest, &field);) {
		*event = field.bytes;
		if (field.number == FTRACE_EVENT_BUNDLE_EVENT)
			return true;
	}
	return false;
}

// Adds a gap that begins at the CPU's latest event, or else at the sequence's first.
static void add_gap(struct bundle *b, uint64_t until, uint64_t last_missing)
{
	const struct cpu_state *cpu = b->cpu;
	struct record record = b->record;
	record.type = RECORD_GAP;
	record.time = cpu->last_time ? cpu->last_time + cpu->to_timeline
				     : b->decoder->sequence->first_time;
	record.time = MIN(record.time, b->record.time);
	sorter_add(b->decoder->sorter, &record,
		   (struct span){ &(struct gap_record){ until, last_missing },
				  sizeof(struct gap_record) });
}

// A bundle says where the CPU's bundle before it ended. If that one is not here, it was
// overwritten, lost, or is in another file.
static void check_continuity(struct bundle *b, uint64_t previous_end)
{
	struct decoder *d = b->decoder;
	if (previous_end <= b->cpu->last_time)
		return;
	uint64_t key = stream_end_key(d->machine, b->record.cpu, previous_end);
	struct origin *origin = d->facts->origins[b->record.origin];
	// Two writers may share a sequence, and then a bundle can name a later end than its own
	// start.
	if (previous_end + b->to_boot > b->record.time)
		return;
	if (!b->cpu->last_time && !origin->continues)
		origin->continues = key;
	if (b->cpu->last_time && d->facts->part_count > 1)
		map_set(&d->facts->stream_ends,
			stream_end_key(d->machine, b->record.cpu, b->cpu->last_time), true);
	b->cpu->knows_task = false;
	add_gap(b, previous_end + b->to_boot, key);
}

static void note_times(struct bundle *b, uint64_t first)
{
	struct origin *origin = b->decoder->facts->origins[b->record.origin];
	origin->has_bundles = true;
	origin->first_time = MIN(origin->first_time, first);
	origin->last_time = MAX(origin->last_time, b->record.time);
	b->cpu->last_time = MAX(b->cpu->last_time, b->record.time - b->to_boot);
	b->cpu->to_timeline = b->to_boot;
}

void decode_bundle(struct decoder *d, struct span bundle)
{
	struct header header = { 0 };
	bool is_whole = read_header(d, bundle, &header);
	uint64_t cpu = header.numbers[FTRACE_EVENT_BUNDLE_CPU];
	struct bundle b = {
		.decoder = d,
		.cpu = decoder_cpu(d, cpu),
		.record = { .tid = NO_TID, .cpu = (uint16_t)cpu, .origin = d->sequence->origin },
		.end = span_end(bundle),
		.to_boot = offset_to_boot(d, header.numbers) + d->machine->to_timeline
	};
	// A malformed bundle is skipped whole, because the CPU's number may be in the damaged part.
	if (!b.cpu || !is_whole) {
		d->facts->unreadable++;
		return;
	}
	b.contexts = header.contexts;
	b.context = b.switch_context = header.contexts.data ? CONTEXT_IS_KNOWN : 0;
	find_next_context(&b);
	if (header.compact.data)
		open_compact(&b, header.compact);

	uint64_t first = UINT64_MAX;
	if (header.first_event.data)
		first = wire_get_uint(header.first_event, FTRACE_EVENT_TIMESTAMP);
	if (b.switches.has_row)
		first = MIN(first, b.switches.values[TIME]);
	if (b.wakings.has_row)
		first = MIN(first, b.wakings.values[TIME]);
	uint64_t previous_end = header.numbers[FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP];
	bool has_events = first != UINT64_MAX,
	     has_loss = header.numbers[FTRACE_EVENT_BUNDLE_LOST_EVENTS];
	first = (has_events ? first : previous_end) + b.to_boot;
	if (has_events && !d->sequence->first_time)
		d->sequence->first_time = first;
	if (has_events) // a gap's record has the time of the gap's start, which is earlier
		d->earliest =
			has_loss && previous_end ? MIN(first, previous_end + b.to_boot) : first;
	if (!d->sorter)
		return;

	b.record.time = first;
	if (has_events)
		check_continuity(&b, previous_end);
	b.cpu->is_in_gap |= has_loss;
	if (b.cpu->is_in_gap && has_events)
		add_gap(&b, first, 0);
	b.cpu->is_in_gap &= !has_events;
	if (has_loss) {
		b.cpu->knows_task = false;
		decoder_add_loss(d, b.record, (struct loss){ .count = header.lost });
	}
	if (b.switches.has_row)
		d->facts->origins[b.record.origin]->has_switches = true;
	if (header.first_event.data)
		for (struct span event; take_event(&bundle, &event);)
			add_event(&b, event);
	add_compact_before(&b, 0, true);
	d->sequence->latest = b.record.time;
	if (has_events)
		note_times(&b, first);
}
