#include "timeline/libraries.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "perf/process_events.h"
#include "probe/probe.h"
#include "symbols/loaded_objects.h"
#include "timeline/annotations.h"
#include "trace_numbers.h"

enum {
	MAX_CALLS = 4096, // that are open at once; further ones become instants
	UNKNOWN_NAMESPACE = -1,
};

// Indexes into a subscription's fields, for munmap and for the exit of a loader function.
enum {
	UNMAP_ADDRESS,
	UNMAP_SIZE,
};
enum {
	EXIT_RESULT,
	EXIT_BASE,
	EXIT_NAMESPACE,
	MAX_FIELDS
};

// One kernel event that we listen to, and the context of its handler.
struct subscription {
	struct libraries *owner;
	const char *function; // that the probe is in
	bool has_exit;	      // the function's exits are probed too
	struct annotations annotations;
	struct annotation fields[MAX_FIELDS]; // is_plain is false if the event lacks the field
	struct subscription *next;
};

// A load or an unload.
struct change {
	uint64_t time;
	struct loaded_object object;
};

// A call of a loader function that has not returned.
struct call {
	uint32_t tid;
	const char *function;
	size_t loads, unloads;
	// Only dlmopen's result tells the link namespace, so its loads are written when it returns.
	struct change *held_loads;
	size_t held_count;
	struct call *next;
};

struct libraries {
	struct libraries_options options;
	struct process_events *process_events;
	uint32_t feed; // the timeline's, for the records of process_events
	struct loaded_objects objects;
	struct field_context context;
	struct subscription *subscriptions;
	struct call *calls; // the innermost first
	size_t call_count;
	uint64_t lost;
};

// Loader calls need not nest with a thread's probed functions, so they get a track of their own.
static uint64_t loader_track(struct tracks *tracks, uint32_t tid)
{
	return tracks_named(tracks, tracks_of_thread(tracks, tid, 0), "Libraries", 0, false);
}

static void annotate_object(const struct loaded_object *object, struct buffer *fields)
{
	const struct object_file *file = object->file;
	annotate_number(fields, "base_address", DEBUG_ANNOTATION_POINTER_VALUE, object->base);
	if (file->was_read)
		annotate_number(fields, "memory_size", DEBUG_ANNOTATION_UINT_VALUE,
				file->memory_size);
	annotate_text(fields, "build_id", file->build_id);
	annotate_text(fields, "debug_link", file->debug_link);
	if (file->debug_link)
		annotate_number(fields, "debug_link_crc", DEBUG_ANNOTATION_UINT_VALUE,
				file->debug_link_crc);
}

// Writes an instant with the object's annotations after those in `fields`, and frees that buffer.
static void write_change(struct libraries *libraries, const char *name, uint32_t tid,
			 struct change change, struct buffer *fields)
{
	struct tracks *tracks = libraries->options.tracks;
	annotate_text(fields, "path", change.object.file->path);
	annotate_object(&change.object, fields);
	tracks_write(tracks, change.time, loader_track(tracks, tid), TRACK_EVENT_TYPE_INSTANT, name,
		     span_of(fields));
	buffer_deinit(fields);
}

// The thread's innermost open call, or NULL.
static struct call *find_call(const struct libraries *libraries, uint32_t tid)
{
	FOR_EACH_LINKED(call, libraries->calls)
		if (call->tid == tid)
			return call;
	return NULL;
}

// Ends the call's slice with those fields, and frees the call. A negative namespace is unknown.
static void end_call(struct libraries *libraries, struct call *call, uint64_t time,
		     int64_t link_namespace, struct span fields)
{
	FOR_EACH(change, call->held_loads, call->held_count) {
		struct buffer load_fields = { 0 };
		if (link_namespace >= 0)
			annotate_number(&load_fields, "namespace", DEBUG_ANNOTATION_INT_VALUE,
					(uint64_t)link_namespace);
		write_change(libraries, "load", call->tid, *change, &load_fields);
	}
	struct tracks *tracks = libraries->options.tracks;
	tracks_write(tracks, time, loader_track(tracks, call->tid), TRACK_EVENT_TYPE_SLICE_END,
		     NULL, fields);
	UNLINK(libraries->calls, call);
	libraries->call_count--;
	free(call->held_loads);
	free(call);
}

// Unloads every object whose code starts in that range.
static void unload(struct libraries *libraries, uint32_t pid, uint32_t tid, uint64_t time,
		   uint64_t start, uint64_t size)
{
	struct call *call = find_call(libraries, tid);
	for (struct change change = { .time = time };
	     loaded_objects_take(&libraries->objects, pid, start, size, &change.object);) {
		write_change(libraries, "unload", tid, change, &(struct buffer){ 0 });
		if (call)
			call->unloads++;
	}
}

