#include "timeline/libraries.h"

#include <linux/perf_event.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "perf/process_events.h"
#include "probe/probe.h"
#include "symbols/loaded_objects.h"
#include "timeline/annotations.h"
#include "trace_numbers.h"

enum {
	MAX_CALLS = 4096
};

enum {
	FIRST_FIELD,
	SECOND_FIELD,
	THIRD_FIELD,
	FIELD_COUNT
};

// One kernel event that we hear.
struct ear {
	struct libraries *owner;
	const char *function;
	bool has_exit;
	struct annotations annotations;
	struct annotation fields[FIELD_COUNT]; // a missing one is not plain
	struct ear *next;
};

struct change {
	uint64_t time;
	struct loaded_object object;
};

// A call that has not returned. Only then does dlmopen tell the namespace, so its loads wait here.
struct call {
	uint32_t tid;
	const char *function;
	size_t loads, unloads;
	struct change *held;
	size_t held_count;
	struct call *next;
};

struct libraries {
	struct libraries_options options;
	struct perf_feed *feed;
	struct loaded_objects objects;
	struct field_context context;
	struct ear *ears;
	struct call *calls; // the innermost first
	size_t call_count;
	uint64_t lost;
};

// A track of their own, since they need not nest with a thread's probed functions.
static uint64_t loader_track(struct tracks *tracks, uint32_t tid)
{
	return tracks_named(tracks, tracks_of_thread(tracks, tid, 0), "Libraries", 0, false);
}

static void describe(const struct loaded_object *object, struct buffer *fields)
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

// Adds to the fields that are there, and frees them.
static void write_change(struct libraries *libraries, const char *name, uint32_t tid,
			 struct change change, struct buffer *fields)
{
	struct tracks *tracks = libraries->options.tracks;
	annotate_text(fields, "path", change.object.file->path);
	describe(&change.object, fields);
	tracks_write(tracks, change.time, loader_track(tracks, tid), TRACK_EVENT_TYPE_INSTANT, name,
		     span_of(fields));
	buffer_deinit(fields);
}

static struct call *find_call(const struct libraries *libraries, uint32_t tid)
{
	FOR_EACH_LINKED(call, libraries->calls)
		if (call->tid == tid)
			return call;
	return NULL;
}

// `fields` are those of the slice's end; `link_namespace` is negative if unknown.
static void end_call(struct libraries *libraries, struct call *call, uint64_t time,
		     int64_t link_namespace, struct span fields)
{
	FOR_EACH(change, call->held, call->held_count) {
		struct buffer own = { 0 };
		if (link_namespace >= 0)
			annotate_number(&own, "namespace", DEBUG_ANNOTATION_INT_VALUE,
					(uint64_t)link_namespace);
		write_change(libraries, "load", call->tid, *change, &own);
	}
	struct tracks *tracks = libraries->options.tracks;
	tracks_write(tracks, time, loader_track(tracks, call->tid), TRACK_EVENT_TYPE_SLICE_END,
		     NULL, fields);
	UNLINK(libraries->calls, call);
	libraries->call_count--;
	free(call->held);
	free(call);
}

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
	// Where unmapping cannot be seen, a mapping in the same place shows it.
	unload(libraries, mapping->pid, tid, time, mapping->start, mapping->size);
	loaded_objects_add(&libraries->objects, mapping->pid, change.object);
	struct call *call = find_call(libraries, tid);
	if (call)
		call->loads++;
	if (call && text_equal(call->function, "dlmopen"))
		*APPEND(call->held, call->held_count) = change;
	else
		write_change(libraries, "load", tid, change, &(struct buffer){ 0 });
}

// The start of every record that we read.
struct task_record {
	struct perf_event_header header;
	uint32_t ids[4];
};

struct mapping_record {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t start, size, offset;
	uint32_t major, minor;
	uint64_t inode, generation;
	uint32_t protection, flags;
	char path[];
};

static void on_perf_record(void *context, const struct timeline_event *timeline_event)
{
	struct libraries *libraries = context;
	const struct task_record *task = (const void *)timeline_event->record.data;
	const struct mapping_record *map = (const void *)timeline_event->record.data;
	uint32_t type = task->header.type, pid = task->ids[0];
	if (type == PERF_RECORD_MMAP2 && map->path[0] == '/' &&
	    map->path[1] != '/') { // as in //anon
		tracks_set_process(libraries->options.tracks, map->tid, pid);
		load(libraries,
		     &(struct mapping){ pid, map->start, map->size, map->offset, map->inode,
					map->path },
		     map->tid, timeline_event->time);
	} else if (type == PERF_RECORD_COMM && (task->header.misc & PERF_RECORD_MISC_COMM_EXEC)) {
		loaded_objects_forget(&libraries->objects, pid);
	} else if (type == PERF_RECORD_FORK && pid != task->ids[1]) {
		loaded_objects_fork(&libraries->objects, task->ids[1], pid);
	} else if (type == PERF_RECORD_EXIT) {
		for (struct call *call; (call = find_call(libraries, task->ids[2]));)
			end_call(libraries, call, timeline_event->time, -1,
				 NO_BYTES); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
		if (pid == task->ids[2])
			loaded_objects_forget(&libraries->objects, pid);
	} else if (type == PERF_RECORD_LOST) {
		libraries->lost += load_u64(&task->ids[2], HOST_IS_BIG_ENDIAN);
	}
}

static uint64_t field_of(const struct ear *ear, int field,
			 const struct timeline_event *timeline_event)
{
	return ear->fields[field].is_plain
		       ? annotation_value(&ear->fields[field], timeline_event->record.data)
		       : 0;
}

