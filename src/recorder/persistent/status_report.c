#include "recorder/persistent/status_report.h"

#include <ctype.h>
#include <stdio.h>

#include "account/running.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/string_list.h"
#include "base/text.h"
#include "base/units.h"
#include "recorder/persistent/status_config.h"
#include "trace_numbers.h"
#include "wire/reader.h"

#define SESSION(name) TRACING_SERVICE_STATE_TRACING_SESSION_##name
#define PRODUCER(name) TRACING_SERVICE_STATE_PRODUCER_##name
#define UNKNOWN JSON_NULL

enum {
	JSON_VERSION = 1
};

// One session, as the service and the recorder port describe it. A number is UNKNOWN, and a string
// empty, where it is not known or does not apply.
struct session_status {
	char *name, *state, *mode, *error, *directory, *config_file;
	uint64_t id, uid, elapsed_ms, buffer_bytes, bytes, bytes_per_s, events, events_per_s;
	uint64_t kernel_lost, producer_lost, overwritten_bytes, discarded_chunks, malformed,
		unwritten_bytes;
	uint64_t files, disk_bytes, quota_bytes, deleted_files, reserved_bytes;
	uint64_t snapshots, skipped_triggers, pending_triggers, withheld_snapshots;
	uint64_t event_age_ms, write_age_ms, recent_events_per_s, recent_bytes_per_s, budget_bytes;
	bool is_in_kernel;
	struct verdict verdict;
};

static void session_status_deinit(struct session_status *status)
{
	free(status->name);
	free(status->state);
	free(status->mode);
	free(status->error);
	free(status->directory);
	free(status->config_file);
	verdict_deinit(&status->verdict);
}

// UNKNOWN if the message lacks the field.
static uint64_t get_number(struct span message, uint32_t number)
{
	return wire_get_uint_or(message, number, UNKNOWN);
}

static uint64_t per_second(uint64_t total, uint64_t elapsed_ms)
{
	if (total == UNKNOWN || elapsed_ms == UNKNOWN || elapsed_ms == 0)
		return UNKNOWN;
	return total * 1000 / elapsed_ms;
}

// The counts of events are known only for a standing session. No other has been flushed for them.
static void read_verdict(struct span stats, struct span standing, struct session_status *status)
{
	struct verdict *verdict = &status->verdict;
	if (standing.data)
		*verdict = verdict_decode(standing, STANDING_STATUS_VERDICT);
	else
		*verdict = running_judge(&(struct running_session){ .stats = stats });

	bool is_known = standing.data && stats.data;
	status->events = is_known ? verdict->kernel_events : UNKNOWN;
	status->kernel_lost =
		is_known ? verdict->losses.by[LOSS_KERNEL_BUFFER].items.events : UNKNOWN;
	status->producer_lost =
		is_known ? verdict->losses.by[LOSS_SHARED_MEMORY].items.events : UNKNOWN;
}

