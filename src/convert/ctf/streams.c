#include "convert/ctf/streams.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/heap.h"
#include "base/log.h"
#include "base/text.h"
#include "convert/ctf/integrity.h"
#include "convert/ctf/mapper.h"
#include "convert/ctf/salvage.h"
#include "convert/ctf/watchdog.h"

enum {
	// Once the traces are open, a call of the library decodes only a few events. The watchdog
	// gives it time for this much.
	MAX_BATCH_BYTES = 16 << 20
};

// What the streams of one trace have in common.
struct trace {
	const char *folder; // the first one, for messages
	uint64_t number;    // tells apart the streams of different traces that have the same name
	uint64_t bits;	    // in all of the trace's files; no stream has more events or packets
	// The names of the stream files that are shorter than their indexes say.
	struct strings short_files;
};

struct stream {
	struct ctf_stream mapped;
	struct trace trace;
	const struct damaged_file *damaged; // NULL unless the stream is a salvaged file
	char *file;			    // its name; NULL until the stream has begun
	const bt_stream_class *class;
	bool has_clock;
	int64_t clock_zero; // is subtracted from the stream's times

	// The library hands out messages in batches. messages[next] is the next one to convert.
	bt_message_iterator *iterator;
	bt_message_array_const messages;
	uint64_t next, count;
	char *pending_error; // ends the stream after this batch; may be NULL

	uint64_t time; // of the next message if is_timed, and else of the previous one
	bool is_timed;
	uint64_t events, packets_begun, packets_ended;

	// A loss that waits for the beginning of the next packet.
	bool has_loss;
	uint64_t lost_events, lost_packets;
};

struct reader {
	struct conversion *conversion;
	const struct boot *boot;
	struct salvage salvage;
	struct mapper *mapper;
	struct heap streams; // by time, and then in the order in which they were opened
	uint64_t stream_count;
	uint64_t bad_times;
};

static const char *base_name(const char *path)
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
	s->file = xstrdup(name ? base_name(name) : "stream");
	s->class = bt.stream_borrow_class_const(stream);
	const bt_clock_class *clock = bt.stream_class_borrow_default_clock_class_const(s->class);
	s->has_clock = clock;
	if (clock && r->conversion->counts_from_boot &&
	    bt.clock_class_cycles_to_ns_from_origin(clock, 0, &s->clock_zero))
		babeltrace_explain(&(struct failure){ 0 });
	mapper_begin_stream(r->mapper, &s->mapped, bt.stream_borrow_trace_const(stream), s->file,
			    s->trace.number);
	// LTTng's clock stands still during a suspend, unlike that of the other inputs.
	if (clock && r->conversion->counts_from_boot && !s->mapped.is_own)
		s->clock_zero = (int64_t)((uint64_t)s->clock_zero - r->boot->suspended);
}

static void report_cut(struct reader *r, const struct damaged_file *file)
{
	conversion_damage(r->conversion, "%s: at offset %" PRIu64 ": the last packet is cut short",
			  file->path, file->last_packet_offset);
}

// A damaged file can be read to its end without an error, if its index or its copy avoids the
// damage.
static void report_clean_end(struct reader *r, struct stream *s)
{
	if (s->file && strings_contain(&s->trace.short_files, s->file))
		mapper_add_loss(r->mapper, &s->mapped, s->time, 0, 0);
	if (!s->damaged)
		return;
	if (s->damaged->lacks_last_packet)
		report_cut(r, s->damaged);
	else
		conversion_damage(r->conversion, "%s: damaged bytes that are no packet are skipped",
				  s->damaged->path);
}

static void report_error(struct reader *r, struct stream *s, const char *cause)
{
	if (s->damaged && s->packets_begun == s->damaged->packet_count) {
		report_cut(r, s->damaged);
		return;
	}
	conversion_damage(
		r->conversion,
		"%s/%s: in its packet number %" PRIu64 ": %s; the rest of the stream is skipped",
		s->trace.folder, s->file ? s->file : "(a stream)", s->packets_ended + 1, cause);
	if (s->file)
		mapper_add_loss(r->mapper, &s->mapped, s->time, 0, 0);
}

