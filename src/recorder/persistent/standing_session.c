#include "recorder/persistent/standing_session.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "recorder/unread_events.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	RETRY_S = 10,
	MAX_UNREAD_FILES = 8,
	DISK_STALL_MS = 1500, // one call that takes this long is told of, and not waited for
};

void standing_session_notify(const struct standing_session *session)
{
	session->environment->on_change(session->environment->context);
}

static void on_worker_idle(void *context)
{
	struct standing_session *session = context;
	session->awaits_worker = false;
	standing_session_notify(session);
}

static void on_tried(void *context)
{
	struct standing_session *session = context;
	session->has_tried = true;
	timer_stop(session->ready_timer);
	standing_session_notify(session);
}

// Whoever waits for the start expects the folder to be in order too.
static void note_attempt(struct standing_session *session)
{
	worker_post(session->worker, NULL, on_tried, session);
	timer_start(session->ready_timer, DISK_STALL_MS);
}

// A failure that repeats is logged once.
static void set_error(struct standing_session *session, const char *error)
{
	if (!text_equal(error, session->error.message) && !session->is_ending)
		log_error("%s: %s; trying again every %d s", session->plan->message->name, error,
			  RETRY_S);
	failure_set(&session->error, 0, "%s", error);
}

static void on_started(void *context, const struct outcomes *outcomes)
{
	struct standing_session *session = context;
	const char *name = session->plan->message->name;
	struct failure err;
	if (standing_plan_check_outcomes(session->plan, outcomes, &err) < 0) {
		session->has_failed_to_start = true;
		set_error(session, err.message);
		recording_stop(session->recording);
		return;
	}

	outcomes_log(outcomes, name);
	log_info("%s is recording", name);
	session->is_recording = true;
	session->unread_count = 0;
	session->error.message[0] = '\0';
	if (session->mode->on_started)
		session->mode->on_started(session);
	note_attempt(session);
}

static void on_slow_start(void *context)
{
	struct standing_session *session = context;
	if (!session->has_tried)
		log_warning("%s is still being set up after %d s", session->plan->message->name,
			    RECORDING_START_TIMEOUT_S);
	note_attempt(session);
}

static void on_done(void *context, const char *error)
{
	struct standing_session *session = context;
	session->mode->on_ended(session);
	session->is_recording = false;
	if (!session->has_failed_to_start && (error || !session->is_ending))
		set_error(session, error ? error : "the service ended the session");
	if (session->is_ending) {
		session->has_stopped = true;
	} else {
		recording_destroy(TAKE_PTR(session->recording));
		timer_start(session->retry_timer, (uint64_t)RETRY_S * 1000);
	}
	note_attempt(session);
	standing_session_notify(session);
}

static int create_recording(struct standing_session *session, struct failure *err)
{
	int fd = service_socket_connect(session->environment->service, err);
	if (fd < 0)
		return fd;
	struct recording_options options = { .config = &session->plan->config,
					     .has_own_producer = true };
	struct recording_handler handler = {
		.on_started = on_started,
		.on_slow_start = on_slow_start,
		.on_done = on_done,
		.context = session,
	};
	session->mode->prepare(session, &options, &handler);
	return recording_create(&session->recording, session->environment->loop, fd, &options,
				&handler, err);
}

// An attempt to start, while the unread events of other programs are being saved.
struct attempt {
	struct standing_session *session;
	bool only_looks;
	int result;
	struct failure err;
};

// The files' names start with a dot, so that a program that uploads the traces passes them over.
static void save_unread_events(void *context)
{
	struct attempt *attempt = context;
	struct standing_session *session = attempt->session;
	const struct standing_plan *plan = session->plan;
	const struct tracefs *fs = session->environment->fs;
	if (!fs)
		return;
	AUTO_FREE char *prefix = xasprintf("%s/.%s.unread-", plan->directory, plan->message->name);
	struct unread_destination destination = {
		.prefix = prefix,
		.max_files = MAX_UNREAD_FILES,
		.saved_count = session->unread_count,
		.only_looks = attempt->only_looks,
	};
	attempt->result =
		WAIT_FOR(unread_events_save(fs, &plan->config, &destination, &attempt->err));
	session->unread_count = destination.saved_count;
}

static void complete_attempt(void *context)
{
	AUTO_FREE struct attempt *attempt = context;
	struct standing_session *session = attempt->session;
	session->has_failed_to_start = false;
	if (session->is_ending)
		return;
	if (attempt->result < 0 || create_recording(session, &attempt->err) < 0)
		on_done(session, attempt->err.message);
}

// The start waits for the disk only if there is something to save.
static void start_recording(void *context)
{
	struct attempt *attempt = xmalloc(sizeof(*attempt));
	*attempt = (struct attempt){ .session = context, .only_looks = true };
	save_unread_events(attempt);
	attempt->only_looks = false;
	if (attempt->result == 0) {
		complete_attempt(attempt);
		return;
	}
	worker_post(attempt->session->worker, save_unread_events, complete_attempt, attempt);
}

static void recover_folder(void *context)
{
	trace_folder_recover(context);
}

