#include "recorder/persistent/status_report.h"

#include <ctype.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/string_list.h"
#include "base/text.h"
#include "base/units.h"
#include "recorder/trace_statistics.h"
#include "trace_numbers.h"
#include "wire/reader.h"

#define SESSION(name) TRACING_SERVICE_STATE_TRACING_SESSION_##name
#define PRODUCER(name) TRACING_SERVICE_STATE_PRODUCER_##name
#define UNKNOWN UINT64_MAX

enum {
	JSON_VERSION = 1
};

struct session_view {
	char *name, *state, *mode, *error, *directory; // empty where they do not apply
	uint64_t id, uid, elapsed_ms, buffer_bytes, bytes, bytes_per_s, events, events_per_s;
	uint64_t kernel_lost, producer_lost, overwritten_bytes, discarded_chunks, malformed,
		unwritten_bytes;
	uint64_t files, disk_bytes, quota_bytes, deleted_files, reserved_bytes;
	uint64_t snapshots, skipped_triggers, pending_triggers;
};

static void session_view_deinit(struct session_view *view)
{
	free(view->name);
	free(view->state);
	free(view->mode);
	free(view->error);
	free(view->directory);
}

static uint64_t known(struct span message, uint32_t number)
{
	uint64_t value = UNKNOWN;
	FOR_EACH_NUMBERED(field, message, number)
		value = field->value;
	return value;
}

static uint64_t rate(uint64_t total, uint64_t elapsed_ms)
{
	return total == UNKNOWN || elapsed_ms == UNKNOWN || !elapsed_ms ? UNKNOWN
									: total * 1000 / elapsed_ms;
}