// Returns the next message without consuming it, or NULL at the end of the stream. Fills `err` only
// if an error ended the stream.
static const bt_message *peek(struct stream *s, struct failure *err)
{
	if (LIKELY(s->next < s->count))
		return s->messages[s->next];
	if (s->pending_error) {
		failure_set(err, 0, "%s", s->pending_error);
		return NULL;
	}
	s->next = 0;
	watchdog_feed();
	bt_message_iterator_next_status status =
		bt.message_iterator_next(s->iterator, &s->messages, &s->count);
	// Version 2.0 can meet an error and still return messages, or say that the stream has
	// ended. The error must be taken in any case, or the next call for any stream would abort.
	if (status == BT_MESSAGE_ITERATOR_NEXT_STATUS_OK) {
		struct failure cause;
		if (babeltrace_take_error(&cause))
			s->pending_error = xstrdup(cause.message);
		return s->messages[0];
	}
	if (status == BT_MESSAGE_ITERATOR_NEXT_STATUS_END)
		babeltrace_take_error(err);
	else
		babeltrace_explain(err);
	return NULL;
}

// A time that overflows, or lies before the origin, is replaced by the stream's previous time.
static uint64_t time_of(struct reader *r, const struct stream *s, const bt_clock_snapshot *snapshot)
{
	int64_t time;
	if (bt.clock_snapshot_get_ns_from_origin(snapshot, &time))
		babeltrace_explain(&(struct failure){ 0 });
	else if (LIKELY(time >= s->clock_zero))
		return (uint64_t)time - (uint64_t)s->clock_zero;
	r->bad_times++;
	return s->time;
}

static uint64_t time_of_message(struct reader *r, const struct stream *s, const bt_message *message,
				bt_message_type type)
{
	if (LIKELY(type == BT_MESSAGE_TYPE_EVENT)) {
		// Without a clock, events are a nanosecond apart.
		if (!s->has_clock)
			return MAX(s->events, s->time);
		return time_of(r, s, bt.message_event_borrow_default_clock_snapshot_const(message));
	}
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

// The library reports a loss before the packet that counts it, but only that packet's context says
// which CPU it was on. So a loss is written once the packet has begun.
static void write_pending_loss(struct reader *r, struct stream *s)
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
		s->packets_begun++;
		mapper_begin_packet(
			r->mapper, &s->mapped,
			bt.packet_borrow_context_field_const(
				bt.message_packet_beginning_borrow_packet_const(message)));
		write_pending_loss(r, s);
		break;
	case BT_MESSAGE_TYPE_PACKET_END:
		s->packets_ended++;
		break;
	case BT_MESSAGE_TYPE_DISCARDED_EVENTS:
		s->has_loss = true;
		// The count in a stream's first packet includes whatever was lost before the trace.
		if (bt.message_discarded_events_get_count(message, &count) && s->packets_ended)
			s->lost_events += count;
		break;
	case BT_MESSAGE_TYPE_DISCARDED_PACKETS:
		s->has_loss = true;
		if (!bt.message_discarded_packets_get_count(message, &count))
			count = 1;
		s->lost_packets += count;
		break;
	default:
		break;
	}
}

// Converts the messages of the stream at the top of the heap, until another stream is earlier or
// this one ends.
static void convert_earliest_stream(struct reader *r)
{
	struct stream *s = r->streams.entries->item;
	struct failure cause;
	cause.message[0] = '\0';
	for (;;) {
		if (r->conversion->stopped)
			return;
		const bt_message *message = peek(s, &cause);
		if (!message)
			break;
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
		if (UNLIKELY(s->events > s->trace.bits)) {
			failure_set(&cause, 0, "its events take no room, and would never end");
			break;
		}
		if (UNLIKELY(s->packets_begun > s->trace.bits)) {
			failure_set(&cause, 0, "its packets take no room, and would never end");
			break;
		}
	}
	heap_pop(&r->streams);
	if (cause.message[0])
		report_error(r, s, cause.message);
	else
		report_clean_end(r, s);
}

static uint64_t bits_in(const char *folder)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	file_list(AT_FDCWD, folder, &names);
	uint64_t bits = 0;
	FOR_EACH(name, names.items, names.count) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);
		struct stat status;
		if (stat(path, &status) == 0)
			bits += 8 * (uint64_t)status.st_size;
	}
	return bits;
}

// The new streams enter the heap at time 0, and take their places when their first event is seen.
static int open_streams(struct reader *r, const struct strings *folders, struct trace trace,
			const struct damaged_file *damaged, struct failure *err)
{
	AUTO_FREE bt_message_iterator **iterators = NULL;
	size_t count;
	int result = babeltrace_open(folders, &iterators, &count, err);
	if (result < 0)
		return result;
	FOR_EACH(iterator, iterators, count) {
		struct stream *s = xmalloc(sizeof(*s));
		*s = (struct stream){ .trace = trace, .damaged = damaged, .iterator = *iterator };
		heap_push(&r->streams, (struct heap_entry){ 0, r->stream_count++, s });
	}
	return 0;
}

