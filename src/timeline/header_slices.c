#include "timeline/header_slices.h"

#include "base/cleanup.h"
#include "base/hash.h"
#include "base/text.h"
#include "probe/header_markers.h"
#include "wire/writer.h"

enum {
	SCOPE_PAIR = 1 // the `pair` of all scopes; any other slice has the hash of its name
};

// From BEGIN on they are ends of slices, and from ASYNC_BEGIN on of slices across threads.
enum marker_kind {
	INSTANT,
	TRIGGER,
	COUNTER,
	BEGIN,
	END,
	SCOPE_BEGIN,
	SCOPE_END,
	ASYNC_BEGIN,
	ASYNC_END,
	KIND_COUNT
};

static const char *const kind_names[KIND_COUNT] = { "instant",	 "trigger",	"counter",
						    "begin",	 "end",		"scope_begin",
						    "scope_end", "async_begin", "async_end" };

// An annotation whose access has no size stands for a field that the event lacks.
struct header_listener {
	struct header_slices *owner;
	enum marker_kind kind;
	struct annotation scope, name, keys;
	struct annotation *values;
	size_t value_count;
	struct header_listener *next;
};

// `data` is NULL if the kernel could not read the string, as for a null pointer.
static struct span read_string(const struct annotation *field, struct page_record record)
{
	if (field->access.size != 4 || field->is_plain)
		return NO_BYTES;
	uint32_t locator = load_u32(record.data + field->access.offset, field->access.big_endian);
	size_t start = locator & 0xffff, size = locator >> 16;
	if (!size || start + size > record.size)
		return NO_BYTES;
	const char *text = (const char *)record.data + start;
	return (struct span){ text, strnlen(text, size) };
}

// A string that fills its share of HEADER_TEXT_BUDGET is taken for the end of a longer one. Its
// first UTF-8 character, which may not be whole, is replaced by an ellipsis.
static void append_string(const struct header_listener *listener, struct span text,
			  struct buffer *out)
{
	if (text.size && text.size == HEADER_TEXT_BUDGET / (listener->value_count + 1)) {
		buffer_printf(out, ANNOTATION_CUT_MARK);
		do
			text = span_from(text, 1);
		while (text.size && *(const uint8_t *)text.data >> 6 == 2);
	}
	buffer_append(out, text.data, text.size);
}

static void add_annotations(const struct header_listener *listener, struct page_record record,
			    struct buffer *out)
{
	struct span keys = read_string(&listener->keys, record);
	FOR_EACH(value, listener->values, listener->value_count) {
		const char *tab = keys.size ? memchr(keys.data, '\t', keys.size) : NULL;
		if (!tab)
			break;
		struct span key = { keys.data, (size_t)(tab - (const char *)keys.data) };
		struct span text = read_string(value, record);
		keys = span_from(keys, key.size + 1);
		bool is_repeated_id = listener->kind == ASYNC_END && value == listener->values;
		if ((!value->is_plain && !text.data) || is_repeated_id)
			continue;
		size_t begun = wire_begin(out, TRACK_EVENT_DEBUG_ANNOTATIONS);
		wire_span(out, DEBUG_ANNOTATION_NAME, key);
		if (!value->is_plain) {
			size_t string = wire_begin(out, DEBUG_ANNOTATION_STRING_VALUE);
			append_string(listener, text, out);
			wire_end(out, string);
		} else if (value->kind == DEBUG_ANNOTATION_DOUBLE_VALUE) {
			wire_fixed(out, value->kind, annotation_value(value, record.data), 8);
		} else {
			wire_uint(out, value->kind, annotation_value(value, record.data));
		}
		wire_end(out, begun);
	}
}

// The first value: a counter's, or the id of a slice across threads. A string gives a hash.
static uint64_t first_value(const struct header_listener *listener, struct page_record record)
{
	const struct annotation *value = listener->values;
	return value->is_plain ? annotation_value(value, record.data)
			       : hash_bytes(0, read_string(value, record));
}

// A program's slices need not nest with the calls that probes show, so beside those they get a
// track of their own.
static uint64_t track_of(const struct header_listener *listener, const struct timeline_event *event,
			 const char *name)
{
	struct tracks *tracks = listener->owner->mapper->tracks;
	if (listener->kind == COUNTER || listener->kind >= ASYNC_BEGIN)
		return tracks_named(
			tracks, tracks_of_process(tracks, event->tid), name,
			listener->kind == COUNTER ? 0 : first_value(listener, event->record),
			listener->kind == COUNTER);
	uint64_t thread = tracks_of_thread(tracks, event->tid, event->cpu);
	return listener->owner->mapper->has_calls
		       ? tracks_named(tracks, thread, "Markers", 0, false)
		       : thread;
}

