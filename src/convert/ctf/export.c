#include "convert/ctf/export.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/syscalls.h"
#include "base/text.h"
#include "convert/ctf/folder.h"
#include "convert/ctf/lttng.h"
#include "convert/ctf/metadata.h"
#include "convert/ctf/out_stream.h"
#include "output/output.h"
#include "reader/task_states.h"

enum {
	MAX_METADATA_BYTES = 32 << 20,
	MAX_EXTRA_FIELDS = 2,
	// ftrace's priority for an ordinary task at nice 0.
	USUAL_PRIORITY = 120,
};

// How the kernel events of one type get LTTng's names and values.
struct translation {
	char *name;
	char **field_names;
	size_t field_count;
	uint16_t *priorities; // indexes of fields
	size_t priority_count;
	int state; // the index of a switch's prev_state, or -1

	// The class of the previous event, which the next one nearly always shares.
	uint64_t last_shape;
	uint32_t last_class; // its id plus 1, or 0
};

struct ctf_export {
	struct event_consumer consumer;
	struct ctf_folder folder;
	struct out_stream *streams[TRANSLATOR_MAX_CPUS + 1]; // the last is for events without a CPU
	struct translation *translations;		     // by a type's index
	size_t translation_count;
	struct map classes;	    // a class's id plus 1, by the hash of its shape
	struct buffer declarations; // the metadata of the classes
	struct syscall_names syscalls;
	bool is_kernel;
	const struct machine *machine; // NULL before the first event
	const char *refusal;	       // why CTF cannot hold the trace; may be NULL
	uint64_t reordered, left_out;  // events
	int error;		       // the first negative errno
};

static struct value number_field(const char *name, uint8_t size, uint64_t number)
{
	return (struct value){
		.name = span_of_text(name), .kind = VALUE_SIGNED, .size = size, .number = number
	};
}

static struct value text_field(const char *name, struct span text)
{
	return (struct value){ .name = span_of_text(name), .kind = VALUE_TEXT, .text = text };
}

static struct out_stream *stream_of(struct ctf_export *e, uint32_t cpu, uint64_t time)
{
	struct out_stream **place = &e->streams[MIN(cpu, TRANSLATOR_MAX_CPUS)];
	if (UNLIKELY(!*place)) {
		*place = xmalloc(sizeof(**place));
		out_stream_init(*place, e->folder.fd, cpu, time);
	}
	return *place;
}

// CTF readers stop where a stream's time goes back, or exceeds a signed 64-bit number. Such an
// event gets the time of the event before it.
static uint64_t monotonic_time(struct ctf_export *e, const struct out_stream *stream, uint64_t time)
{
	uint64_t allowed = time < INT64_MAX ? MAX(time, stream->end) : stream->end;
	if (UNLIKELY(allowed != time))
		e->reordered++;
	return allowed;
}

// Returns the new class's id plus 1, or 0 past the limits.
static uint32_t add_class(struct ctf_export *e, uint64_t shape, const char *name,
			  unsigned stream_class, struct ctf_fields fields)
{
	if (e->classes.count == CTF_MAX_CLASSES || e->declarations.size > MAX_METADATA_BYTES)
		return 0;
	ctf_declare_event(&e->declarations, name, (unsigned)e->classes.count, stream_class, fields);
	map_set(&e->classes, shape, e->classes.count + 1);
	return (uint32_t)e->classes.count;
}

static ALWAYS_INLINE uint8_t *begin_event(struct ctf_export *e, struct out_stream *stream,
					  uint32_t class, const struct event *event, size_t bytes)
{
	return out_stream_begin_event(stream, (uint16_t)(class - 1),
				      monotonic_time(e, stream, event->time), event->tid, bytes);
}