static void load(struct libraries *libraries, const struct mapping *mapping, uint32_t tid,
		 uint64_t time)
{
	struct change change = { .time = time };
	if (!loaded_objects_describe(&libraries->objects, mapping, &change.object))
		return;
	// An object that was in this place has been unloaded, even if its munmap was not seen.
	unload(libraries, mapping->pid, tid, time, mapping->start, mapping->size);
	loaded_objects_add(&libraries->objects, mapping->pid, change.object);
	struct call *call = find_call(libraries, tid);
	if (call)
		call->loads++;
	if (call && text_equal(call->function, "dlmopen"))
		*APPEND(call->held_loads, call->held_count) = change;
	else
		write_change(libraries, "load", tid, change, &(struct buffer){ 0 });
}

static void end_calls_of_thread(struct libraries *libraries, uint32_t tid, uint64_t time)
{
	for (struct call *call; (call = find_call(libraries, tid));)
		// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): end_call unlinks what it frees
		end_call(libraries, call, time, UNKNOWN_NAMESPACE, NO_BYTES);
}

// Perf's records go through the timeline, which orders them with the ftrace events.
static void queue_perf_record(void *context, uint32_t cpu, uint64_t time, struct span record)
{
	const struct libraries *libraries = context;
	timeline_add_record(libraries->options.timeline, libraries->feed, cpu, time, record);
}

static void on_perf_record(void *context, const struct timeline_event *event)
{
	struct libraries *libraries = context;
	struct process_event decoded;
	switch (process_event_decode(event->record.data, &decoded)) {
	case PROCESS_EVENT_MAP:
		tracks_set_process(libraries->options.tracks, decoded.tid, decoded.pid);
		load(libraries, &decoded.mapping, decoded.tid, event->time);
		break;
	case PROCESS_EVENT_EXEC:
		loaded_objects_forget(&libraries->objects, decoded.pid);
		break;
	case PROCESS_EVENT_FORK:
		loaded_objects_fork(&libraries->objects, decoded.parent_pid, decoded.pid);
		break;
	case PROCESS_EVENT_EXIT:
		end_calls_of_thread(libraries, decoded.tid, event->time);
		if (decoded.tid == decoded.pid)
			loaded_objects_forget(&libraries->objects, decoded.pid);
		break;
	case PROCESS_EVENT_LOST:
		libraries->lost += decoded.lost_count;
		break;
	case PROCESS_EVENT_RENAME:
	case PROCESS_EVENT_NEW_THREAD:
	case PROCESS_EVENT_MAP_MEMORY:
	case PROCESS_EVENT_OTHER:
		break;
	}
}

// 0 if the event lacks the field.
static uint64_t field_of(const struct subscription *subscription, int index,
			 const struct timeline_event *event)
{
	const struct annotation *field = &subscription->fields[index];
	return field->is_plain ? annotation_value(field, event->record.data) : 0;
}

static void on_unmap(void *context, const struct timeline_event *event)
{
	const struct subscription *subscription = context;
	struct libraries *libraries = subscription->owner;
	uint32_t pid = task_uuids_process_of(&libraries->options.tracks->tasks, event->tid);
	unload(libraries, pid, event->tid, event->time,
	       field_of(subscription, UNMAP_ADDRESS, event),
	       field_of(subscription, UNMAP_SIZE, event));
}

static void on_entry(void *context, const struct timeline_event *event)
{
	const struct subscription *subscription = context;
	struct libraries *libraries = subscription->owner;
	struct tracks *tracks = libraries->options.tracks;
	bool is_slice = subscription->has_exit && libraries->call_count < MAX_CALLS;
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	uint8_t *start = buffer_reserve(&fields, subscription->annotations.bound);
	uint8_t *end = annotations_put(&subscription->annotations, start, event->record,
				       &libraries->context);
	fields.size = (size_t)(end - start);
	tracks_write(tracks, event->time, loader_track(tracks, event->tid),
		     is_slice ? TRACK_EVENT_TYPE_SLICE_BEGIN : TRACK_EVENT_TYPE_INSTANT,
		     subscription->function, span_of(&fields));
	if (!is_slice)
		return;
	struct call *call = xmalloc(sizeof(*call));
	*call = (struct call){ .tid = event->tid,
			       .function = subscription->function,
			       .next = libraries->calls };
	libraries->calls = call;
	libraries->call_count++;
}

static void on_return(void *context, const struct timeline_event *event)
{
	const struct subscription *subscription = context;
	struct libraries *libraries = subscription->owner;
	struct call *call = find_call(libraries, event->tid);
	if (!call || !text_equal(call->function, subscription->function))
		return;
	uint64_t result = field_of(subscription, EXIT_RESULT, event);
	// dlopen and dlmopen fail with NULL, and dlclose with an int that is not 0.
	bool opens = !text_equal(subscription->function, "dlclose");
	bool has_failed = opens ? result == 0 : (uint32_t)result != 0;
	int64_t link_namespace = UNKNOWN_NAMESPACE;
	if (!has_failed && subscription->fields[EXIT_NAMESPACE].is_plain)
		link_namespace = (int64_t)field_of(subscription, EXIT_NAMESPACE, event);

	AUTO(buffer_deinit) struct buffer fields = { 0 };
	annotate_number(&fields, "failed", DEBUG_ANNOTATION_BOOL_VALUE, has_failed);
	annotate_number(&fields, opens ? "objects_loaded" : "objects_unloaded",
			DEBUG_ANNOTATION_UINT_VALUE, opens ? call->loads : call->unloads);
	if (opens && !has_failed) {
		annotate_number(&fields, "handle", DEBUG_ANNOTATION_POINTER_VALUE, result);
		const struct loaded_object *object = loaded_objects_find(
			&libraries->objects,
			task_uuids_process_of(&libraries->options.tracks->tasks, event->tid),
			field_of(subscription, EXIT_BASE, event));
		if (object) {
			annotate_text(&fields, "file", object->file->path);
			annotate_object(object, &fields);
		}
	}
	if (link_namespace >= 0)
		annotate_number(&fields, "namespace", DEBUG_ANNOTATION_INT_VALUE,
				(uint64_t)link_namespace);
	end_call(libraries, call, event->time, link_namespace, span_of(&fields));
}

