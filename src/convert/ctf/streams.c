#include "convert/ctf/streams.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/heap.h"
#include "base/log.h"
#include "base/text.h"
#include "convert/ctf/mapper.h"
#include "convert/ctf/repair.h"

enum {
	// Each has the metadata read anew.
	MAX_RESUMPTIONS = 64
};

// How a stream came to be read.
struct origin {
	const struct ctf_source *source;
	bool is_one_file; // and not several, as with rotation
	bool is_cut_packet;
	uint64_t skipped_packets;
	uint64_t bits; // in all of the trace's files: no stream has more events
};

struct stream {
	struct ctf_stream mapped;
	struct origin origin;
	bt_message_iterator *iterator;
	bt_message_iterator_next_status status;
	bt_message_array_const messages;
	uint64_t next, count;
	const bt_stream_class *class;
	bool has_clock;
	int64_t clock_zero; // what is taken off its times
	uint64_t time;	    // of the next message if that is timed, and else of the last
	bool is_timed, has_loss;
	uint64_t packets, events, lost_events, lost_packets;
	char *file;
	char *trouble; // what stopped it after the messages in hand, or NULL
};

struct reader {
	struct conversion *conversion;
	const bt_component_class_source *reader_class;
	struct repairs repairs;
	struct mapper *mapper;
	struct heap streams;
	uint64_t stream_count, resumptions, early_events;
};

struct opening {
	const bt_component_class_source *reader_class;
	const struct strings *folders;
	struct stream *streams;
	uint64_t count;
	bool is_open;
};

static bt_graph_simple_sink_component_initialize_func_status
keep_iterator(bt_message_iterator *iterator, void *stream)
{
	((struct stream *)stream)->iterator = iterator;
	return BT_GRAPH_SIMPLE_SINK_COMPONENT_INITIALIZE_FUNC_STATUS_OK;
}

static bt_graph_simple_sink_component_consume_func_status
consume_nothing(bt_message_iterator *iterator, void *stream)
{
	(void)iterator, (void)stream;
	return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_OK;
}

// A sink on each port gets us its iterator. The graph runs once, which only makes those.
static void open_graph(void *context)
{
	struct opening *opening = context;
	bt_graph *graph = bt.graph_create(0);
	bt_value *parameters = bt.value_map_create(), *inputs;
	if (!graph || !parameters ||
	    bt.value_map_insert_empty_array_entry(parameters, "inputs", &inputs))
		return;
	FOR_EACH(folder, opening->folders->items, opening->folders->count)
		if (bt.value_array_append_string_element(inputs, *folder))
			return;
	const bt_component_source *source;
	if (bt.graph_add_source_component(graph, opening->reader_class, "source", parameters,
					  BT_LOGGING_LEVEL_ERROR, &source))
		return;
	opening->count = bt.component_source_get_output_port_count(source);
	opening->streams = xcalloc((size_t)opening->count + 1, sizeof(struct stream));
	for (uint64_t i = 0; i < opening->count; i++) {
		AUTO_FREE char *name = xasprintf("%" PRIu64, i);
		const bt_component_sink *sink;
		if (bt.graph_add_simple_sink_component(graph, name, keep_iterator, consume_nothing,
						       NULL, &opening->streams[i], &sink) ||
		    bt.graph_connect_ports(
			    graph, bt.component_source_borrow_output_port_by_index_const(source, i),
			    bt.component_sink_borrow_input_port_by_index_const(sink, 0), NULL))
			return;
	}
	opening->is_open =
		!opening->count || bt.graph_run_once(graph) == BT_GRAPH_RUN_ONCE_STATUS_OK;
}

// The streams start at `time`, and move on to their first event when that has come.
static int open_streams(struct reader *r, const struct strings *folders, struct origin origin,
			uint64_t time, struct failure *err)
{
	struct opening opening = { .reader_class = r->reader_class, .folders = folders };
	babeltrace_forget_log();
	if (!babeltrace_guard(open_graph, &opening, err))
		return -EINVAL;
	if (!opening.is_open) {
		babeltrace_explain_from_log(err);
		return -EINVAL;
	}
	origin.is_one_file |= folders->count == 1 && opening.count == origin.source->file_count;
	FOR_EACH(stream, opening.streams, opening.count) {
		stream->origin = origin;
		stream->time = time;
		heap_push(&r->streams, (struct heap_entry){ time, r->stream_count++, stream });
	}
	return 0;
}

static int open_copy(struct reader *r, char *folder, struct origin origin, uint64_t time)
{
	struct failure cause;
	return open_streams(r, &(struct strings){ &folder, 1 }, origin, time, &cause);
}

static const char *last_part(const char *path)
{
	const char *end = path + strlen(path);
	while (end > path && end[-1] == '/')
		end--;
	const char *slash = memrchr(path, '/', (size_t)(end - path));
	return slash ? slash + 1 : path;
}