// The class is found by the event's name and shape, so the fields' names must follow from its name.
static void write_named_event(struct ctf_export *e, struct out_stream *stream,
			      const struct event *event, const char *name, struct ctf_fields fields)
{
	struct ctf_shape shape =
		ctf_measure(&fields, hash_bytes(stream->stream_class, span_of_text(name)));
	uint32_t class = (uint32_t)map_get(&e->classes, shape.hash);
	if (!class)
		class = add_class(e, shape.hash, name, stream->stream_class, fields);
	if (!class) {
		e->left_out++;
		return;
	}
	uint8_t *out = begin_event(e, stream, class, event, shape.bytes);
	out_stream_end_event(stream, ctf_put_fields(out, fields));
}

static void write_track_event(struct ctf_export *e, struct out_stream *stream,
			      const struct event *event)
{
	static const char *const names[] = { CTF_OWN_TRACK_EVENTS };
	struct value fields[] = {
		text_field("name", event->name),
		text_field("track", span_of_text(event->track ? event->track : "")),
		number_field("pid", 4,
			     event->thread && event->thread->pid ? event->thread->pid : UINT64_MAX),
		{ .name = span_of_text("args"),
		  .kind = event->field_count ? VALUE_STRUCT : VALUE_NONE,
		  .count = (uint32_t)event->field_count },
	};
	write_named_event(e, stream, event, names[event->kind - EVENT_BEGIN],
			  (struct ctf_fields){ fields, event->values, ARRAY_SIZE(fields) });
}

// Trace Compass learns from LTTng's state dump which threads existed before the trace began.
static void write_state_dump(struct ctf_export *e, struct out_stream *stream,
			     const struct threads *threads, uint64_t time)
{
	FOR_EACH(place, threads->items, threads->count) {
		const struct thread *thread = *place;
		if (!thread->tid || (!thread->name.size && !thread->pid))
			continue;
		uint64_t pid = thread->pid ? thread->pid : UINT64_MAX;
		const char *name = thread->name.text;
		if (!thread->name.size && thread->process_name)
			name = thread->process_name;
		struct value fields[] = {
			number_field("tid", 4, thread->tid), number_field("pid", 4, pid),
			number_field("ppid", 4, UINT64_MAX), text_field("name", span_of_text(name)),
			number_field("status", 4, 0), // unknown
		};
		write_named_event(e, stream, &(struct event){ .time = time, .tid = NO_TID },
				  "lttng_statedump_process_state",
				  (struct ctf_fields){ fields, NULL, ARRAY_SIZE(fields) });
	}
}

static void translate_type(struct translation *t, const struct event_type *type)
{
	const char *group = type->role == ROLE_SWITCH ? "sched" : type->group;
	*t = (struct translation){ .name = lttng_event_name(group, type->name), .state = -1 };
	for (size_t i = 0; i < type->field_count; i++) {
		const char *name = type->fields[i].name;
		*APPEND(t->field_names, t->field_count) = lttng_field_name(group, name);
		if (lttng_is_priority(group, name))
			*APPEND(t->priorities, t->priority_count) = (uint16_t)i;
		if (type->role == ROLE_SWITCH && text_equal(name, "prev_state"))
			t->state = (int)i;
	}
}

static bool is_integer(const struct value *value)
{
	return value->kind == VALUE_SIGNED || value->kind == VALUE_UNSIGNED;
}

// Other producers leave out what ran before a CPU's first switch, but Trace Compass needs every
// field. The task gets the id -1, which no task has.
static void complete_switch(struct event *event)
{
	for (size_t i = 0; i < event->field_count; i++) {
		struct value *value = &event->values[i];
		if (value->kind)
			continue;
		const struct type_field *field = &event->type->fields[i];
		if (field->kind == VALUE_TEXT)
			*value = text_field("", NO_BYTES);
		else if (text_ends_with(field->name, "prio"))
			*value = number_field("", 4, USUAL_PRIORITY);
		else
			*value = number_field("", 4, UINT64_MAX);
	}
}

// A thread whose process is unknown is taken for a main thread.
static uint64_t process_of(struct threads *threads, const struct value *tid)
{
	if (!tid)
		return 0;
	const struct thread *thread = map_get_pointer(&threads->by_id, tid->number);
	return thread && thread->pid ? thread->pid : tid->number;
}

