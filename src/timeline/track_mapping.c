#include "timeline/track_mapping.h"

#include "base/cleanup.h"
#include "base/nearest.h"
#include "probe/probe.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	MAX_STACKS = 1 << 16,
	MAX_FRAMES = 4096,
	// Stack pointers further apart are on different stacks, such as an interrupt's or a
	// signal's.
	KERNEL_STACK_SIZE = 16 << 10,
	USER_STACK_SIZE = 8 << 20,
};

struct view {
	struct views *owner;
	char *name;
	struct buffer name_field;
	struct annotations annotations;
	struct annotation field; // the stack pointer, the key or the value
	bool has_field, nests, stack_is_lower;
	uint64_t stack_size; // 0 for tracepoints
	uintptr_t pair;
	struct view *next;
};

struct frame {
	const struct view *view;
	uint64_t stack_pointer;
};

struct stack {
	size_t count, capacity;
	struct frame frames[];
};

static ALWAYS_INLINE void write_event(const struct view *view, const struct moment *moment,
				      uint64_t track, int type)
{
	struct tracks *tracks = view->owner->tracks;
	uint8_t *out = tracks_open(tracks, moment->time, track, type,
				   view->name_field.size + LABEL_SLACK + view->annotations.bound);
	if (type != TRACK_EVENT_TYPE_SLICE_END)
		out = put_label(out, &view->name_field);
	tracks_close(tracks, annotations_put(&view->annotations, out, moment->record,
					     &view->owner->context));
}

static void on_instant(void *context, const struct moment *moment)
{
	const struct view *view = context;
	write_event(view, moment, tracks_of_thread(view->owner->tracks, moment->tid, moment->cpu),
		    TRACK_EVENT_TYPE_INSTANT);
}

static void on_counter(void *context, const struct moment *moment)
{
	const struct view *view = context;
	struct tracks *tracks = view->owner->tracks;
	uint64_t value = annotation_value(&view->field, moment->record.data);
	uint8_t *out =
		tracks_open(tracks, moment->time, tracks_named(tracks, 0, view->name, 0, true),
			    TRACK_EVENT_TYPE_COUNTER, 2 * VARINT_MAX_SIZE);
	if (view->field.kind != DEBUG_ANNOTATION_DOUBLE_VALUE) {
		tracks_close(tracks, varint_put(varint_put(out, WIRE_TAG(TRACK_EVENT_COUNTER_VALUE,
									 WIRE_VARINT)),
						value));
		return;
	}
	out = varint_put(out, WIRE_TAG(TRACK_EVENT_DOUBLE_COUNTER_VALUE, WIRE_FIXED64));
	store_le64(out, value);
	tracks_close(tracks, out + 8);
}

// Functions nest on their thread. Tracepoints need not nest with those, or with each other.
static ALWAYS_INLINE uint64_t track_of(const struct view *view, const struct moment *moment,
				       uint64_t field)
{
	struct tracks *tracks = view->owner->tracks;
	if (view->has_field && !view->stack_size)
		return tracks_named(tracks, 0, view->name, field, false);
	uint64_t thread = tracks_of_thread(tracks, moment->tid, moment->cpu);
	return view->stack_size ? thread : tracks_named(tracks, thread, view->name, 0, false);
}

// NULL if the track has none yet.
static ALWAYS_INLINE struct stack *stack_of(struct views *views, uint64_t track)
{
	if (UNLIKELY(track != views->last_track || !views->last_stack)) {
		views->last_track = track;
		views->last_stack = map_get_pointer(&views->stacks, track);
	}
	return views->last_stack;
}

// Ends the slices above that many, whose own ends never came.
static void unwind(struct views *views, struct stack *stack, size_t count, uint64_t track,
		   uint64_t time)
{
	for (; stack->count > count; stack->count--) {
		AUTO(buffer_deinit) struct buffer mark = { 0 };
		annotate_number(&mark, "missed_end", DEBUG_ANNOTATION_BOOL_VALUE, true);
		tracks_write(views->tracks, time, track, TRACK_EVENT_TYPE_SLICE_END, NULL,
			     span_of(&mark));
		views->unpaired++;
	}
}

// How far the frame is below that stack pointer; negative if above, or on another stack.
static int64_t depth_below(const struct frame *frame, const struct view *view,
			   uint64_t stack_pointer)
{
	uint64_t distance = stack_pointer - frame->stack_pointer;
	return frame->view->stack_size == view->stack_size && distance < view->stack_size
		       ? (int64_t)distance
		       : -1;
}

// A call shows that the frames below it are gone. One at the same place may have made a tail call.
static bool is_left_behind(const struct frame *frame, const struct view *view,
			   uint64_t stack_pointer)
{
	if (!view->stack_size)
		return !view->nests;
	int64_t depth = depth_below(frame, view, stack_pointer);
	return depth > 0 || (depth == 0 && frame->view->pair == view->pair);
}

// Empty stacks are kept, since most are used again at once.
static void forget_empty_stacks(struct views *views)
{
	struct map kept = { 0 };
	FOR_EACH(slot, views->stacks.slots, views->stacks.capacity) {
		struct stack *stack =
			slot->value ? map_get_pointer(&views->stacks, slot->key) : NULL;
		if (stack && stack->count && kept.count < MAX_STACKS / 2) {
			map_set(&kept, slot->key, slot->value);
		} else {
			views->unpaired += stack ? stack->count : 0;
			free(stack);
		}
	}
	map_deinit(&views->stacks);
	views->stacks = kept;
}