static void begin_stream(struct reader *r, struct stream *s, const bt_stream *stream)
{
	const char *name = bt.stream_get_name(stream);
	s->file = xstrdup(name ? last_part(name) : "stream");
	s->class = bt.stream_borrow_class_const(stream);
	const bt_clock_class *clock = bt.stream_class_borrow_default_clock_class_const(s->class);
	s->has_clock = clock;
	if (clock && r->conversion->counts_from_boot &&
	    bt.clock_class_cycles_to_ns_from_origin(clock, 0, &s->clock_zero))
		babeltrace_explain(&(struct failure){ 0 });
	mapper_begin_stream(r->mapper, &s->mapped, bt.stream_borrow_trace_const(stream), s->file,
			    (uintptr_t)s->origin.source);
}

static void report_stop(struct reader *r, struct stream *s, const char *cause)
{
	struct origin origin = s->origin;
	if (origin.is_cut_packet)
		return; // its last event is bound to be cut, and that has been said
	// The packet that has begun is the bad one, unless it has ended too.
	uint64_t index = origin.skipped_packets + s->packets, offset;
	AUTO_FREE char *rest = NULL;
	bool resumes = origin.is_one_file && r->resumptions++ < MAX_RESUMPTIONS;
	const char *file = s->file ? s->file : "(a stream)";
	bool is_found = s->file && repair_locate(&r->repairs, origin.source, file, index, &offset,
						 resumes ? &rest : NULL);
	origin.skipped_packets = index + 1;
	resumes = resumes && is_found && (!rest || open_copy(r, rest, origin, s->time) == 0);
	AUTO_FREE char *place =
		is_found || !index
			? xasprintf("the packet at offset %" PRIu64, is_found ? offset : 0)
			: xasprintf("its packet number %" PRIu64, index + 1);
	conversion_damage(r->conversion, "%s/%s: in %s: %s; the rest of the %s is skipped",
			  origin.source->folder, file, place, cause, resumes ? "packet" : "stream");
	if (s->file)
		mapper_add_loss(r->mapper, &s->mapped, s->time, 0, 0);
}

static void fetch_messages(void *stream)
{
	struct stream *s = stream;
	s->status = bt.message_iterator_next(s->iterator, &s->messages, &s->count);
}

// NULL at the end of the stream, with a message in `err` if it is an early one.
static const bt_message *peek(struct stream *s, struct failure *err)
{
	if (LIKELY(s->next < s->count))
		return s->messages[s->next];
	if (s->trouble) {
		failure_set(err, 0, "%s", s->trouble);
		return NULL;
	}
	s->next = 0;
	if (!babeltrace_guard(fetch_messages, s, err))
		return NULL;
	// Version 2.0 can meet an error and still give messages, or say that the stream has ended.
	// If the error stayed, its next call for any stream would abort.
	if (s->status == BT_MESSAGE_ITERATOR_NEXT_STATUS_OK) {
		struct failure cause;
		s->trouble = babeltrace_take_error(&cause) ? xstrdup(cause.message) : NULL;
		return s->messages[0];
	}
	if (s->status == BT_MESSAGE_ITERATOR_NEXT_STATUS_END)
		babeltrace_take_error(err);
	else
		babeltrace_explain(err);
	return NULL;
}

static uint64_t time_of(struct reader *r, const struct stream *s, const bt_clock_snapshot *snapshot)
{
	int64_t time;
	if (bt.clock_snapshot_get_ns_from_origin(snapshot, &time))
		babeltrace_explain(&(struct failure){ 0 });
	else if (LIKELY(time >= s->clock_zero))
		return (uint64_t)time - (uint64_t)s->clock_zero;
	r->early_events++;
	return s->time;
}

// Without a clock, events are a nanosecond apart.
static uint64_t time_of_message(struct reader *r, const struct stream *s, const bt_message *message,
				bt_message_type type)
{
	if (LIKELY(type == BT_MESSAGE_TYPE_EVENT))
		return s->has_clock ? time_of(r, s,
					      bt.message_event_borrow_default_clock_snapshot_const(
						      message))
				    : MAX(s->events, s->time);
	if (type == BT_MESSAGE_TYPE_DISCARDED_EVENTS &&
	    bt.stream_class_discarded_events_have_default_clock_snapshots(s->class))
		return time_of(
			r, s,
			bt.message_discarded_events_borrow_beginning_default_clock_snapshot_const(
				message));
	if (type == BT_MESSAGE_TYPE_DISCARDED_PACKETS &&
	    bt.stream_class_discarded_packets_have_default_clock_snapshots(s->class))
		return time_of(
			r, s,
			bt.message_discarded_packets_borrow_beginning_default_clock_snapshot_const(
				message));
	return s->time;
}

// A loss comes before the packet that counts it, whose context says which CPU it was on.
static void add_waiting_loss(struct reader *r, struct stream *s)
{
	if (s->has_loss)
		mapper_add_loss(r->mapper, &s->mapped, s->time, s->lost_events, s->lost_packets);
	s->has_loss = false;
	s->lost_events = s->lost_packets = 0;
}

