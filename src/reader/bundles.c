// A bundle holds the events of one CPU in up to three streams, each in the order of time: ordinary
// events, compact sched_switch and compact sched_waking. This merges them, and rewrites each
// compact event as an ordinary message.
#include "reader/bundles.h"

#include "ftrace/translate/known_events.h"
#include "trace_numbers.h"
#include "wire/fast_reader.h"
#include "wire/writer.h"

enum {
	MAX_COLUMNS = 5,
	COMPACT_BODY_BYTES = 7 * (1 + VARINT_MAX_SIZE) + 16, // besides the name
	MAX_DESCRIBED = 1 << 18,
};

// The rows of one kind of compact event. The first column has the times, the second the names.
struct rows {
	struct span columns[MAX_COLUMNS];
	uint64_t values[MAX_COLUMNS];
	bool has_row;
};

enum {
	TIME,
	NAME,
	PID,
	PRIORITY,
	STATE_OR_CPU
};

struct bundle {
	struct decoder *decoder;
	struct cpu_state *cpu;
	struct record record;
	uint64_t to_boot;
	const void *end;
	struct rows switches, wakings;
	const struct event_type *switch_type, *waking_type;
	size_t name_count;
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
	WAKING_TARGET_CPU = 5,
};

static ALWAYS_INLINE void next_row(struct bundle *b, struct rows *rows)
{
	uint64_t time = rows->values[TIME];
	bool is_due = rows->columns[TIME].size;
	rows->has_row = true;
	for (int i = 0; i < MAX_COLUMNS; i++)
		rows->has_row &= wire_take_varint(&rows->columns[i], &rows->values[i]);
	rows->values[TIME] += time;
	rows->has_row &= rows->values[NAME] < b->name_count;
	b->decoder->facts->unreadable += is_due && !rows->has_row;
}

static const struct event_type *known_type(struct decoder *d, const char *name)
{
	return event_types_numbered(&d->facts->types, known_event_find("sched", name)->number);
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
		COLUMN(WAKING_TARGET_CPU) = &b->wakings.columns[STATE_OR_CPU],
	};
#undef COLUMN
	FOR_EACH_FIELD(field, compact) {
		if (field->number < ARRAY_SIZE(columns) && columns[field->number])
			*columns[field->number] = field->bytes;
		if (field->number != FTRACE_EVENT_BUNDLE_COMPACT_SCHED_INTERN_TABLE ||
		    b->name_count == MAX_DESCRIBED)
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

// The task that was running comes from the switch before. Its name is left to the reader, which
// also knows of renames.
static void add_compact(struct bundle *b, struct rows *rows)
{
	bool is_switch = rows == &b->switches;
	const uint64_t *row = rows->values;
	struct span name = b->decoder->names[row[NAME]];
	b->record.time = row[TIME] + b->to_boot;
	b->record.type = RECORD_FIRST_KERNEL + (is_switch ? b->switch_type : b->waking_type)->index;
	b->record.tid = b->cpu->knows_task ? (uint32_t)b->cpu->tid : NO_TID;
	uint8_t *out = sorter_open(b->decoder->sorter, &b->record, COMPACT_BODY_BYTES + name.size);
	if (is_switch) {
		if (b->cpu->knows_task) {
			out = put_number(out, SWITCH_PREV_PID, b->cpu->tid);
			out = put_number(out, SWITCH_PREV_PRIO, b->cpu->priority);
		}
		out = put_number(out, SWITCH_PREV_STATE, row[STATE_OR_CPU]);
		out = put_text(out, SWITCH_NEXT_COMM, name);
		out = put_number(out, SWITCH_NEXT_PID, b->cpu->tid = row[PID]);
		out = put_number(out, SWITCH_NEXT_PRIO, b->cpu->priority = row[PRIORITY]);
		b->cpu->knows_task = true;
	} else {
		out = put_text(out, WAKING_COMM, name);
		out = put_number(out, WAKING_PID, row[PID]);
		out = put_number(out, WAKING_PRIO, row[PRIORITY]);
		out = put_number(out, WAKING_TARGET_CPU, row[STATE_OR_CPU]);
	}
	sorter_close(b->decoder->sorter, out);
	next_row(b, rows);
}

// Of equal times, the switch is taken last: what happens on a CPU leads up to it.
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

// Gives the fields of the old self-described form numbers, as the newer form has them.
static const struct event_type *number_generic(struct decoder *d, struct span *body)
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
			bool is_text = part->number == GENERIC_FTRACE_EVENT_FIELD_STR_VALUE;
			wire_uint(&d->descriptor, FIELD_DESCRIPTOR_PROTO_TYPE,
				  is_text ? FIELD_DESCRIPTOR_PROTO_TYPE_STRING
				  : part->number == GENERIC_FTRACE_EVENT_FIELD_INT_VALUE
					  ? FIELD_DESCRIPTOR_PROTO_TYPE_INT64
					  : FIELD_DESCRIPTOR_PROTO_TYPE_UINT64);
			if (is_text)
				wire_span(&d->scratch, number, part->bytes);
			else
				wire_uint(&d->scratch, number, part->value);
		}
		wire_end(&d->descriptor, begun);
	}
	*body = span_of(&d->scratch);
	return event_types_described(&d->facts->types, NO_BYTES, span_of(&d->descriptor));
}