// `names` are those of the fields to read, up to MAX_FIELDS or a NULL.
static struct subscription *subscribe(struct libraries *libraries,
				      const struct event_format *format, const char *const *names,
				      timeline_handler *handle)
{
	struct subscription *subscription = xmalloc(sizeof(*subscription));
	*subscription =
		(struct subscription){ .owner = libraries, .next = libraries->subscriptions };
	libraries->subscriptions = subscription;
	for (size_t i = 0; i < MAX_FIELDS && names[i]; i++) {
		const struct field_format *field = format_field(format, names[i]);
		if (field)
			subscription->fields[i] =
				annotation_of(format, field, &libraries->options.layout, NULL);
	}
	timeline_listen(libraries->options.timeline, format, handle, subscription);
	return subscription;
}

void libraries_listen_to_unmaps(struct libraries *libraries, const struct event_format *format)
{
	subscribe(libraries, format, (const char *[]){ "addr", "len", NULL }, on_unmap);
}

void libraries_listen_to_probe(struct libraries *libraries, const Pb__Probe *probe,
			       const struct event_format *format)
{
	bool is_exit = probe_argument_named(probe, "result");
	struct subscription *subscription =
		subscribe(libraries, format, (const char *[]){ "result", "base", "namespace" },
			  is_exit ? on_return : on_entry);
	subscription->function = probe->title;
	subscription->has_exit = probe->function;
	annotations_init(&subscription->annotations, format, &libraries->options.layout, probe);
}

static bool on_existing_mapping(void *context, const struct mapping *mapping)
{
	struct libraries *libraries = context;
	struct change change = { .time = clock_boot_ns() };
	if (loaded_objects_describe(&libraries->objects, mapping, &change.object)) {
		struct buffer fields = { 0 };
		annotate_number(&fields, "already_loaded", DEBUG_ANNOTATION_BOOL_VALUE, true);
		loaded_objects_add(&libraries->objects, mapping->pid, change.object);
		write_change(libraries, "load", mapping->pid, change, &fields);
	}
	return true;
}

int libraries_start(struct libraries *libraries, struct failure *err)
{
	const struct libraries_options *options = &libraries->options;
	libraries->feed = timeline_add_feed(options->timeline, on_perf_record, libraries);
	const struct process_events_options perf = { .topic = PROCESS_EVENTS_MAPPINGS,
						     .loop = options->loop,
						     .tids = options->tids,
						     .tid_count = options->tid_count,
						     .on_record = queue_perf_record,
						     .context = libraries };
	int result = process_events_create(&libraries->process_events, &perf, err);
	// The rings are open before /proc is read, so that no mapping falls between the two.
	if (!options->tid_count)
		mappings_visit(0, on_existing_mapping, libraries);
	FOR_EACH(tid, options->tids, options->tid_count)
		mappings_visit(task_uuids_process_of(&options->tracks->tasks, *tid),
			       on_existing_mapping, libraries);
	return result;
}

void libraries_drain(struct libraries *libraries)
{
	if (libraries->process_events)
		process_events_drain(libraries->process_events);
}

void libraries_finish(struct libraries *libraries)
{
	FOR_EACH_LINKED(call, libraries->calls)
		end_call(libraries, call, clock_boot_ns(), UNKNOWN_NAMESPACE, NO_BYTES);
}

struct loss_count libraries_lost(const struct libraries *libraries)
{
	const struct process_events *events = libraries->process_events;
	return (struct loss_count){ .items.events = libraries->lost,
				    .gaps = events ? process_events_gaps(events) : 0 };
}

struct libraries *libraries_create(const struct libraries_options *options)
{
	struct libraries *libraries = xcalloc(1, sizeof(*libraries));
	libraries->options = *options;
	return libraries;
}

void libraries_destroy(struct libraries *libraries)
{
	if (!libraries)
		return;
	process_events_destroy(libraries->process_events);
	loaded_objects_deinit(&libraries->objects);
	FOR_EACH_LINKED(subscription, libraries->subscriptions) {
		annotations_deinit(&subscription->annotations);
		free(subscription);
	}
	FOR_EACH_LINKED(call, libraries->calls) {
		free(call->held_loads);
		free(call);
	}
	free(libraries);
}