static void on_unmap(void *context, const struct timeline_event *timeline_event)
{
	const struct ear *ear = context;
	unload(ear->owner, tracks_process_of(ear->owner->options.tracks, timeline_event->tid),
	       timeline_event->tid, timeline_event->time,
	       field_of(ear, FIRST_FIELD, timeline_event),
	       field_of(ear, SECOND_FIELD, timeline_event));
}

static void on_entry(void *context, const struct timeline_event *timeline_event)
{
	const struct ear *ear = context;
	struct libraries *libraries = ear->owner;
	struct tracks *tracks = libraries->options.tracks;
	bool is_slice = ear->has_exit && libraries->call_count < MAX_CALLS;
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	uint8_t *start = buffer_reserve(&fields, ear->annotations.bound);
	fields.size = (size_t)(annotations_put(&ear->annotations, start, timeline_event->record,
					       &libraries->context) -
			       start);
	tracks_write(tracks, timeline_event->time, loader_track(tracks, timeline_event->tid),
		     is_slice ? TRACK_EVENT_TYPE_SLICE_BEGIN : TRACK_EVENT_TYPE_INSTANT,
		     ear->function, span_of(&fields));
	if (!is_slice)
		return;
	struct call *call = xmalloc(sizeof(*call));
	*call = (struct call){ .tid = timeline_event->tid,
			       .function = ear->function,
			       .next = libraries->calls };
	libraries->calls = call;
	libraries->call_count++;
}

static void on_return(void *context, const struct timeline_event *timeline_event)
{
	const struct ear *ear = context;
	struct libraries *libraries = ear->owner;
	struct call *call = find_call(libraries, timeline_event->tid);
	if (!call || !text_equal(call->function, ear->function))
		return;
	uint64_t result = field_of(ear, FIRST_FIELD, timeline_event);
	bool opens = !text_equal(ear->function, "dlclose"),
	     has_failed = opens ? !result : (uint32_t)result;
	int64_t link_namespace = !has_failed && ear->fields[THIRD_FIELD].is_plain
					 ? (int64_t)field_of(ear, THIRD_FIELD, timeline_event)
					 : -1;
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	annotate_number(&fields, "failed", DEBUG_ANNOTATION_BOOL_VALUE, has_failed);
	annotate_number(&fields, opens ? "objects_loaded" : "objects_unloaded",
			DEBUG_ANNOTATION_UINT_VALUE, opens ? call->loads : call->unloads);
	if (opens && !has_failed) {
		annotate_number(&fields, "handle", DEBUG_ANNOTATION_POINTER_VALUE, result);
		const struct loaded_object *object = loaded_objects_find(
			&libraries->objects,
			tracks_process_of(libraries->options.tracks, timeline_event->tid),
			field_of(ear, SECOND_FIELD, timeline_event));
		if (object) {
			annotate_text(&fields, "file", object->file->path);
			describe(object, &fields);
		}
	}
	if (link_namespace >= 0)
		annotate_number(&fields, "namespace", DEBUG_ANNOTATION_INT_VALUE,
				(uint64_t)link_namespace);
	end_call(libraries, call, timeline_event->time, link_namespace, span_of(&fields));
}

static struct ear *add_ear(struct libraries *libraries, const struct event_format *format,
			   const char *const *names, timeline_handler *handle)
{
	struct ear *ear = xmalloc(sizeof(*ear));
	*ear = (struct ear){ .owner = libraries, .next = libraries->ears };
	for (size_t i = 0; i < FIELD_COUNT && names[i]; i++)
		if (format_field(format, names[i]))
			ear->fields[i] = annotation_of(format, format_field(format, names[i]),
						       &libraries->options.layout, NULL);
	timeline_listen(libraries->options.timeline, format, handle, ear);
	return libraries->ears = ear;
}

void libraries_hear_unmaps(struct libraries *libraries, const struct event_format *format)
{
	add_ear(libraries, format, (const char *[]){ "addr", "len", NULL }, on_unmap);
}

void libraries_hear_probe(struct libraries *libraries, const Pb__Probe *probe,
			  const struct event_format *format)
{
	bool is_exit = probe_argument_named(probe, "result");
	struct ear *ear =
		add_ear(libraries, format, (const char *[]){ "result", "base", "namespace" },
			is_exit ? on_return : on_entry);
	ear->function = probe->title;
	ear->has_exit = probe->function;
	annotations_init(&ear->annotations, format, &libraries->options.layout, probe, "");
}

static bool on_present(void *context, const struct mapping *mapping)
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
	int result =
		perf_feed_create(&libraries->feed, options->loop, options->timeline, options->tids,
				 options->tid_count, on_perf_record, libraries, err);
	if (!options->tid_count)
		mappings_visit(0, on_present, libraries);
	FOR_EACH(tid, options->tids, options->tid_count)
		mappings_visit(tracks_process_of(options->tracks, *tid), on_present, libraries);
	return result;
}

void libraries_drain(struct libraries *libraries)
{
	if (libraries->feed)
		perf_feed_drain(libraries->feed);
}

void libraries_finish(struct libraries *libraries)
{
	FOR_EACH_LINKED(call, libraries->calls)
		end_call(libraries, call, clock_boot_ns(), -1, NO_BYTES);
}

uint64_t libraries_lost(const struct libraries *libraries)
{
	return libraries->lost;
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
	perf_feed_destroy(libraries->feed);
	loaded_objects_deinit(&libraries->objects);
	FOR_EACH_LINKED(ear, libraries->ears) {
		annotations_deinit(&ear->annotations);
		free(ear);
	}
	FOR_EACH_LINKED(call, libraries->calls) {
		free(call->held);
		free(call);
	}
	free(libraries);
}
