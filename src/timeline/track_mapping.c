#include "timeline/track_mapping.h"

#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/text.h"
#include "probe/probe.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	MAX_URETPROBE_DEPTH = 64, // the kernel's
	// Stack pointers further apart are on different stacks, such as an interrupt's or a
	// signal's.
	KERNEL_STACK_SIZE = 16 << 10,
	USER_STACK_SIZE = 8 << 20,
	GO_STACK_SIZE = 1 << 30,
};

struct track_mapping {
	struct track_mapper *owner;
	char *name;
	struct buffer name_field; // the name, encoded as a field of a TrackEvent
	struct annotations annotations;
	size_t room;		 // that its events may need
	struct annotation field; // the stack pointer, the key or the value
	struct annotation goroutine, top;
	bool has_field, nests, is_go, is_of_program;
	struct call_rule call;
	uint64_t stack_size; // not 0 only for a call
	uintptr_t pair;
	struct track_mapping *next;
};

static ALWAYS_INLINE void write_event(const struct track_mapping *mapping,
				      const struct timeline_event *event, uint64_t track, int type)
{
	struct tracks *tracks = mapping->owner->tracks;
	uint8_t *out = tracks_open(tracks, event->time, track, type, mapping->room);
	if (type != TRACK_EVENT_TYPE_SLICE_END)
		out = put_label(out, &mapping->name_field);
	tracks_close(tracks, annotations_put(&mapping->annotations, out, event->record,
					     &mapping->owner->context));
}

// The rarer kinds of event share this one copy of write_event.
static NO_INLINE void write_rare_event(const struct track_mapping *mapping,
				       const struct timeline_event *event, uint64_t track, int type)
{
	write_event(mapping, event, track, type);
}

static void on_instant(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	write_event(mapping, event,
		    tracks_of_thread(mapping->owner->tracks, event->tid, event->cpu),
		    TRACK_EVENT_TYPE_INSTANT);
}

static void on_counter(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	const struct track_mapper *mapper = mapping->owner;
	if (mapping->call.is_shared &&
	    (mapper->ended_pair != mapping->pair || mapper->ended_time != event->time))
		return;
	tracks_write_counter(mapper->tracks, event->time,
			     tracks_named(mapper->tracks, 0, mapping->name, 0, true),
			     annotation_value(&mapping->field, event->record.data),
			     mapping->field.kind == DEBUG_ANNOTATION_DOUBLE_VALUE);
}

// The slices of a track must nest, and these need not nest with calls or with each other. So each
// kind gets a track of its own for each key or thread. A program's keys hold only in its process.
static uint64_t track_of_slice(const struct track_mapping *mapping,
			       const struct timeline_event *event)
{
	struct tracks *tracks = mapping->owner->tracks;
	if (!mapping->has_field)
		return tracks_named(tracks, tracks_of_thread(tracks, event->tid, event->cpu),
				    mapping->name, 0, false);
	return tracks_named(
		tracks, mapping->is_of_program ? tracks_of_process(tracks, event->tid) : 0,
		mapping->name, annotation_value(&mapping->field, event->record.data), false);
}

static void on_begin(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct slice_stacks *open = &mapping->owner->open;
	uint64_t track = track_of_slice(mapping, event);
	if (slice_stacks_of(open, track)->count && !mapping->nests)
		slice_stacks_end_above(open, 0, event->time, NULL);
	slice_stacks_push(open, (struct open_slice){ .pair = mapping->pair }, event->time);
	write_rare_event(mapping, event, track, TRACK_EVENT_TYPE_SLICE_BEGIN);
}

// An end without its beginning is an instant, which keeps the values that the end has.
static void write_unpaired_end(const struct track_mapping *mapping,
			       const struct timeline_event *event, uint64_t track)
{
	mapping->owner->open.unpaired++;
	write_rare_event(mapping, event, track, TRACK_EVENT_TYPE_INSTANT);
}

static void on_end(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct slice_stacks *open = &mapping->owner->open;
	uint64_t track = track_of_slice(mapping, event);
	size_t at = slice_stack_find(slice_stacks_of(open, track), mapping->pair, 0);
	if (at == SIZE_MAX) {
		write_unpaired_end(mapping, event, track);
		return;
	}
	slice_stacks_pop(open, at, event->time);
	write_rare_event(mapping, event, track, TRACK_EVENT_TYPE_SLICE_END);
}

