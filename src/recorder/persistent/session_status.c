#include "recorder/persistent/session_status.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/units.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	// With less room or budget, no file is worth writing.
	MIN_FILE_BYTES = 16 << 10
};

// A job. It also checks whether a flight recorder could write, so that `status` can warn before a
// snapshot fails.
static void rescan_folder(void *context)
{
	struct standing_session *session = context;
	struct trace_folder *folder = &session->folder;
	struct failure error = { "" };
	bool checks_access = folder->share.is_flight_recorder && !session->is_off;
	AUTO_CLOSE int folder_fd = checks_access ? folder_access_open(folder->path, &error) : -1;
	trace_folder_rescan(folder);
	if (folder_fd >= 0)
		error.message[0] = '\0';
	if (folder_fd >= 0 && !folder->open_files && folder->free_bytes < MIN_FILE_BYTES &&
	    !trace_folder_reserved_bytes(folder))
		failure_set(&error, 0, "no room for a snapshot in %s: the disk is full",
			    folder->path);
	session->folder_error = error;
	session->is_rescanning = false;
}

void standing_session_refresh(struct standing_session *session)
{
	if (session->is_recording)
		recording_refresh(session->recording);
	if (!session->is_rescanning && !session->is_ending) {
		session->is_rescanning = true;
		worker_post(session->worker, rescan_folder, NULL, session);
	}
}

static bool awaits_flush(const struct standing_session *session)
{
	return session->is_recording && recording_is_refreshing(session->recording);
}

bool standing_session_is_fresh(const struct standing_session *session)
{
	if (standing_session_disk_is_stalled(session))
		return !awaits_flush(session) || recording_is_held(session->recording);
	return !awaits_flush(session) && !session->is_rescanning;
}

static struct verdict judge(const struct standing_session *session,
			    const struct running_session *running)
{
	if (!session->is_recording) {
		struct verdict none = { 0 };
		verdict_add_doubt(&none, "the session is not recording");
		return none;
	}
	struct verdict verdict = running_judge(running);
	if (running->written &&
	    (standing_session_disk_is_stalled(session) || recording_is_held(session->recording))) {
		verdict_add_doubt(&verdict, "the disk does not keep up");
	} else if (awaits_flush(session)) {
		verdict.is_stalled = true;
		verdict_add_doubt(&verdict, "a data source is stalled: it does not answer a flush");
	}
	return verdict;
}

// The session's `state` for `status`, or NULL if the state that the service gives is right.
static const char *state_of(const struct standing_session *session, const struct verdict *verdict)
{
	if (session->is_recording && verdict->is_stalled)
		return "stalled";
	if (session->is_recording)
		return *session->shortfall.message ? "degraded" : NULL;
	if (session->is_ending)
		return "stop_wait";
	if (session->is_off)
		return "stopped";
	return *session->error.message ? "failed" : "starting";
}

static void write_age(struct buffer *out, uint32_t number, uint64_t time_ns)
{
	if (time_ns)
		wire_uint(out, number, (clock_boot_ns() - time_ns) / NS_PER_MS);
}

// Appends the recent rates and the age of the last event. Where there is a linux.ftrace, only that
// counts for the age, since the other sources write on a timer.
static void describe_activity(const struct standing_session *session, struct span stats,
			      struct buffer *out)
{
	bool has_ftrace = trace_config_has_source(&session->plan->config, FTRACE_SOURCE);
	uint64_t last_ns = 0, events = 0, bytes = 0;
	FOR_EACH_NUMBERED(source, stats, TRACE_STATS_SOURCE) {
		struct span activity =
			wire_get_bytes(wire_get_bytes(source->bytes, SOURCE_STATE_CHECKPOINT),
				       CHECKPOINT_ACTIVITY);
		AUTO_FREE char *name = wire_get_string(source->bytes, SOURCE_STATE_NAME);
		if (!has_ftrace || text_equal(name, FTRACE_SOURCE))
			last_ns = MAX(last_ns, wire_get_uint(activity, ACTIVITY_LAST_TIME));
		if (wire_get_uint(activity, ACTIVITY_IS_IN_KERNEL))
			wire_uint(out, STANDING_STATUS_IS_IN_KERNEL, true);
		events += wire_get_uint(activity, ACTIVITY_EVENTS_PER_SECOND);
		bytes += wire_get_uint(activity, ACTIVITY_BYTES_PER_SECOND);
	}
	write_age(out, STANDING_STATUS_LAST_EVENT_AGE_MS, last_ns);
	wire_uint(out, STANDING_STATUS_RECENT_EVENTS_PER_SECOND, events);
	wire_uint(out, STANDING_STATUS_RECENT_BYTES_PER_SECOND, bytes);
}

static void add_error(struct buffer *out, const char *error)
{
	if (*error)
		wire_string(out, STANDING_STATUS_ERROR, error);
}

void standing_session_describe(struct standing_session *session, struct buffer *out)
{
	struct trace_folder *folder = &session->folder;
	wire_string(out, STANDING_STATUS_NAME, session->plan->message->name);
	wire_string(out, STANDING_STATUS_MODE, session->mode->name);
	wire_string(out, STANDING_STATUS_DIRECTORY, folder->path);
	wire_uint(out, STANDING_STATUS_FILE_COUNT, folder->stored.count);
	wire_uint(out, STANDING_STATUS_DISK_BYTES, trace_folder_bytes(folder));
	wire_uint(out, STANDING_STATUS_DELETED_FILES, folder->deleted_count);
	wire_uint(out, STANDING_STATUS_QUOTA_BYTES, folder->quota_bytes);
	wire_string(out, STANDING_STATUS_CONFIG_FILE, session->plan->file);
	write_age(out, STANDING_STATUS_LAST_WRITE_AGE_MS, folder->last_write_ns);
	uint64_t budget_bytes = budget_left(&folder->share, URGENCY_FULL);
	if (budget_bytes != UINT64_MAX)
		wire_uint(out, STANDING_STATUS_BUDGET_LEFT_BYTES, budget_bytes);

	// Of several errors the last counts, so the gravest come last.
	if (session->is_recording) {
		add_error(out, session->shortfall.message);
		add_error(out, session->folder_error.message);
		if (budget_bytes < MIN_FILE_BYTES)
			add_error(out, STANDING_BUDGET_IS_SPENT);
	} else if (session->is_settled && !session->is_off && !session->is_ending) {
		add_error(out, "it is taking long to start");
	}
	struct running_session running = { .config = span_of(&session->plan->config.bytes) };
	if (session->recording)
		running.stats = recording_stats(session->recording);
	if (session->is_recording)
		describe_activity(session, running.stats, out);
	session->mode->describe(session, &running, out);
	AUTO(verdict_deinit) struct verdict verdict = judge(session, &running);
	verdict_encode(&verdict, STANDING_STATUS_VERDICT, out);
	if (state_of(session, &verdict))
		wire_string(out, STANDING_STATUS_STATE, state_of(session, &verdict));

	if (standing_session_disk_is_stalled(session)) {
		AUTO_FREE char *error =
			xasprintf("the disk of %s has not answered for %s", folder->path,
				  units_time(worker_waiting_ms(session->worker)).text);
		add_error(out, error);
	}
	if (verdict.is_stalled)
		add_error(out, "a producer is stalled: it does not answer");
	add_error(out, session->error.message);
}