static void add_message(struct reader *r, struct stream *s, const bt_message *message,
			bt_message_type type)
{
	uint64_t count = 0;
	switch (type) {
	case BT_MESSAGE_TYPE_EVENT:
		s->events++;
		mapper_add_event(r->mapper, &s->mapped,
				 bt.message_event_borrow_event_const(message), s->time);
		break;
	case BT_MESSAGE_TYPE_STREAM_BEGINNING:
		begin_stream(r, s, bt.message_stream_beginning_borrow_stream_const(message));
		break;
	case BT_MESSAGE_TYPE_PACKET_BEGINNING:
		mapper_begin_packet(
			r->mapper, &s->mapped,
			bt.packet_borrow_context_field_const(
				bt.message_packet_beginning_borrow_packet_const(message)));
		add_waiting_loss(r, s);
		break;
	case BT_MESSAGE_TYPE_PACKET_END:
		s->packets++;
		break;
	case BT_MESSAGE_TYPE_DISCARDED_EVENTS:
		// A copy's first packet has the count of all the packets before it.
		s->has_loss |= bt.message_discarded_events_get_count(message, &count) ||
			       (!s->origin.is_cut_packet && !s->origin.skipped_packets);
		s->lost_events += s->packets ? count : 0;
		break;
	case BT_MESSAGE_TYPE_DISCARDED_PACKETS:
		s->has_loss = true;
		s->lost_packets +=
			bt.message_discarded_packets_get_count(message, &count) ? count : 1;
		break;
	default:
		break;
	}
}

// Takes the first stream's messages for as long as it is the earliest.
static void step(struct reader *r)
{
	struct stream *s = r->streams.entries->item;
	struct failure cause;
	cause.message[0] = '\0';
	for (const bt_message *message; !r->conversion->stopped && (message = peek(s, &cause));) {
		bt_message_type type = bt.message_get_type(message);
		if (!s->is_timed) {
			s->time = time_of_message(r, s, message, type);
			s->is_timed = true;
			heap_delay_first(&r->streams, s->time);
			if (r->streams.entries->item != s)
				return;
		}
		add_message(r, s, message, type);
		bt.message_put_ref(message);
		s->is_timed = false;
		s->next++;
		if (UNLIKELY(s->events > s->origin.bits)) {
			failure_set(&cause, 0, "its events take no room, and would never end");
			break;
		}
	}
	heap_pop(&r->streams);
	if (cause.message[0])
		report_stop(r, s, cause.message);
}

static uint64_t bits_in(const char *folder)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, folder, &names);
	uint64_t bits = 0;
	FOR_EACH(name, names.items, names.count) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);
		struct stat status;
		bits += stat(path, &status) == 0 ? 8 * (uint64_t)status.st_size : 0;
	}
	return bits;
}

// Folders with the same UUID are parts of one trace, as after a rotation.
static int open_trace(struct reader *r, struct ctf_source *sources, size_t count,
		      struct failure *err)
{
	AUTO(strings_deinit) struct strings folders = { 0 };
	struct origin origin = { .source = sources };
	FOR_EACH(source, sources, count) {
		if (source != sources &&
		    (!source->sound || !source->layout.uuid || !sources->layout.uuid ||
		     !text_equal(source->layout.uuid, sources->layout.uuid)))
			continue;
		AUTO_FREE char *sound = TAKE_PTR(source->sound);
		strings_add(&folders, sound);
		origin.bits += bits_in(source->folder);
		if (source->cut)
			open_copy(r, source->cut,
				  (struct origin){ sources, .is_cut_packet = true,
						   .bits = origin.bits },
				  0);
	}
	int result = open_streams(r, &folders, origin, 0, err);
	if (result < 0)
		failure_add_context(err, "cannot read %s", sources->folder);
	return result;
}

int ctf_read_streams(struct conversion *c, const struct strings *folders, const char *scratch,
		     struct failure *err)
{
	struct reader r = { .conversion = c, .repairs = { c, scratch, 0 } };
	int result = babeltrace_load(&r.reader_class, err);
	if (result < 0)
		return result;
	AUTO_FREE struct ctf_source *sources = xcalloc(folders->count, sizeof(*sources));
	for (size_t i = 0; i < folders->count; i++)
		repair_source(&r.repairs, &sources[i], folders->items[i]);
	for (size_t i = 0; i < folders->count; i++) {
		if (!sources[i].sound || open_trace(&r, sources + i, folders->count - i, err) == 0)
			continue;
		if (folders->count == 1 && !r.streams.count)
			return -EINVAL;
		conversion_damage(c, "%s", err->message);
	}
	r.mapper = mapper_create(c);
	while (r.streams.count && !c->stopped)
		step(&r);
	mapper_finish(r.mapper);
	if (r.early_events)
		log_warning("%" PRIu64
			    " times lie before their clock's origin or too far after it, and "
			    "are replaced by the time before them",
			    r.early_events);
	return 0;
}