// `session` is the service's TracingSession, and `standing` the recorder's StandingStatus. Either
// may be NO_BYTES.
static struct session_status read_status(struct span session, struct span standing)
{
	struct span stats = wire_get_bytes(session, SESSION(STATS));
	struct service_counters service = service_counters_read(stats);
	struct session_status status = {
		.mode = wire_get_string(standing, STANDING_STATUS_MODE),
		.error = wire_get_string(standing, STANDING_STATUS_ERROR),
		.directory = wire_get_string(standing, STANDING_STATUS_DIRECTORY),
		.id = get_number(session, SESSION(ID)),
		.uid = get_number(session, SESSION(CONSUMER_UID)),
		.elapsed_ms = get_number(session, SESSION(ELAPSED_MS)),
		.bytes = stats.data ? service.written_bytes : UNKNOWN,
		.overwritten_bytes = stats.data ? service.overwritten_bytes : UNKNOWN,
		.discarded_chunks = stats.data ? service.discarded_chunks : UNKNOWN,
		.malformed = stats.data ? service.malformed : UNKNOWN,
		.unwritten_bytes = get_number(standing, STANDING_STATUS_UNWRITTEN_BYTES),
		.files = get_number(standing, STANDING_STATUS_FILE_COUNT),
		.disk_bytes = get_number(standing, STANDING_STATUS_DISK_BYTES),
		.quota_bytes = get_number(standing, STANDING_STATUS_QUOTA_BYTES),
		.snapshots = get_number(standing, STANDING_STATUS_SNAPSHOTS),
		.skipped_triggers = get_number(standing, STANDING_STATUS_SKIPPED_TRIGGERS),
		.pending_triggers = get_number(standing, STANDING_STATUS_PENDING_TRIGGERS),
		.deleted_files = get_number(standing, STANDING_STATUS_DELETED_FILES),
		.reserved_bytes = get_number(standing, STANDING_STATUS_RESERVED_BYTES),
		.config_file = wire_get_string(standing, STANDING_STATUS_CONFIG_FILE),
		.withheld_snapshots = get_number(standing, STANDING_STATUS_WITHHELD_SNAPSHOTS),
		.event_age_ms = get_number(standing, STANDING_STATUS_LAST_EVENT_AGE_MS),
		.write_age_ms = get_number(standing, STANDING_STATUS_LAST_WRITE_AGE_MS),
		.recent_events_per_s =
			get_number(standing, STANDING_STATUS_RECENT_EVENTS_PER_SECOND),
		.recent_bytes_per_s = get_number(standing, STANDING_STATUS_RECENT_BYTES_PER_SECOND),
		.is_in_kernel = wire_get_uint(standing, STANDING_STATUS_IS_IN_KERNEL),
		.budget_bytes = get_number(standing, STANDING_STATUS_BUDGET_LEFT_BYTES),
	};
	if (session.data)
		status.name = wire_get_string(session, SESSION(UNIQUE_SESSION_NAME));
	else
		status.name = wire_get_string(standing, STANDING_STATUS_NAME);
	status.state = wire_get_string(standing, STANDING_STATUS_STATE);
	if (!*status.state) {
		free(status.state);
		status.state = wire_get_string(session, SESSION(STATE));
	}
	read_verdict(stats, standing, &status);
	status.bytes_per_s = per_second(status.bytes, status.elapsed_ms);
	status.events_per_s = per_second(status.events, status.elapsed_ms);
	FOR_EACH_NUMBERED(size, session, SESSION(BUFFER_SIZE_KB))
		status.buffer_bytes += size->value * 1024;
	for (char *letter = status.state; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	return status;
}

// True if both describe one session. A clone has its session's name, but is another session.
static bool is_same_session(struct span session, struct span standing)
{
	AUTO_FREE char *state = wire_get_string(session, SESSION(STATE));
	return !text_after(state, "CLONED") &&
	       span_equal(wire_get_bytes(session, SESSION(UNIQUE_SESSION_NAME)),
			  wire_get_bytes(standing, STANDING_STATUS_NAME));
}

// The session's entry in a StatusResponse, or NO_BYTES if it is no standing session.
static struct span find_standing_status(struct span response, struct span session)
{
	struct span found = NO_BYTES;
	FOR_EACH_NUMBERED(entry, response, STATUS_RESPONSE_SESSION)
		if (is_same_session(session, entry->bytes))
			found = entry->bytes;
	return found;
}

static bool service_has_session(struct span state, struct span standing_status)
{
	FOR_EACH_NUMBERED(session, state, TRACING_SERVICE_STATE_TRACING_SESSIONS)
		if (is_same_session(session->bytes, standing_status))
			return true;
	return false;
}

// Writes the service's sessions, and then the standing sessions that the service does not have.
static void list_sessions(struct span state, struct span standing,
			  void (*write)(const struct session_status *, struct buffer *),
			  struct buffer *out)
{
	FOR_EACH_NUMBERED(session, state, TRACING_SERVICE_STATE_TRACING_SESSIONS) {
		struct session_status status =
			read_status(session->bytes, find_standing_status(standing, session->bytes));
		write(&status, out);
		session_status_deinit(&status);
	}
	FOR_EACH_NUMBERED(entry, standing, STATUS_RESPONSE_SESSION) {
		if (service_has_session(state, entry->bytes))
			continue;
		struct session_status status = read_status(NO_BYTES, entry->bytes);
		write(&status, out);
		session_status_deinit(&status);
	}
}

// The sorted names of the producer's data sources.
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

static void write_heading(const struct session_status *status, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer line = { 0 };
	buffer_printf(&line, "Session %s \"%s\": ",
		      status->id == UNKNOWN ? "-" : units_count(status->id).text, status->name);
	if (*status->mode)
		buffer_printf(&line, "%s, ", status->mode);
	buffer_printf(&line, "%s", status->state);
	if (status->elapsed_ms != UNKNOWN)
		buffer_printf(&line, ", for %s", units_time(status->elapsed_ms).text);
	text_append_line(out, "%s", buffer_text(&line));
}

static struct phrase age_of(uint64_t age_ms)
{
	struct phrase phrase = { "none yet" };
	if (age_ms != UNKNOWN)
		snprintf(phrase.text, sizeof(phrase.text), "%.40s ago", units_time(age_ms).text);
	return phrase;
}

static void write_session_text(const struct session_status *status, struct buffer *out)
{
	write_heading(status, out);
	if (status->events_per_s != UNKNOWN)
		text_append_line(out, "  kernel: %s events, %s a second%s",
				 units_count(status->events).text,
				 units_count(status->events_per_s).text,
				 status->is_in_kernel ? "; they stay there until a snapshot" : "");
	if (status->bytes_per_s != UNKNOWN)
		text_append_line(out, "  buffers: %s, which took in %s, %s a second",
				 units_bytes(status->buffer_bytes).text,
				 units_bytes(status->bytes).text,
				 units_bytes(status->bytes_per_s).text);
	if (status->recent_bytes_per_s != UNKNOWN)
		text_append_line(out, "  of late: %s and %s a second; last event %s; last write %s",
				 units_of(status->recent_events_per_s, "event").text,
				 units_bytes(status->recent_bytes_per_s).text,
				 age_of(status->event_age_ms).text,
				 age_of(status->write_age_ms).text);
	buffer_printf(out, "  lost: ");
	verdict_write_text(&status->verdict, "    ", out);
	if (status->snapshots != UNKNOWN)
		text_append_line(out,
				 "  snapshots: %s saved, %s triggers put off by the rate limit, %s "
				 "pending; %s reserved",
				 units_count(status->snapshots).text,
				 units_count(status->skipped_triggers).text,
				 units_count(status->pending_triggers).text,
				 units_bytes(status->reserved_bytes).text);
	if (*status->directory)
		text_append_line(out, "  files: %s in %s, %s of %s; %s deleted",
				 units_count(status->files).text, status->directory,
				 units_bytes(status->disk_bytes).text,
				 units_bytes(status->quota_bytes).text,
				 units_count(status->deleted_files).text);
	if (*status->error)
		text_append_line(out, "  error: %s", status->error);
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
	status_config_write_text(standing, out);
}

void status_report_problems(struct span standing, struct strings *problems)
{
	FOR_EACH_NUMBERED(problem, standing, STATUS_RESPONSE_PROBLEM)
		*APPEND(problems->items, problems->count) = span_to_text(problem->bytes);
	FOR_EACH_NUMBERED(session, standing, STATUS_RESPONSE_SESSION) {
		AUTO_FREE char *name = wire_get_string(session->bytes, STANDING_STATUS_NAME);
		AUTO_FREE char *error = wire_get_string(session->bytes, STANDING_STATUS_ERROR);
		if (*error)
			strings_addf(problems, "%s: %s", name, error);
	}
}

// Writes null for what is not known.
static void put_text(struct buffer *out, const char *key, const char *text)
{
	json_string(out, key, *text ? text : NULL);
}

static uint64_t unix_ms_of(uint64_t age_ms)
{
	uint64_t now_ms = clock_ns(CLOCK_REALTIME) / NS_PER_MS;
	return age_ms > now_ms ? UNKNOWN : now_ms - age_ms;
}

static void write_session_json(const struct session_status *status, struct buffer *out)
{
	json_open(out, NULL, '{');
	json_uint_or_null(out, "id", status->id);
	put_text(out, "name", status->name);
	put_text(out, "state", status->state);
	put_text(out, "mode", status->mode);
	put_text(out, "error", status->error);
	json_uint_or_null(out, "uid", status->uid);
	json_uint_or_null(out, "elapsed_ms", status->elapsed_ms);
	json_bool(out, "in_kernel", status->is_in_kernel);
	json_uint_or_null(out, "buffer_bytes", status->buffer_bytes);
	json_uint_or_null(out, "bytes", status->bytes);
	json_uint_or_null(out, "bytes_per_second", status->bytes_per_s);
	json_uint_or_null(out, "events", status->events);
	json_uint_or_null(out, "events_per_second", status->events_per_s);
	json_open(out, "loss", '{');
	verdict_write_json(&status->verdict, out);
	json_uint_or_null(out, "kernel_events", status->kernel_lost);
	json_uint_or_null(out, "shared_memory_events", status->producer_lost);
	json_uint_or_null(out, "overwritten_bytes", status->overwritten_bytes);
	json_uint_or_null(out, "discarded_chunks", status->discarded_chunks);
	json_uint_or_null(out, "malformed_packets", status->malformed);
	json_uint_or_null(out, "unwritten_bytes", status->unwritten_bytes);
	json_close(out, '}');
	put_text(out, "directory", status->directory);
	json_uint_or_null(out, "files", status->files);
	json_uint_or_null(out, "disk_bytes", status->disk_bytes);
	json_uint_or_null(out, "quota_bytes", status->quota_bytes);
	json_uint_or_null(out, "snapshots", status->snapshots);
	json_uint_or_null(out, "skipped_triggers", status->skipped_triggers);
	json_uint_or_null(out, "pending_triggers", status->pending_triggers);
	json_uint_or_null(out, "deleted_files", status->deleted_files);
	json_uint_or_null(out, "reserved_bytes", status->reserved_bytes);
	json_uint_or_null(out, "withheld_snapshots", status->withheld_snapshots);
	json_uint_or_null(out, "budget_left_bytes", status->budget_bytes);
	json_uint_or_null(out, "recent_events_per_second", status->recent_events_per_s);
	json_uint_or_null(out, "recent_bytes_per_second", status->recent_bytes_per_s);
	json_uint_or_null(out, "last_event_age_ms", status->event_age_ms);
	json_uint_or_null(out, "last_event_unix_ms", unix_ms_of(status->event_age_ms));
	json_uint_or_null(out, "last_write_age_ms", status->write_age_ms);
	json_uint_or_null(out, "last_write_unix_ms", unix_ms_of(status->write_age_ms));
	put_text(out, "config_file", status->config_file);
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
		json_strings(out, "data_sources", &sources);
		json_close(out, '}');
	}
	json_close(out, ']');
	json_open(out, "sessions", '[');
	list_sessions(state, standing, write_session_json, out);
	json_close(out, ']');
	status_config_write_json(standing, out);
	AUTO(strings_deinit) struct strings problems = { 0 };
	status_report_problems(standing, &problems);
	json_strings(out, "problems", &problems);
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