static void on_begin(void *context, const struct moment *moment)
{
	const struct view *view = context;
	struct views *views = view->owner;
	uint64_t field = view->has_field ? annotation_value(&view->field, moment->record.data) : 0;
	uint64_t track = track_of(view, moment, field);
	struct stack *stack = stack_of(views, track);
	size_t count = stack ? stack->count : 0;
	while (count &&
	       (count == MAX_FRAMES || is_left_behind(&stack->frames[count - 1], view, field)))
		count--;
	if (stack && count < stack->count)
		unwind(views, stack, count, track, moment->time);
	if (!stack && views->stacks.count == MAX_STACKS)
		forget_empty_stacks(views);

	if (!stack || count == stack->capacity) {
		stack = xrealloc(stack, sizeof(*stack) + (2 * count + 1) * sizeof(struct frame));
		stack->capacity = 2 * count + 1;
		map_set(&views->stacks, track, (uintptr_t)stack);
		views->last_stack = stack;
	}
	stack->frames[count] = (struct frame){ view, field };
	stack->count = count + 1;
	write_event(view, moment, track, TRACK_EVENT_TYPE_SLICE_BEGIN);
}

// How many frames are left once that return has come, or SIZE_MAX if its entry was not seen. It
// belongs to the outermost call of its function that lies below the stack pointer.
static size_t find_entry(const struct stack *stack, const struct view *view, uint64_t stack_pointer)
{
	size_t found = SIZE_MAX;
	for (size_t at = stack ? stack->count : 0; at--;) {
		const struct frame *frame = &stack->frames[at];
		if (frame->view->pair != view->pair)
			continue;
		if (!view->stack_size)
			return at;
		if (depth_below(frame, view, stack_pointer) < frame->view->stack_is_lower)
			break;
		found = at;
	}
	return found;
}

static void on_end(void *context, const struct moment *moment)
{
	const struct view *view = context;
	struct views *views = view->owner;
	uint64_t field = view->has_field ? annotation_value(&view->field, moment->record.data) : 0;
	uint64_t track = track_of(view, moment, field);
	struct stack *stack = stack_of(views, track);
	size_t at = find_entry(stack, view, field);
	if (at == SIZE_MAX) { // its values are still worth having
		views->unpaired++;
		write_event(view, moment, track, TRACK_EVENT_TYPE_INSTANT);
		return;
	}
	if (at + 1 < stack->count)
		unwind(views, stack, at + 1, track, moment->time);
	stack->count--;
	write_event(view, moment, track, TRACK_EVENT_TYPE_SLICE_END);
}

static int find_field(const struct views *views, const struct event_format *format,
		      const char *name, const Pb__Probe *probe, struct annotation *out,
		      struct failure *err)
{
	const struct field_format *field = format_field(format, name);
	struct nearest nearest = { .wanted = name };
	FOR_EACH(other, format->fields, format->field_count)
		nearest_offer(&nearest, other->name);
	if (!field)
		return refuse(err, "it has no field \"%.100s\"; the nearest is \"%s\"", name,
			      nearest.best ? nearest.best : "");
	*out = annotation_of(format, field, &views->layout, probe_argument_named(probe, name));
	if (!out->is_plain && (out->access.target & TO_INTEGER))
		out->number =
			number_step_of(&out->access); // a pointer or a device, as it is stored
	return out->access.target & TO_INTEGER ? 0 : refuse(err, "its field %s is no number", name);
}

int views_add(struct views *views, const struct event_format *format,
	      const struct view_request *request, struct failure *err)
{
	static moment_handler *const handlers[] = { [VIEW_INSTANT] = on_instant,
						    [VIEW_BEGIN] = on_begin,
						    [VIEW_END] = on_end,
						    [VIEW_COUNTER] = on_counter };
	const char *field_name = request->stack_field ? request->stack_field : request->field;
	struct annotation field = { 0 };
	if (field_name && find_field(views, format, field_name, request->probe, &field, err) < 0)
		return -EINVAL;
	struct view *view = xmalloc(sizeof(*view));
	*view = (struct view){
		.owner = views,
		.name = xstrdup(request->name),
		.field = field,
		.has_field = field_name,
		.nests = request->nests,
		.stack_is_lower = request->stack_is_lower,
		.stack_size = !request->stack_field    ? 0
			      : request->probe->binary ? USER_STACK_SIZE
						       : KERNEL_STACK_SIZE,
		.pair = request->pair,
		.next = views->first,
	};
	views->first = view;
	wire_string(&view->name_field, TRACK_EVENT_NAME, request->name);
	buffer_reserve(&view->name_field, LABEL_SLACK);
	annotations_init(&view->annotations, format, &views->layout, request->probe,
			 request->stack_field ? request->stack_field : "");
	timeline_listen(views->timeline, format, handlers[request->kind], view);
	return 0;
}

void views_init(struct views *views, bool keep_pointers)
{
	pointers_init(&views->context.pointers, NULL, keep_pointers);
}

void views_deinit(struct views *views)
{
	FOR_EACH_LINKED(view, views->first) {
		annotations_deinit(&view->annotations);
		buffer_deinit(&view->name_field);
		free(view->name);
		free(view);
	}
	FOR_EACH(slot, views->stacks.slots, views->stacks.capacity)
		if (slot->value)
			free(map_get_pointer(&views->stacks, slot->key));
	map_deinit(&views->stacks);
	pointers_deinit(&views->context.pointers);
	printk_formats_deinit(&views->context.strings);
}
