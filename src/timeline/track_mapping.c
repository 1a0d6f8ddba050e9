#include "timeline/track_mapping.h"

#include "base/cleanup.h"
#include "base/nearest.h"
#include "probe/probe.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	MAX_URETPROBE_DEPTH = 64, // the kernel's
	MAX_STACKS = 1 << 16,
	MAX_FRAMES = 4096,
	// Stack pointers further apart are on different stacks, such as an interrupt's or a
	// signal's.
	KERNEL_STACK_SIZE = 16 << 10,
	USER_STACK_SIZE = 8 << 20,
};

struct track_mapping {
	struct track_mapper *owner;
	char *name;
	struct buffer name_field; // the name, encoded as a field of a TrackEvent
	struct annotations annotations;
	struct annotation field; // the stack pointer, the key or the value
	bool has_field, nests, stack_is_lower;
	bool is_user_function;
	uint64_t stack_size; // not 0 only for a function's slice
	uintptr_t pair;
	struct track_mapping *next;
};

// An open slice.
struct frame {
	const struct track_mapping *mapping;
	uint64_t stack_pointer;
};

// The open slices of one track, the outermost first. The machine's stack grows downwards, so a
// function's frame has a lower stack pointer than the frames before it.
struct stack {
	size_t count, capacity;
	struct frame frames[];
};

static ALWAYS_INLINE void write_event(const struct track_mapping *mapping,
				      const struct timeline_event *event, uint64_t track, int type)
{
	struct tracks *tracks = mapping->owner->tracks;
	uint8_t *out =
		tracks_open(tracks, event->time, track, type,
			    mapping->name_field.size + LABEL_SLACK + mapping->annotations.bound);
	if (type != TRACK_EVENT_TYPE_SLICE_END)
		out = put_label(out, &mapping->name_field);
	tracks_close(tracks, annotations_put(&mapping->annotations, out, event->record,
					     &mapping->owner->context));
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
	struct tracks *tracks = mapping->owner->tracks;
	uint64_t value = annotation_value(&mapping->field, event->record.data);
	uint8_t *out =
		tracks_open(tracks, event->time, tracks_named(tracks, 0, mapping->name, 0, true),
			    TRACK_EVENT_TYPE_COUNTER, 2 * VARINT_MAX_SIZE);
	if (mapping->field.kind == DEBUG_ANNOTATION_DOUBLE_VALUE) {
		out = varint_put(out, WIRE_TAG(TRACK_EVENT_DOUBLE_COUNTER_VALUE, WIRE_FIXED64));
		store_le64(out, value);
		out += 8;
	} else {
		out = varint_put(out, WIRE_TAG(TRACK_EVENT_COUNTER_VALUE, WIRE_VARINT));
		out = varint_put(out, value);
	}
	tracks_close(tracks, out);
}

// The slices of a track must nest. Functions do, so they go on their thread's track. Slices of
// tracepoints need not nest with those or with each other, so each kind gets a track of its own for
// each key or thread.
static ALWAYS_INLINE uint64_t track_of(const struct track_mapping *mapping,
				       const struct timeline_event *event, uint64_t field)
{
	struct tracks *tracks = mapping->owner->tracks;
	if (mapping->has_field && !mapping->stack_size)
		return tracks_named(tracks, 0, mapping->name, field, false);
	uint64_t thread = tracks_of_thread(tracks, event->tid, event->cpu);
	return mapping->stack_size ? thread : tracks_named(tracks, thread, mapping->name, 0, false);
}

// NULL if the track has no stack yet.
static ALWAYS_INLINE struct stack *stack_of(struct track_mapper *mapper, uint64_t track)
{
	if (UNLIKELY(track != mapper->last_track || !mapper->last_stack)) {
		mapper->last_track = track;
		mapper->last_stack = map_get_pointer(&mapper->stacks, track);
	}
	return mapper->last_stack;
}

// Ends all slices but the first `count`, and marks them as having missed their own ends.
static void end_slices_above(struct track_mapper *mapper, struct stack *stack, size_t count,
			     uint64_t track, uint64_t time)
{
	for (; stack->count > count; stack->count--) {
		AUTO(buffer_deinit) struct buffer fields = { 0 };
		annotate_number(&fields, "missed_end", DEBUG_ANNOTATION_BOOL_VALUE, true);
		tracks_write(mapper->tracks, time, track, TRACK_EVENT_TYPE_SLICE_END, NULL,
			     span_of(&fields));
		mapper->unpaired++;
	}
}

// How many bytes the frame is below that stack pointer. -1 if it is above, or on another stack.
static int64_t depth_below(const struct frame *frame, const struct track_mapping *mapping,
			   uint64_t stack_pointer)
{
	uint64_t distance = stack_pointer - frame->stack_pointer;
	if (frame->mapping->stack_size != mapping->stack_size || distance >= mapping->stack_size)
		return -1;
	return (int64_t)distance;
}

// True if a new beginning shows that the open slice will never get its end. A call shows that the
// frames below its stack pointer are gone. A frame at the same place is gone only if it is of the
// same function, since another one may have made a tail call.
static bool is_abandoned(const struct frame *frame, const struct track_mapping *mapping,
			 uint64_t stack_pointer)
{
	if (!mapping->stack_size)
		return !mapping->nests;
	int64_t depth = depth_below(frame, mapping, stack_pointer);
	return depth > 0 || (depth == 0 && frame->mapping->pair == mapping->pair);
}