// Either may be empty.
static struct session_view view_of(struct span session, struct span standing)
{
	struct span stats = wire_get_bytes(session, SESSION(STATS));
	struct service_losses service = service_losses_read(stats);
	struct session_view view = {
		.name = session.data ? wire_get_string(session, SESSION(UNIQUE_SESSION_NAME))
				     : wire_get_string(standing, STANDING_STATUS_NAME),
		.state =
			session.data ? wire_get_string(session, SESSION(STATE)) : xstrdup("failed"),
		.mode = wire_get_string(standing, STANDING_STATUS_MODE),
		.error = wire_get_string(standing, STANDING_STATUS_ERROR),
		.directory = wire_get_string(standing, STANDING_STATUS_DIRECTORY),
		.id = known(session, SESSION(ID)),
		.uid = known(session, SESSION(CONSUMER_UID)),
		.elapsed_ms = known(session, SESSION(ELAPSED_MS)),
		.bytes = stats.data ? service.written_bytes : UNKNOWN,
		.overwritten_bytes = stats.data ? service.overwritten_bytes : UNKNOWN,
		.discarded_chunks = stats.data ? service.discarded_chunks : UNKNOWN,
		.malformed = stats.data ? service.malformed : UNKNOWN,
		.events = known(standing, STANDING_STATUS_KERNEL_EVENTS),
		.kernel_lost = known(standing, STANDING_STATUS_KERNEL_LOST_EVENTS),
		.producer_lost = known(standing, STANDING_STATUS_PRODUCER_LOST_EVENTS),
		.unwritten_bytes = known(standing, STANDING_STATUS_UNWRITTEN_BYTES),
		.files = known(standing, STANDING_STATUS_FILE_COUNT),
		.disk_bytes = known(standing, STANDING_STATUS_DISK_BYTES),
		.quota_bytes = known(standing, STANDING_STATUS_QUOTA_BYTES),
		.snapshots = known(standing, STANDING_STATUS_SNAPSHOTS),
		.skipped_triggers = known(standing, STANDING_STATUS_SKIPPED_TRIGGERS),
		.pending_triggers = known(standing, STANDING_STATUS_PENDING_TRIGGERS),
		.deleted_files = known(standing, STANDING_STATUS_DELETED_FILES),
		.reserved_bytes = known(standing, STANDING_STATUS_RESERVED_BYTES),
	};
	view.bytes_per_s = rate(view.bytes, view.elapsed_ms);
	view.events_per_s = rate(view.events, view.elapsed_ms);
	FOR_EACH_NUMBERED(size, session, SESSION(BUFFER_SIZE_KB))
		view.buffer_bytes += size->value * 1024;
	for (char *letter = view.state; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return view;
}

static bool is_pair(struct span session, struct span standing)
{
	AUTO_FREE char *state = wire_get_string(session, SESSION(STATE));
	return !text_after(state, "CLONED") &&
	       span_equal(wire_get_bytes(session, SESSION(UNIQUE_SESSION_NAME)),
			  wire_get_bytes(standing, STANDING_STATUS_NAME));
}

// The service's sessions, and then the standing ones that it does not have.
static void list_sessions(struct span state, struct span standing,
			  void (*write)(const struct session_view *, struct buffer *),
			  struct buffer *out)
{
	FOR_EACH_NUMBERED(session, state, TRACING_SERVICE_STATE_TRACING_SESSIONS) {
		struct span partner = NO_BYTES;
		FOR_EACH_NUMBERED(entry, standing, STATUS_RESPONSE_SESSION)
			partner = is_pair(session->bytes, entry->bytes) ? entry->bytes : partner;
		AUTO(session_view_deinit)
		struct session_view view = view_of(session->bytes, partner);
		write(&view, out);
	}
	FOR_EACH_NUMBERED(entry, standing, STATUS_RESPONSE_SESSION) {
		bool has_partner = false;
		FOR_EACH_NUMBERED(session, state, TRACING_SERVICE_STATE_TRACING_SESSIONS)
			has_partner |= is_pair(session->bytes, entry->bytes);
		AUTO(session_view_deinit)
		struct session_view view = view_of(NO_BYTES, entry->bytes);
		if (!has_partner)
			write(&view, out);
	}
}

static struct strings sources_of(struct span state, struct span producer)
{
	struct strings names = { 0 };
	uint64_t id = wire_get_uint(producer, PRODUCER(ID));
	FOR_EACH_NUMBERED(source, state, TRACING_SERVICE_STATE_DATA_SOURCES) {
		if (wire_get_uint(source->bytes, TRACING_SERVICE_STATE_DATA_SOURCE_PRODUCER_ID) !=
		    id)
			continue;
		AUTO_FREE char *name = wire_get_string(
			wire_get_bytes(source->bytes,
				       TRACING_SERVICE_STATE_DATA_SOURCE_DS_DESCRIPTOR),
			DATA_SOURCE_DESCRIPTOR_NAME);
		strings_add(&names, name);
	}
	strings_sort(&names);
	return names;
}

static void write_losses(const struct session_view *view, struct buffer *out)
{
	bool overwrites_by_design = view->snapshots != UNKNOWN;
	const struct {
		uint64_t count;
		const char *what;
	} losses[] = {
		{ view->kernel_lost, "events in the kernel" },
		{ view->producer_lost, "events in shared memory" },
		{ overwrites_by_design ? 0 : view->overwritten_bytes,
		  "bytes overwritten in the service" },
		{ view->discarded_chunks, "chunks that found the service's buffer full" },
		{ view->malformed, "malformed packets" },
		{ view->unwritten_bytes, "bytes that could not be written" },
	};
	AUTO(strings_deinit) struct strings parts = { 0 };
	FOR_EACH(loss, losses, ARRAY_SIZE(losses))
		if (loss->count && loss->count != UNKNOWN)
			strings_addf(&parts, "%s %s", units_count(loss->count).text, loss->what);
	AUTO_FREE char *list = strings_join(&parts, ", ");
	if (view->bytes != UNKNOWN || parts.count)
		text_append_line(out, "  lost: %s",
				 parts.count			? list
				 : view->kernel_lost == UNKNOWN ? "nothing in the service"
								: "nothing");
}

static void write_session_text(const struct session_view *view, struct buffer *out)
{
	text_append_line(out, "Session %s \"%s\": %s%s%s%s%s",
			 view->id == UNKNOWN ? "-" : units_count(view->id).text, view->name,
			 view->mode, *view->mode ? ", " : "", view->state,
			 view->elapsed_ms == UNKNOWN ? "" : ", for ",
			 view->elapsed_ms == UNKNOWN ? "" : units_time(view->elapsed_ms).text);
	if (view->events_per_s != UNKNOWN)
		text_append_line(out, "  kernel: %s events, %s a second",
				 units_count(view->events).text,
				 units_count(view->events_per_s).text);
	if (view->bytes_per_s != UNKNOWN)
		text_append_line(out, "  buffers: %s, which took in %s, %s a second",
				 units_bytes(view->buffer_bytes).text,
				 units_bytes(view->bytes).text,
				 units_bytes(view->bytes_per_s).text);
	write_losses(view, out);
	if (view->snapshots != UNKNOWN)
		text_append_line(out,
				 "  snapshots: %s saved, %s triggers put off by the rate limit, %s "
				 "pending; %s reserved",
				 units_count(view->snapshots).text,
				 units_count(view->skipped_triggers).text,
				 units_count(view->pending_triggers).text,
				 units_bytes(view->reserved_bytes).text);
	if (*view->directory)
		text_append_line(out, "  files: %s in %s, %s of %s; %s deleted",
				 units_count(view->files).text, view->directory,
				 units_bytes(view->disk_bytes).text,
				 units_bytes(view->quota_bytes).text,
				 units_count(view->deleted_files).text);
	if (*view->error)
		text_append_line(out, "  error: %s", view->error);
}

void status_report_text(struct span state, struct span standing, struct buffer *out)
{
	AUTO_FREE char *version =
		wire_get_string(state, TRACING_SERVICE_STATE_TRACING_SERVICE_VERSION);
	text_append_line(out, "Service: %s", version);
	FOR_EACH_NUMBERED(producer, state, TRACING_SERVICE_STATE_PRODUCERS) {
		AUTO_FREE char *name = wire_get_string(producer->bytes, PRODUCER(NAME));
		AUTO(strings_deinit) struct strings sources = sources_of(state, producer->bytes);
		AUTO_FREE char *list = strings_join(&sources, ", ");
		text_append_line(out, "Producer \"%s\" of user %u: %s", name,
				 (unsigned)wire_get_uint(producer->bytes, PRODUCER(UID)),
				 *list ? list : "no data sources");
	}
	size_t before = out->size;
	list_sessions(state, standing, write_session_text, out);
	if (out->size == before)
		text_append_line(out, "No sessions");
}

static void put_number(struct buffer *out, const char *key, uint64_t value)
{
	if (value == UNKNOWN)
		json_string(out, key, NULL);
	else
		json_uint(out, key, value);
}

static void put_text(struct buffer *out, const char *key, const char *text)
{
	json_string(out, key, *text ? text : NULL);
}

static void write_session_json(const struct session_view *view, struct buffer *out)
{
	json_open(out, NULL, '{');
	put_number(out, "id", view->id);
	put_text(out, "name", view->name);
	put_text(out, "state", view->state);
	put_text(out, "mode", view->mode);
	put_text(out, "error", view->error);
	put_number(out, "uid", view->uid);
	put_number(out, "elapsed_ms", view->elapsed_ms);
	put_number(out, "buffer_bytes", view->buffer_bytes);
	put_number(out, "bytes", view->bytes);
	put_number(out, "bytes_per_second", view->bytes_per_s);
	put_number(out, "events", view->events);
	put_number(out, "events_per_second", view->events_per_s);
	json_open(out, "loss", '{');
	put_number(out, "kernel_events", view->kernel_lost);
	put_number(out, "shared_memory_events", view->producer_lost);
	put_number(out, "overwritten_bytes", view->overwritten_bytes);
	put_number(out, "discarded_chunks", view->discarded_chunks);
	put_number(out, "malformed_packets", view->malformed);
	put_number(out, "unwritten_bytes", view->unwritten_bytes);
	json_close(out, '}');
	put_text(out, "directory", view->directory);
	put_number(out, "files", view->files);
	put_number(out, "disk_bytes", view->disk_bytes);
	put_number(out, "quota_bytes", view->quota_bytes);
	put_number(out, "snapshots", view->snapshots);
	put_number(out, "skipped_triggers", view->skipped_triggers);
	put_number(out, "pending_triggers", view->pending_triggers);
	put_number(out, "deleted_files", view->deleted_files);
	put_number(out, "reserved_bytes", view->reserved_bytes);
	json_close(out, '}');
}

void status_report_json(struct span state, struct span standing, struct buffer *out)
{
	AUTO_FREE char *version =
		wire_get_string(state, TRACING_SERVICE_STATE_TRACING_SERVICE_VERSION);
	json_open(out, NULL, '{');
	json_uint(out, "version", JSON_VERSION);
	json_string(out, "service", version);
	json_open(out, "producers", '[');
	FOR_EACH_NUMBERED(producer, state, TRACING_SERVICE_STATE_PRODUCERS) {
		AUTO_FREE char *name = wire_get_string(producer->bytes, PRODUCER(NAME));
		AUTO(strings_deinit) struct strings sources = sources_of(state, producer->bytes);
		json_open(out, NULL, '{');
		json_string(out, "name", name);
		json_uint(out, "pid", (uint32_t)wire_get_uint(producer->bytes, PRODUCER(PID)));
		json_uint(out, "uid", (uint32_t)wire_get_uint(producer->bytes, PRODUCER(UID)));
		json_open(out, "data_sources", '[');
		FOR_EACH(source, sources.items, sources.count)
			json_string(out, NULL, *source);
		json_close(out, ']');
		json_close(out, '}');
	}
	json_close(out, ']');
	json_open(out, "sessions", '[');
	list_sessions(state, standing, write_session_json, out);
	json_close(out, ']');
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