struct standing_session *standing_session_create(struct standing_environment *environment,
						 struct standing_plan *plan,
						 const struct standing_mode *mode)
{
	struct standing_session *session = xmalloc(sizeof(*session));
	*session = (struct standing_session){
		.environment = environment,
		.plan = plan,
		.mode = mode,
		.folder = { .path = plan->directory,
			    .session = plan->message->name,
			    .quota_bytes = plan->message->quota_kb * 1024,
			    .compress = plan->compress,
			    .all = &environment->folders },
		.worker = worker_create(environment->loop),
		.retry_timer = loop_timer_create(environment->loop, start_recording, session),
		.ready_timer = loop_timer_create(environment->loop, on_tried, session),
	};
	trace_folder_init(&session->folder);
	worker_post(session->worker, recover_folder, NULL, &session->folder);
	mode->init(session);
	start_recording(session);
	return session;
}

void standing_session_destroy(struct standing_session *session)
{
	log_info("%s has stopped", session->plan->message->name);
	session->mode->deinit(session);
	recording_destroy(session->recording);
	worker_destroy(session->worker);
	loop_timer_destroy(session->retry_timer);
	loop_timer_destroy(session->ready_timer);
	trace_folder_deinit(&session->folder);
	standing_plans_destroy(&session->plan);
	free(session);
}

void standing_session_end(struct standing_session *session)
{
	session->is_ending = true;
	timer_stop(session->retry_timer);
}

// To close a reserve frees its blocks, which waits for the disk.
static void release_reserves(void *context)
{
	struct trace_folder *folder = context;
	FOR_EACH(reserve, folder->reserves, FILE_CLASSES)
		disk_reserve_deinit(reserve);
}

bool standing_session_wind_down(struct standing_session *session)
{
	bool is_saved = true;
	if (session->mode->finish_saving)
		is_saved = session->mode->finish_saving(session);
	// A trigger can fire until the recording has stopped, so only then is `is_saved` final. The
	// service keeps a stopped session's buffers for as long as we stay connected.
	if (session->recording && !session->has_stopped) {
		recording_stop(session->recording);
		return false;
	}
	if (!is_saved)
		return false;
	if (!session->has_released_reserves) {
		session->has_released_reserves = true;
		worker_post(session->worker, release_reserves, NULL, &session->folder);
	}
	if (worker_is_idle(session->worker))
		return true;
	if (!session->awaits_worker)
		worker_post(session->worker, NULL, on_worker_idle, session);
	session->awaits_worker = true;
	return false;
}

static bool disk_is_stalled(const struct standing_session *session)
{
	return worker_waiting_ms(session->worker) >= DISK_STALL_MS;
}

bool standing_session_is_only_writing(const struct standing_session *session)
{
	return disk_is_stalled(session) && (!session->recording || session->has_stopped ||
					    recording_is_held(session->recording));
}

static void rescan_folder(void *context)
{
	struct standing_session *session = context;
	trace_folder_rescan(&session->folder);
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
	if (disk_is_stalled(session))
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
	    (disk_is_stalled(session) || recording_is_held(session->recording))) {
		verdict_add_doubt(&verdict, "the disk does not keep up");
	} else if (awaits_flush(session)) {
		verdict.is_stalled = true;
		verdict_add_doubt(&verdict, "a data source is stalled: it does not answer a flush");
	}
	return verdict;
}

// NULL if the service's word for it is right.
static const char *state_of(const struct standing_session *session, const struct verdict *verdict)
{
	if (session->is_recording)
		return verdict->is_stalled ? "stalled" : NULL;
	if (session->is_ending)
		return "stop_wait";
	return *session->error.message ? "failed" : "starting";
}

void standing_session_describe(struct standing_session *session, struct buffer *out)
{
	const struct trace_folder *folder = &session->folder;
	wire_string(out, STANDING_STATUS_NAME, session->plan->message->name);
	wire_string(out, STANDING_STATUS_MODE, session->mode->name);
	wire_string(out, STANDING_STATUS_DIRECTORY, folder->path);
	wire_uint(out, STANDING_STATUS_FILE_COUNT, folder->stored_count);
	wire_uint(out, STANDING_STATUS_DISK_BYTES, trace_folder_bytes(folder));
	wire_uint(out, STANDING_STATUS_DELETED_FILES, folder->deleted_count);
	wire_uint(out, STANDING_STATUS_QUOTA_BYTES, folder->quota_bytes);

	struct running_session running = { .config = span_of(&session->plan->config.bytes) };
	if (session->recording)
		running.stats = recording_stats(session->recording);
	session->mode->describe(session, &running, out);
	AUTO(verdict_deinit) struct verdict verdict = judge(session, &running);
	verdict_encode(&verdict, STANDING_STATUS_VERDICT, out);
	if (state_of(session, &verdict))
		wire_string(out, STANDING_STATUS_STATE, state_of(session, &verdict));

	// Of several errors the last counts, so these override that of the mode.
	if (disk_is_stalled(session)) {
		AUTO_FREE char *error =
			xasprintf("the disk of %s has not answered for %s", folder->path,
				  units_time(worker_waiting_ms(session->worker)).text);
		wire_string(out, STANDING_STATUS_ERROR, error);
	}
	if (verdict.is_stalled)
		wire_string(out, STANDING_STATUS_ERROR,
			    "a producer is stalled: it does not answer");
	if (*session->error.message)
		wire_string(out, STANDING_STATUS_ERROR, session->error.message);
}