// Calls nest, so they go on their thread's track. A goroutine can change threads in a call, so it
// has a track of its own. Its stack can move, so `*stack_pointer` counts from the top of that.
static ALWAYS_INLINE uint64_t track_of_call(const struct track_mapping *mapping,
					    const struct timeline_event *event,
					    uint64_t *stack_pointer)
{
	struct tracks *tracks = mapping->owner->tracks;
	const uint8_t *record = event->record.data;
	bool big_endian = mapping->field.access.big_endian;
	*stack_pointer = number_load(&mapping->field.number, record, big_endian) +
			 (uint64_t)(int64_t)mapping->call.stack_offset;
	if (LIKELY(!mapping->is_go))
		return tracks_of_thread(tracks, event->tid, event->cpu);
	*stack_pointer -= number_load(&mapping->top.number, record, big_endian);
	return tracks_named(tracks, tracks_of_process(tracks, event->tid), "goroutine",
			    number_load(&mapping->goroutine.number, record, big_endian), false);
}

// How many bytes the call is below that stack pointer. -1 if it is above, or on another stack. The
// machine's stack grows downwards.
static int64_t depth_below(const struct open_slice *call, const struct track_mapping *mapping,
			   uint64_t stack_pointer)
{
	uint64_t distance = stack_pointer - call->value;
	if (call->stack_size != mapping->stack_size || distance >= mapping->stack_size)
		return -1;
	return (int64_t)distance;
}

// A new call shows that the open calls below its stack pointer have ended. One at the same stack
// pointer has ended only if it is of the same function: another function may have tail-called this
// one. If the function jumps to its own entry, it is the same call.
static void on_call(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct slice_stacks *open = &mapping->owner->open;
	uint64_t stack_pointer, track = track_of_call(mapping, event, &stack_pointer);
	const struct slice_stack *stack = slice_stacks_of(open, track);
	size_t count = stack->count;
	for (; count; count--) {
		const struct open_slice *call = &stack->slices[count - 1];
		int64_t depth = depth_below(call, mapping, stack_pointer);
		if (depth < 0 || (!depth && call->pair != mapping->pair))
			break;
		if (!depth && mapping->call.loops && count == stack->count)
			return;
	}
	if (UNLIKELY(count < stack->count))
		slice_stacks_end_above(open, count, event->time, NULL);
	if (UNLIKELY(count >= MAX_URETPROBE_DEPTH && mapping->call.has_kernel_return))
		mapping->owner->skipped_returns++;
	slice_stacks_push(open,
			  (struct open_slice){ mapping->pair, stack_pointer, mapping->stack_size,
					       mapping->call.stack_is_lower },
			  event->time);
	write_event(mapping, event, track, TRACK_EVENT_TYPE_SLICE_BEGIN);
}

// The index of the call that a return belongs to, or SIZE_MAX if its entry was not seen. Unless the
// rule is exact, that is the outermost call of its function that it has popped off the machine's
// stack; the calls inside that missed theirs.
static ALWAYS_INLINE size_t find_call(const struct slice_stack *stack,
				      const struct track_mapping *mapping, uint64_t stack_pointer)
{
	if (mapping->call.is_exact)
		return slice_stack_find(stack, mapping->pair, stack_pointer);
	size_t found = SIZE_MAX;
	for (size_t at = stack->count; at--;) {
		const struct open_slice *call = &stack->slices[at];
		if (call->pair != mapping->pair)
			continue;
		// If an entry sees a lower stack pointer than its return does, then a call at
		// exactly this place is the caller.
		if (depth_below(call, mapping, stack_pointer) < call->stack_is_lower)
			break;
		found = at;
	}
	return found;
}

static void on_return(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct track_mapper *mapper = mapping->owner;
	uint64_t stack_pointer, track = track_of_call(mapping, event, &stack_pointer);
	size_t at = find_call(slice_stacks_of(&mapper->open, track), mapping, stack_pointer);
	if (UNLIKELY(at == SIZE_MAX)) {
		if (!mapping->call.is_shared)
			write_unpaired_end(mapping, event, track);
		return;
	}
	if (UNLIKELY(mapping->call.is_shared)) {
		mapper->ended_pair = mapping->pair;
		mapper->ended_time = event->time;
	}
	slice_stacks_pop(&mapper->open, at, event->time);
	write_event(mapping, event, track, TRACK_EVENT_TYPE_SLICE_END);
}