// Changes the event's values to LTTng's in place. Puts the fields that ftrace's event lacks in
// `extras`, and returns their number.
static size_t translate_values(const struct translation *t, struct threads *threads,
			       struct event *event, struct value *extras)
{
	if (event->type->role == ROLE_SWITCH && UNLIKELY(!event_operand(event, 0, false)))
		complete_switch(event);
	FOR_EACH(index, t->priorities, t->priority_count) {
		struct value *priority = &event->values[*index];
		if (is_integer(priority)) {
			priority->kind = VALUE_SIGNED;
			priority->number -= LTTNG_PRIORITY_OFFSET;
		}
	}
	if (t->state >= 0 && is_integer(&event->values[t->state])) {
		uint64_t *state = &event->values[t->state].number;
		*state = reported_state_of_switch(*state, event->type->state_letters,
						  threads->kernel_version);
		extras[0] = number_field(CTF_OWN_STATE, 4, *state);
		*state = compass_state_of(*state);
		return 1;
	}
	if (event->type->role != ROLE_FORK)
		return 0;
	extras[0] =
		number_field("parent_pid", 4, process_of(threads, event_operand(event, 0, false)));
	extras[1] =
		number_field("child_pid", 4, process_of(threads, event_operand(event, 2, false)));
	return 2;
}

// Finds or adds the class, and returns as add_class does.
static NO_INLINE uint32_t find_kernel_class(struct ctf_export *e, const struct translation *t,
					    const struct event *event, const char *call,
					    uint64_t shape, struct ctf_fields extras)
{
	uint32_t class = (uint32_t)map_get(&e->classes, shape);
	if (class)
		return class;
	AUTO_FREE struct value *all = xcalloc(event->field_count + MAX_EXTRA_FIELDS, sizeof(*all));
	size_t count = 0;
	for (; count < event->field_count; count++) {
		all[count] = event->values[count];
		all[count].name = span_of_text(t->field_names[count]);
	}
	FOR_EACH(extra, extras.fields, extras.count)
		all[count++] = *extra;
	AUTO_FREE char *name = NULL;
	if (!call)
		name = xstrdup(t->name);
	else if (event->type->role == ROLE_SYSCALL_ENTER)
		name = xasprintf("syscall_entry_%s", call);
	else
		name = xasprintf("syscall_exit_%s", call);
	return add_class(e, shape, name, CTF_CPU_STREAM,
			 (struct ctf_fields){ all, event->values, count });
}

// The name of the system call that the event enters or leaves; NULL for any other event.
static const char *syscall_of(struct ctf_export *e, const char *machine, const struct event *event)
{
	if (event->type->role != ROLE_SYSCALL_ENTER && event->type->role != ROLE_SYSCALL_EXIT)
		return NULL;
	const struct value *number = event_operand(event, 0, false);
	const char *name =
		number ? syscall_name(&e->syscalls, machine,
				      event->thread && event->thread->is_32_bit, number->number)
		       : NULL;
	return name ? name : "unknown";
}

static void write_kernel_event(struct ctf_export *e, struct out_stream *stream,
			       struct machine *machine, struct event *event)
{
	if (UNLIKELY(!e->is_kernel)) {
		e->is_kernel = true;
		write_state_dump(e, stream, &machine->threads, event->time);
	}
	while (UNLIKELY(e->translation_count <= event->type->index))
		APPEND(e->translations, e->translation_count)->name = NULL;
	struct translation *t = &e->translations[event->type->index];
	if (UNLIKELY(!t->name))
		translate_type(t, event->type);