// Returns the TRACK_EVENT_TYPE_* to write, or 0 for none.
static int pair_slice(const struct header_listener *listener, const struct timeline_event *event,
		      uint64_t track)
{
	struct slice_stacks *open = &listener->owner->mapper->open;
	const struct slice_stack *stack = slice_stacks_of(open, track);
	struct open_slice slice = { .pair = SCOPE_PAIR };
	if (listener->scope.is_plain)
		slice.value = annotation_value(&listener->scope, event->record.data);
	else
		slice.pair = hash_bytes(0, read_string(&listener->name, event->record));
	if (listener->kind == BEGIN || listener->kind == SCOPE_BEGIN ||
	    listener->kind == ASYNC_BEGIN) {
		if (listener->kind == ASYNC_BEGIN && stack->count)
			slice_stacks_end_above(open, 0, event->time, NULL);
		slice_stacks_push(open, slice, event->time);
		return TRACK_EVENT_TYPE_SLICE_BEGIN;
	}
	// A slice across threads is alone on its track. For an empty stack this gives SIZE_MAX.
	size_t at = listener->kind == ASYNC_END ? stack->count - 1
						: slice_stack_find(stack, slice.pair, slice.value);
	if (at != SIZE_MAX) {
		slice_stacks_pop(open, at, event->time);
		return TRACK_EVENT_TYPE_SLICE_END;
	}
	open->unpaired++;
	return listener->kind == SCOPE_END ? 0 : TRACK_EVENT_TYPE_INSTANT;
}

static void on_event(void *context, const struct timeline_event *event)
{
	const struct header_listener *listener = context;
	struct header_slices *slices = listener->owner;
	struct tracks *tracks = slices->mapper->tracks;
	slices->name.size = slices->fields.size = 0;
	append_string(listener, read_string(&listener->name, event->record), &slices->name);
	const char *name = buffer_text(&slices->name);
	uint64_t track = track_of(listener, event, name);
	if (listener->kind == COUNTER) {
		tracks_write_counter(tracks, event->time, track,
				     first_value(listener, event->record),
				     listener->values->kind == DEBUG_ANNOTATION_DOUBLE_VALUE);
		return;
	}
	int type = listener->kind >= BEGIN ? pair_slice(listener, event, track)
					   : TRACK_EVENT_TYPE_INSTANT;
	if (!type)
		return;
	if (type != TRACK_EVENT_TYPE_SLICE_END)
		wire_span(&slices->fields, TRACK_EVENT_NAME, span_of(&slices->name));
	add_annotations(listener, event->record, &slices->fields);
	if (listener->kind == TRIGGER)
		annotate_number(&slices->fields, "trigger", DEBUG_ANNOTATION_BOOL_VALUE, true);
	tracks_write(tracks, event->time, track, type, NULL, span_of(&slices->fields));
}

int header_slices_add(struct header_slices *slices, const struct event_format *format,
		      const Pb__Probe *probe, struct failure *err)
{
	struct header_listener *listener = xmalloc(sizeof(*listener));
	*listener = (struct header_listener){ .owner = slices, .next = slices->first };
	slices->first = listener;
	while (listener->kind < KIND_COUNT && !text_equal(kind_names[listener->kind], probe->title))
		listener->kind++;
	FOR_EACH(argument, probe->argument, probe->n_argument) {
		const char *name = (*argument)->name;
		const struct field_format *field = format_field(format, name);
		if (!field)
			return refuse(err, "its event has no field %s", name);
		struct annotation annotation =
			annotation_of(format, field, &slices->mapper->layout, *argument);
		if (text_equal(name, HEADER_SCOPE))
			listener->scope = annotation;
		else if (text_equal(name, HEADER_NAME))
			listener->name = annotation;
		else if (text_equal(name, HEADER_KEYS))
			listener->keys = annotation;
		else
			*APPEND(listener->values, listener->value_count) = annotation;
	}
	bool needs_value = listener->kind == COUNTER || listener->kind >= ASYNC_BEGIN;
	if (listener->kind == KIND_COUNT || (needs_value && !listener->value_count))
		return refuse(err, "it is damaged, or of a later traceferry.h");
	timeline_listen(slices->mapper->timeline, format, on_event, listener);
	return 0;
}

void header_slices_deinit(struct header_slices *slices)
{
	FOR_EACH_LINKED(listener, slices->first) {
		free(listener->values);
		free(listener);
	}
	buffer_deinit(&slices->name);
	buffer_deinit(&slices->fields);
}