// If no open call has this stack pointer, the jump ends none, and is ignored.
static void on_tail_call(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct slice_stacks *open = &mapping->owner->open;
	uint64_t stack_pointer, track = track_of_call(mapping, event, &stack_pointer);
	size_t at = find_call(slice_stacks_of(open, track), mapping, stack_pointer);
	if (at == SIZE_MAX)
		return;
	slice_stacks_end_above(open, at + 1, event->time, NULL);
	slice_stacks_end_above(open, at, event->time, "tail_call");
}

static void on_catch(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct slice_stacks *open = &mapping->owner->open;
	uint64_t stack_pointer, track = track_of_call(mapping, event, &stack_pointer);
	const struct slice_stack *stack = slice_stacks_of(open, track);
	size_t count = stack->count;
	// Without a pushed address, the function that catches may have the same stack pointer.
	for (; count; count--) {
		const struct open_slice *call = &stack->slices[count - 1];
		int64_t depth = depth_below(call, mapping, stack_pointer);
		if (depth < 0 || (!depth && call->stack_is_lower && !mapping->call.stack_is_lower))
			break;
	}
	slice_stacks_end_above(open, count, event->time, "unwound");
}

static int find_field(const struct track_mapper *mapper, const struct event_format *format,
		      const char *name, const Pb__Probe *probe, struct annotation *out,
		      struct failure *err)
{
	const struct field_format *field = format_field(format, name);
	if (!field) {
		struct nearest nearest = { .wanted = name };
		FOR_EACH(other, format->fields, format->field_count)
			nearest_consider(&nearest, other->name);
		return refuse(err, "it has no field \"%.100s\"; the nearest is \"%s\"", name,
			      or_empty(nearest.best));
	}
	*out = annotation_of(format, field, &mapper->layout, probe_argument_named(probe, name));
	if (!(out->access.target & TO_INTEGER))
		return refuse(err, "its field %s is no number", name);
	if (!out->is_plain) // a pointer or a device number is used as the kernel stores it
		out->number = number_step_of(&out->access);
	return 0;
}

int track_mapper_add(struct track_mapper *mapper, const struct event_format *format,
		     const struct track_mapping_request *request, struct failure *err)
{
	static timeline_handler *const handlers[] = {
		[MAP_TO_INSTANT] = on_instant,	   [MAP_TO_COUNTER] = on_counter,
		[MAP_TO_BEGIN] = on_begin,	   [MAP_TO_END] = on_end,
		[MAP_TO_CALL] = on_call,	   [MAP_TO_RETURN] = on_return,
		[MAP_TO_TAIL_CALL] = on_tail_call, [MAP_TO_CATCH] = on_catch,
	};
	const Pb__Probe *probe = request->probe;
	AUTO_FREE struct track_mapping *mapping = xmalloc(sizeof(*mapping));
	*mapping = (struct track_mapping){
		.owner = mapper,
		.has_field = request->field,
		.nests = request->nests,
		.is_go = request->goroutine_field,
		.is_of_program = probe && probe->binary,
		.call = request->call,
		.pair = request->pair,
		.next = mapper->first,
	};
	const char *const names[] = { request->field, request->goroutine_field,
				      request->top_field };
	struct annotation *const fields[] = { &mapping->field, &mapping->goroutine, &mapping->top };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (names[i] && find_field(mapper, format, names[i], probe, fields[i], err) < 0)
			return -EINVAL;
	if (request->kind >= MAP_TO_CALL) {
		mapping->stack_size = mapping->is_of_program ? USER_STACK_SIZE : KERNEL_STACK_SIZE;
		if (mapping->is_go)
			mapping->stack_size = GO_STACK_SIZE;
		mapper->has_calls |= !mapping->is_go;
	}
	mapping->name = xstrdup(request->name);
	wire_string(&mapping->name_field, TRACK_EVENT_NAME, request->name);
	buffer_reserve(&mapping->name_field, LABEL_SLACK);
	annotations_init(&mapping->annotations, format, &mapper->layout, probe);
	mapping->room = mapping->name_field.size + LABEL_SLACK + mapping->annotations.bound;
	timeline_listen(mapper->timeline, format, handlers[request->kind], mapping);
	mapper->first = TAKE_PTR(mapping);
	return 0;
}

void track_mapper_deinit(struct track_mapper *mapper)
{
	FOR_EACH_LINKED(mapping, mapper->first) {
		annotations_deinit(&mapping->annotations);
		buffer_deinit(&mapping->name_field);
		free(mapping->name);
		free(mapping);
	}
	slice_stacks_deinit(&mapper->open);
	pointers_deinit(&mapper->context.pointers);
	printk_formats_deinit(&mapper->context.strings);
}