// An empty stack is normally kept, since most are used again at once. When there are MAX_STACKS,
// this frees the empty ones, and as many of the others as it takes to get down to half.
static void forget_empty_stacks(struct track_mapper *mapper)
{
	struct map kept = { 0 };
	FOR_EACH(slot, mapper->stacks.slots, mapper->stacks.capacity) {
		if (!slot->value)
			continue;
		struct stack *stack = map_get_pointer(&mapper->stacks, slot->key);
		if (stack->count && kept.count < MAX_STACKS / 2) {
			map_set(&kept, slot->key, slot->value);
		} else {
			mapper->unpaired += stack->count;
			free(stack);
		}
	}
	map_deinit(&mapper->stacks);
	mapper->stacks = kept;
}

static void on_begin(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct track_mapper *mapper = mapping->owner;
	uint64_t field =
		mapping->has_field ? annotation_value(&mapping->field, event->record.data) : 0;
	uint64_t track = track_of(mapping, event, field);
	struct stack *stack = stack_of(mapper, track);
	size_t count = stack ? stack->count : 0;
	while (count &&
	       (count == MAX_FRAMES || is_abandoned(&stack->frames[count - 1], mapping, field)))
		count--;
	if (stack && count < stack->count)
		end_slices_above(mapper, stack, count, track, event->time);
	if (!stack && mapper->stacks.count == MAX_STACKS)
		forget_empty_stacks(mapper);

	if (!stack || count == stack->capacity) {
		stack = xrealloc(stack, sizeof(*stack) + (2 * count + 1) * sizeof(struct frame));
		stack->capacity = 2 * count + 1;
		map_set(&mapper->stacks, track, (uintptr_t)stack);
		mapper->last_stack = stack;
	}
	if (UNLIKELY(count >= MAX_URETPROBE_DEPTH && mapping->is_user_function))
		mapper->skipped_returns++;
	stack->frames[count] = (struct frame){ mapping, field };
	stack->count = count + 1;
	write_event(mapping, event, track, TRACK_EVENT_TYPE_SLICE_BEGIN);
}

// The index of the open slice that an end belongs to, or SIZE_MAX if its beginning was not seen.
// For tracepoints that is the innermost one of the pair. A return belongs to the outermost call of
// its function that it has popped off the machine's stack; the calls inside that missed theirs.
static size_t find_entry(const struct stack *stack, const struct track_mapping *mapping,
			 uint64_t stack_pointer)
{
	if (!stack)
		return SIZE_MAX;
	size_t found = SIZE_MAX;
	for (size_t at = stack->count; at--;) {
		const struct frame *frame = &stack->frames[at];
		if (frame->mapping->pair != mapping->pair)
			continue;
		if (!mapping->stack_size)
			return at;
		// If an entry sees a lower stack pointer than its return does, then a frame at
		// exactly this place is the caller's.
		int64_t min_depth = frame->mapping->stack_is_lower ? 1 : 0;
		if (depth_below(frame, mapping, stack_pointer) < min_depth)
			break;
		found = at;
	}
	return found;
}

static void on_end(void *context, const struct timeline_event *event)
{
	const struct track_mapping *mapping = context;
	struct track_mapper *mapper = mapping->owner;
	uint64_t field =
		mapping->has_field ? annotation_value(&mapping->field, event->record.data) : 0;
	uint64_t track = track_of(mapping, event, field);
	struct stack *stack = stack_of(mapper, track);
	size_t at = find_entry(stack, mapping, field);
	if (at == SIZE_MAX) { // an instant keeps the values that the end has
		mapper->unpaired++;
		write_event(mapping, event, track, TRACK_EVENT_TYPE_INSTANT);
		return;
	}
	if (at + 1 < stack->count)
		end_slices_above(mapper, stack, at + 1, track, event->time);
	stack->count--;
	write_event(mapping, event, track, TRACK_EVENT_TYPE_SLICE_END);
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
			      nearest.best ? nearest.best : "");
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
	static timeline_handler *const handlers[] = { [MAP_TO_INSTANT] = on_instant,
						      [MAP_TO_BEGIN] = on_begin,
						      [MAP_TO_END] = on_end,
						      [MAP_TO_COUNTER] = on_counter };
	const char *field_name = request->stack_field ? request->stack_field : request->field;
	struct annotation field = { 0 };
	if (field_name && find_field(mapper, format, field_name, request->probe, &field, err) < 0)
		return -EINVAL;
	struct track_mapping *mapping = xmalloc(sizeof(*mapping));
	*mapping = (struct track_mapping){
		.owner = mapper,
		.name = xstrdup(request->name),
		.field = field,
		.has_field = field_name,
		.nests = request->nests,
		.stack_is_lower = request->stack_is_lower,
		.pair = request->pair,
		.next = mapper->first,
	};
	if (request->stack_field)
		mapping->stack_size = request->probe->binary ? USER_STACK_SIZE : KERNEL_STACK_SIZE;
	mapper->first = mapping;
	wire_string(&mapping->name_field, TRACK_EVENT_NAME, request->name);
	mapping->is_user_function = request->stack_field && request->probe->binary;
	buffer_reserve(&mapping->name_field, LABEL_SLACK);
	annotations_init(&mapping->annotations, format, &mapper->layout, request->probe,
			 request->stack_field ? request->stack_field : "");
	timeline_listen(mapper->timeline, format, handlers[request->kind], mapping);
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
	FOR_EACH(slot, mapper->stacks.slots, mapper->stacks.capacity)
		if (slot->value)
			free(map_get_pointer(&mapper->stacks, slot->key));
	map_deinit(&mapper->stacks);
	pointers_deinit(&mapper->context.pointers);
	printk_formats_deinit(&mapper->context.strings);
}