	struct value extra_values[MAX_EXTRA_FIELDS];
	struct ctf_fields extras = { extra_values, NULL,
				     translate_values(t, &machine->threads, event, extra_values) };
	struct ctf_fields fields = { event->values, event->values, event->field_count };
	const char *call = syscall_of(e, machine->architecture, event);
	// The type and the call's name stay at their addresses, which therefore identify them.
	struct ctf_shape shape = ctf_measure(
		&fields, hash_mix((uintptr_t)event->type, (uint64_t)(uintptr_t)call << 16));
	shape.bytes += sizeof(extra_values);
	if (shape.hash != t->last_shape || !t->last_class) {
		t->last_shape = shape.hash;
		t->last_class = find_kernel_class(e, t, event, call, shape.hash, extras);
	}
	if (UNLIKELY(!t->last_class)) {
		e->left_out++;
		return;
	}
	uint8_t *out =
		ctf_put_fields(begin_event(e, stream, t->last_class, event, shape.bytes), fields);
	out_stream_end_event(stream, extras.count ? ctf_put_fields(out, extras) : out);
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct ctf_export *e = (struct ctf_export *)consumer;
	if (UNLIKELY(machine != e->machine)) {
		if (e->machine)
			e->refusal = "a CTF trace has one set of CPUs, and the events are of "
				     "several boots, machines or clocks";
		else if (machine->counts_ticks)
			e->refusal = "a CTF trace needs times, and the events have only ticks";
		if (e->refusal)
			return false;
		e->machine = machine;
	}
	struct out_stream *stream =
		stream_of(e, event->cpu, event->time < INT64_MAX ? event->time : 0);
	if (LIKELY(event->kind == EVENT_KERNEL))
		write_kernel_event(e, stream, machine, event);
	else if (event->kind == EVENT_LOSS)
		out_stream_add_loss(stream, monotonic_time(e, stream, event->time), event->lost);
	else
		write_track_event(e, stream, event);
	e->error = stream->error;
	return !e->error;
}

int ctf_export_create(struct ctf_export **out, const char *path, struct failure *err)
{
	struct ctf_export *e = xcalloc(1, sizeof(*e));
	e->consumer.take = take_event;
	e->consumer.takes_stacks_as_text = true;
	int result = ctf_folder_open(&e->folder, path, err);
	if (result < 0)
		ctf_export_destroy(e);
	else
		*out = e;
	return result;
}

void ctf_export_destroy(struct ctf_export *e)
{
	if (!e)
		return;
	FOR_EACH(stream, e->streams, ARRAY_SIZE(e->streams)) {
		if (*stream)
			out_stream_deinit(*stream);
		free(*stream);
	}
	FOR_EACH(t, e->translations, e->translation_count) {
		FOR_EACH(name, t->field_names, t->field_count)
			free(*name);
		free(t->field_names);
		free(t->priorities);
		free(t->name);
	}
	free(e->translations);
	map_deinit(&e->classes);
	buffer_deinit(&e->declarations);
	ctf_folder_deinit(&e->folder);
	free(e);
}

struct event_consumer *ctf_export_consumer(struct ctf_export *e)
{
	return &e->consumer;
}

static int write_metadata(struct ctf_export *e)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	ctf_declare_trace(&text, e->machine, e->is_kernel);
	buffer_append(&text, e->declarations.data, e->declarations.size);
	AUTO_CLOSE int fd = output_create_private(e->folder.fd, "metadata");
	int result = fd < 0 ? -errno : fd_write_all(fd, text.data, text.size);
	if (result == 0 && fsync(fd) < 0)
		return -errno;
	return result;
}

int ctf_export_commit(struct ctf_export *e, struct conversion *conversion, struct failure *err)
{
	if (e->refusal)
		return refuse(err, "%s", e->refusal);
	for (size_t i = 0; i < ARRAY_SIZE(e->streams) && !e->error; i++)
		if (e->streams[i])
			e->error = out_stream_finish(
				e->streams[i], i < TRANSLATOR_MAX_CPUS ? e->machine->lost[i] : 0);
	if (!e->error)
		e->error = write_metadata(e);
	if (e->error)
		return fail(err, -e->error, "cannot write %s", e->folder.path);
	if (e->reordered)
		log_warning("%" PRIu64
			    " events were out of order, and have the time of the event before "
			    "them",
			    e->reordered);
	if (e->left_out)
		conversion_damage(conversion,
				  "%" PRIu64
				  " events are left out: a trace may have %d kinds of events, "
				  "and %d MiB of metadata",
				  e->left_out, CTF_MAX_CLASSES, MAX_METADATA_BYTES >> 20);
	return ctf_folder_commit(&e->folder, err);
}