// For a trace that the library has refused; `err` says why. Fails if no stream file is to blame.
static int open_damaged_trace(struct reader *r, const struct strings *folders, struct trace trace,
			      struct failure *err)
{
	struct salvaged_trace salvaged = { 0 };
	FOR_EACH(folder, folders->items, folders->count)
		if (!salvage_folder(&r->salvage, *folder, &salvaged))
			return -EINVAL;
	if (!salvaged.damaged_count)
		return -EINVAL;

	int result = open_streams(r, &salvaged.intact_folders, trace, NULL, err);
	FOR_EACH(file, salvaged.damaged, salvaged.damaged_count) {
		struct failure cause;
		if (open_streams(r, &(struct strings){ &file->folder, 1 }, trace, file, &cause) < 0)
			conversion_damage(r->conversion, "%s is left out: %s", file->path,
					  cause.message);
	}
	return result;
}

static int open_trace(struct reader *r, const struct strings *folders, uint64_t number,
		      struct failure *err)
{
	struct trace trace = { .folder = folders->items[0], .number = number };
	FOR_EACH(folder, folders->items, folders->count) {
		trace.bits += bits_in(*folder);
		integrity_check_streams(r->conversion, *folder, &trace.short_files);
	}
	int result = open_streams(r, folders, trace, NULL, err);
	if (result < 0)
		result = open_damaged_trace(r, folders, trace, err);
	if (result < 0)
		failure_add_context(err, "cannot read %s", trace.folder);
	return result;
}

struct trace_folders {
	const char *uuid; // may be NULL
	struct strings folders;
};

// Folders with the same UUID are parts of one trace, as after LTTng's rotation.
static struct trace_folders *group_by_uuid(const struct strings *folders, size_t *count)
{
	struct trace_folders *traces = xcalloc(folders->count, sizeof(*traces));
	*count = 0;
	FOR_EACH(folder, folders->items, folders->count) {
		// Asking costs a parse of the metadata, which a single folder can be spared.
		const char *uuid = folders->count > 1 ? babeltrace_trace_uuid(*folder) : NULL;
		size_t i = 0;
		while (i < *count && !(uuid && traces[i].uuid && text_equal(uuid, traces[i].uuid)))
			i++;
		if (i == *count)
			traces[(*count)++].uuid = uuid;
		strings_add(&traces[i].folders, *folder);
	}
	return traces;
}

int ctf_read_streams(struct conversion *c, const struct boot *boot, const struct strings *folders,
		     const char *scratch, struct failure *err)
{
	int result = babeltrace_load(err);
	if (result < 0)
		return result;
	AUTO(strings_deinit) struct strings readable = { 0 };
	uint64_t bytes = 0;
	FOR_EACH(folder, folders->items, folders->count) {
		bytes += bits_in(*folder) / 8;
		result = integrity_check_folder(c, *folder, err);
		if (result == 0)
			strings_add(&readable, *folder);
		else if (folders->count == 1)
			return result;
		else
			conversion_damage(c, "%s", err->message);
	}
	if (!readable.count)
		return refuse(err, "none of the CTF traces can be read");

	watchdog_start(bytes);
	struct reader r = { .conversion = c,
			    .boot = boot,
			    .salvage = { .conversion = c, .root = scratch } };
	size_t trace_count;
	AUTO_FREE struct trace_folders *traces = group_by_uuid(&readable, &trace_count);
	for (size_t i = 0; i < trace_count; i++) {
		result = open_trace(&r, &traces[i].folders, i + 1, err);
		if (result == 0)
			continue;
		if (folders->count == 1 && !r.streams.count)
			return result;
		conversion_damage(c, "%s", err->message);
	}

	watchdog_start(MIN(bytes, MAX_BATCH_BYTES));
	r.mapper = mapper_create(c, boot->machine_id);
	while (r.streams.count && !c->stopped)
		convert_earliest_stream(&r);
	mapper_finish(r.mapper);
	if (r.bad_times)
		log_warning("%" PRIu64
			    " times lie before their clock's origin or too far after it, and "
			    "are replaced by the time before them",
			    r.bad_times);
	return 0;
}