// Puts each function's name in the place of its id. A name that the event has comes later, and
// wins.
static struct span name_functions(struct decoder *d, const struct event_type *type,
				  struct span body)
{
	struct buffer *out = &d->descriptor; // the body may be in the scratch buffer
	out->size = 0;
	FOR_EACH_FIELD(stored, body) {
		const struct type_field *field = type_field_numbered(type, stored->number);
		struct span name =
			field && field->symbol_number && out->size <= PLAN_MAX_EVENT_BYTES
				? decoder_interned(d, INTERNED_DATA_KERNEL_SYMBOLS,
						   MIN(stored->value, UINT32_MAX))
				: NO_BYTES;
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
	const struct event_type *type = map_get_pointer(&d->types, number);
	if (LIKELY(type))
		return type;
	if (number == FTRACE_EVENT_GENERIC)
		return number_generic(d, body);
	type = event_types_numbered(&d->facts->types, number);
	if (type)
		map_set(&d->types, number, (uintptr_t)type);
	return type;
}

static void add_event(struct bundle *b, struct span event)
{
	struct decoder *d = b->decoder;
	uint64_t time = 0, tid = NO_TID;
	uint32_t number = 0;
	struct span body = NO_BYTES;
	// Every producer starts with these two.
	take_number_field(&event, b->end, FTRACE_EVENT_TIMESTAMP, &time);
	take_number_field(&event, b->end, FTRACE_EVENT_PID, &tid);
	for (struct wire_field field; take_field_within(&event, b->end, &field);) {
		if (field.number == FTRACE_EVENT_TIMESTAMP) {
			time = field.value;
		} else if (field.number == FTRACE_EVENT_PID) {
			tid = field.value;
		} else if (field.type == WIRE_DELIMITED) {
			number = field.number;
			body = field.bytes;
		}
	}
	add_compact_before(b, time, false);
	const struct event_type *type = number && !event.size ? type_of(d, number, &body) : NULL;
	if (UNLIKELY(!type)) {
		d->facts->unreadable++;
		return;
	}
	if (type->has_symbols && d->sequence->interned.count)
		body = name_functions(d, type, body);
	if (type->role == ROLE_SWITCH && !type->descriptor.size) {
		b->cpu->knows_task = true;
		b->cpu->tid = wire_get_uint(body, SWITCH_NEXT_PID);
		b->cpu->priority = wire_get_uint(body, SWITCH_NEXT_PRIO);
	}
	b->record.time = time + b->to_boot;
	b->record.type = RECORD_FIRST_KERNEL + type->index;
	b->record.tid = (uint32_t)tid;
	sorter_add(d->sorter, &b->record, body);
}

static void add_descriptor(struct decoder *d, struct span entry)
{
#define FIELD(name) FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTOR_##name
	const struct event_type *type =
		event_types_described(&d->facts->types, wire_get_bytes(entry, FIELD(GROUP_NAME)),
				      wire_get_bytes(entry, FIELD(EVENT_DESCRIPTOR)));
	if (type && d->types.count < MAX_DESCRIBED)
		map_set(&d->types, wire_get_uint(entry, FIELD(FIELD_ID)), (uintptr_t)type);
#undef FIELD
}

// What a bundle says of all its events, which may come after them.
struct heading {
	uint64_t numbers[FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP + 1], lost;
	struct span first_event, compact;
};

static bool read_heading(struct decoder *d, struct span rest, struct heading *heading)
{
	for (struct wire_field field; take_field_quickly(&rest, &field);) {
		if (field.number == FTRACE_EVENT_BUNDLE_EVENT) {
			if (!heading->first_event.data)
				heading->first_event = field.bytes;
			while (take_short_bytes(&rest, FTRACE_EVENT_BUNDLE_EVENT, &field.bytes))
				continue;
		} else if (field.number == FTRACE_EVENT_BUNDLE_COMPACT_SCHED) {
			heading->compact = field.bytes;
		} else if (field.number == FTRACE_EVENT_BUNDLE_GENERIC_EVENT_DESCRIPTORS) {
			if (d->sorter)
				add_descriptor(d, field.bytes);
		} else if (field.number == FTRACE_EVENT_BUNDLE_LOST_EVENT_COUNT) {
			heading->lost = field.value;
		} else if (field.number < ARRAY_SIZE(heading->numbers)) {
			heading->numbers[field.number] = field.value;
		}
	}
	return !rest.size;
}

static uint64_t distance_to_boot(struct decoder *d, const uint64_t *numbers)
{
	uint64_t clock = numbers[FTRACE_EVENT_BUNDLE_FTRACE_CLOCK];
	if (clock && numbers[FTRACE_EVENT_BUNDLE_BOOT_TIMESTAMP])
		return numbers[FTRACE_EVENT_BUNDLE_BOOT_TIMESTAMP] -
		       numbers[FTRACE_EVENT_BUNDLE_FTRACE_TIMESTAMP];
	return clock == FTRACE_CLOCK_MONO_RAW ? decoder_boot_time(d, BUILTIN_CLOCK_MONOTONIC_RAW, 0)
					      : 0;
}

static ALWAYS_INLINE bool take_event(struct span *rest, struct span *event)
{
	if (LIKELY(take_short_bytes(rest, FTRACE_EVENT_BUNDLE_EVENT, event)))
		return true;
	for (struct wire_field field; take_field_quickly(rest, &field);) {
		*event = field.bytes;
		if (field.number == FTRACE_EVENT_BUNDLE_EVENT)
			return true;
	}
	return false;
}

void decode_bundle(struct decoder *d, struct span bundle)
{
	struct heading heading = { 0 };
	bool is_whole = read_heading(d, bundle, &heading);
	uint64_t cpu = heading.numbers[FTRACE_EVENT_BUNDLE_CPU];
	struct bundle b = { .decoder = d,
			    .cpu = decoder_cpu(d, cpu),
			    .record = { .tid = NO_TID,
					.cpu = (uint16_t)cpu,
					.instance = d->sequence->instance },
			    .end = span_end(bundle),
			    .to_boot = distance_to_boot(d, heading.numbers) };
	// Damage may have taken the CPU's number with it.
	d->facts->unreadable += !b.cpu || !is_whole;
	if (!b.cpu || !is_whole)
		return;
	if (heading.compact.data)
		open_compact(&b, heading.compact);

	uint64_t first = heading.first_event.data
				 ? wire_get_uint(heading.first_event, FTRACE_EVENT_TIMESTAMP)
				 : UINT64_MAX;
	first = b.switches.has_row ? MIN(first, b.switches.values[TIME]) : first;
	first = b.wakings.has_row ? MIN(first, b.wakings.values[TIME]) : first;
	if (first != UINT64_MAX)
		d->earliest = first + b.to_boot;
	else
		first = heading.numbers[FTRACE_EVENT_BUNDLE_PREVIOUS_BUNDLE_END_TIMESTAMP];
	if (!d->sorter)
		return;

	b.record.time = first + b.to_boot;
	if (heading.numbers[FTRACE_EVENT_BUNDLE_LOST_EVENTS]) {
		b.cpu->knows_task = false;
		decoder_add_loss(d, b.record, (struct loss){ heading.lost, false });
	}
	for (struct span event; heading.first_event.data && take_event(&bundle, &event);)
		add_event(&b, event);
	add_compact_before(&b, 0, true);
	d->sequence->latest = b.record.time;
}
