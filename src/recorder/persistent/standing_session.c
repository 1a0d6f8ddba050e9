#include "recorder/persistent/standing_session.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "output/folder_state.h"
#include "output/quota.h"
#include "output/trace_file.h"
#include "recorder/persistent/armed_boot.h"
#include "recorder/unread_events.h"

enum {
	RETRY_S = 10,
	MAX_ABSENT_PERIOD_S = 640,
	MAX_UNREAD_FILES = 8,
	DISK_STALL_MS = 1500, // a disk that takes this long for one call counts as stalled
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

static void mark_settled(void *context)
{
	struct standing_session *session = context;
	session->is_settled = true;
	timer_stop(session->settle_timer);
	standing_session_notify(session);
}

// Marks the session as settled once its jobs have run, since whoever waits for that expects the
// folder to be in order too. A stalled disk is not waited for.
static void settle_after_jobs(struct standing_session *session)
{
	worker_post(session->worker, NULL, mark_settled, session);
	timer_start(session->settle_timer, DISK_STALL_MS);
}

// A failure that repeats is logged once.
static void set_error(struct standing_session *session, const char *error)
{
	if (!text_equal(error, session->error.message) && !session->is_ending)
		log_error("%s: %s; trying again every %d s", session->plan->message->name, error,
			  RETRY_S);
	failure_set(&session->error, 0, "%s", error);
}

// A kernel module may bring an absent event long after our start. The session then ends, and its
// owner creates it anew. The time between two looks doubles.
static void look_for_absent_events(void *context)
{
	struct standing_session *session = context;
	const struct tracefs *fs = session->environment->fs;
	if (!fs || !session->absent.count || !session->is_recording || session->is_ending)
		return;
	FOR_EACH(pattern, session->absent.items, session->absent.count) {
		AUTO(strings_deinit) struct strings events = { 0 };
		if (!selection_add_pattern(fs, *pattern, &events))
			continue;
		log_info("%s starts again, since this kernel now has %s",
			 session->plan->message->name, *pattern);
		standing_session_end(session);
		standing_session_notify(session);
		return;
	}
	timer_start(session->absent_timer, (uint64_t)session->absent_period_s * 1000);
	session->absent_period_s = MIN(2 * session->absent_period_s, MAX_ABSENT_PERIOD_S);
}

static void note_absent(struct standing_session *session, const struct outcome *outcome)
{
	const struct tracefs *fs = session->environment->fs;
	if (!fs || outcome->result != OUTCOME_ABSENT ||
	    (outcome->kind != OUTCOME_EVENT && outcome->kind != OUTCOME_TRIGGER))
		return;
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(outcome->name, &filter);
	AUTO(strings_deinit) struct strings events = { 0 };
	// If the event exists, it is absent for another reason, and restarts would never end.
	if (!selection_add_pattern(fs, pattern, &events))
		strings_add(&session->absent, pattern);
}

// Logs what the recording lacks, and sets `shortfall` and `absent`.
static void note_outcomes(struct standing_session *session, const struct outcomes *outcomes)
{
	session->shortfall.message[0] = '\0';
	strings_deinit(&session->absent);
	FOR_EACH(outcome, outcomes->items, outcomes->count) {
		note_absent(session, outcome);
		if (standing_plan_excuses(session->plan, outcomes, outcome))
			continue;
		AUTO_FREE char *line = outcome_explain(outcome);
		log_warning("%s: %s", session->plan->message->name, line);
		// trace_printk is added to markers unasked, so its absence degrades nothing.
		bool is_lacking = outcome->result != OUTCOME_IGNORED &&
				  !(outcome->result == OUTCOME_ABSENT &&
				    text_equal(outcome->name, "trace_printk"));
		if (is_lacking && !*session->shortfall.message)
			failure_set(&session->shortfall, 0, "%s", line);
	}
	session->absent_period_s = RETRY_S;
	if (session->absent.count)
		timer_start(session->absent_timer, (uint64_t)RETRY_S * 1000);
}

// A job.
static void arm_for_reset(void *context)
{
	struct standing_session *session = context;
	struct failure err;
	if (armed_boot_save(session->environment->fs, session->plan, &session->folder, &err) == 0)
		return;
	failure_set(&session->shortfall, 0, "a reset would leave no trace: %s", err.message);
	log_error("%s: %s", session->plan->message->name, session->shortfall.message);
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

	note_outcomes(session, outcomes);
	log_info("%s is recording", name);
	session->is_recording = true;
	session->unread_count = 0;
	session->error.message[0] = '\0';
	if (session->mode->on_started)
		session->mode->on_started(session);
	worker_post(session->worker, arm_for_reset, NULL, session);
	settle_after_jobs(session);
}

static void on_slow_start(void *context)
{
	struct standing_session *session = context;
	if (!session->is_settled)
		log_warning("%s is still being set up after %d s", session->plan->message->name,
			    RECORDING_START_TIMEOUT_S);
	settle_after_jobs(session);
}

// The recording has ended, or could not be created.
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
	settle_after_jobs(session);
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

// The files' names start with a dot, so that a program that uploads the traces passes them over.
static int save_unread_events(struct standing_session *session, bool only_looks,
			      struct failure *err)
{
	const struct standing_plan *plan = session->plan;
	const struct tracefs *fs = session->environment->fs;
	if (!fs)
		return 0;
	AUTO_FREE char *prefix = xasprintf("%s/.%s.unread-", plan->directory, plan->message->name);
	struct unread_destination destination = {
		.prefix = prefix,
		.max_files = MAX_UNREAD_FILES,
		.saved_count = session->unread_count,
		.only_looks = only_looks,
	};
	int result = WAIT_FOR(unread_events_save(fs, &plan->config, &destination, err));
	session->unread_count = destination.saved_count;
	return result;
}

// Saves all that a new recording would erase in the kernel: the events of an earlier boot, and
// those that other programs have not read. A directory that was missing must be there by now.
static int prepare_recording(struct standing_session *session, struct failure *err)
{
	const struct standing_plan *plan = session->plan;
	if (plan->lacks_folder) {
		AUTO_CLOSE int folder_fd = folder_access_open(plan->directory, err);
		if (folder_fd < 0)
			return folder_fd;
		trace_files_recover(&session->folder);
	}
	int result = armed_boot_rescue(session->environment->fs, plan, &session->folder, err);
	return result < 0 ? result : save_unread_events(session, false, err);
}

// An attempt to start a recording.
struct attempt {
	struct standing_session *session;
	int result; // of prepare_recording
	struct failure err;
};

// A job.
static void prepare_attempt(void *context)
{
	struct attempt *attempt = context;
	attempt->result = prepare_recording(attempt->session, &attempt->err);
}

static void complete_attempt(void *context)
{
	AUTO_FREE struct attempt *attempt = context;
	struct standing_session *session = attempt->session;
	session->has_failed_to_start = session->is_attempting = false;
	if (session->is_ending)
		return;
	if (attempt->result < 0 || create_recording(session, &attempt->err) < 0)
		on_done(session, attempt->err.message);
}

// The start waits for the disk only if there is something to save, or the folder was missing.
static void start_recording(void *context)
{
	struct standing_session *session = context;
	struct attempt *attempt = xcalloc(1, sizeof(*attempt));
	attempt->session = session;
	session->is_attempting = true;
	if (session->plan->lacks_folder || session->plan->persistent_instance ||
	    save_unread_events(session, true, &attempt->err) < 0)
		worker_post(session->worker, prepare_attempt, complete_attempt, attempt);
	else
		complete_attempt(attempt);
}

static void adopt_plan(struct standing_session *session, struct standing_plan *plan)
{
	struct trace_folder *folder = &session->folder;
	session->plan = plan;
	folder->path = plan->directory;
	folder->identity.session = folder->session = plan->message->name;
	folder->identity.labels = span_of(&plan->labels);
	folder->identity.hides_system = trace_config_builtins(&plan->config)->disable_system_info;
	folder->quota_bytes = plan->quota_bytes;
	folder->encoding = (struct trace_encoding){ plan->compression, plan->config.filter };
}

// A job, at the start and after each change of the plan.
static void put_folder_in_order(void *context)
{
	struct trace_folder *folder = context;
	trace_files_recover(folder);
	quota_enforce(folder);
	if (folder->set->group == NO_GROUP)
		return;
	AUTO_CLOSE int folder_fd = folder_access_open(folder->path, &(struct failure){ 0 });
	if (folder_fd >= 0 && !folder_access_share(folder_fd, folder->set->group))
		log_warning("%s is not given to file_group: it must be ours, and hold only traces",
			    folder->path);
}

struct change {
	struct standing_session *session;
	struct standing_plan *plan;
};

// A job, so that no other job sees the plan change under it.
static void change_plan(void *context)
{
	AUTO_FREE struct change *change = context;
	struct standing_session *session = change->session;
	AUTO(standing_plan_release) struct standing_plan *old = session->plan;
	timer_stop(session->settle_timer);
	if (!text_equal(old->directory, change->plan->directory))
		trace_folder_release_reserves(&session->folder);
	adopt_plan(session, change->plan);
	if (session->recording)
		recording_change_triggers(session->recording, &session->plan->config);
	session->mode->on_changed(session);
	worker_post(session->worker, put_folder_in_order, NULL, &session->folder);
	session->absent_period_s = RETRY_S;
	look_for_absent_events(session);
	// A session that has failed need not wait for its next attempt.
	if (!session->recording && *session->error.message && !session->is_ending &&
	    !session->is_attempting) {
		session->is_settled = false;
		timer_start(session->retry_timer, 0);
	} else if (session->is_recording || session->is_off) {
		settle_after_jobs(session);
	}
}

void standing_session_change(struct standing_session *session, struct standing_plan *plan)
{
	struct change *change = xmalloc(sizeof(*change));
	*change = (struct change){ session, standing_plan_share(plan) };
	session->latest_plan = plan;
	session->is_settled = false;
	timer_start(session->settle_timer, DISK_STALL_MS);
	worker_post(session->worker, change_plan, NULL, change);
}

static void switch_on(void *context)
{
	struct standing_session *session = context;
	if (session->is_ending)
		return;
	session->mode->on_changed(session);
	start_recording(session);
}

void standing_session_switch_on(struct standing_session *session)
{
	session->is_off = session->is_settled = false;
	worker_post(session->worker, NULL, switch_on, session); // after any pending change_plan
}

static void save_state(void *context)
{
	folder_state_save(context, false);
}

void standing_session_save_state(struct standing_session *session)
{
	worker_post(session->worker, save_state, NULL, &session->folder);
}

// A job, for a session that is off. It may have been on when the system was reset.
static void rescue_earlier_boot(void *context)
{
	struct standing_session *session = context;
	struct failure err;
	if (armed_boot_rescue(session->environment->fs, session->plan, &session->folder, &err) < 0)
		log_error("%s: %s", session->plan->message->name, err.message);
}

struct standing_session *standing_session_create(struct standing_environment *environment,
						 struct standing_plan *plan,
						 const struct standing_mode *mode, bool is_off)
{
	struct standing_session *session = xmalloc(sizeof(*session));
	*session = (struct standing_session){
		.environment = environment,
		.latest_plan = plan,
		.is_off = is_off,
		.mode = mode,
		.folder = { .set = &environment->folders,
			    .share.is_flight_recorder = plan->message->flight_recorder != NULL },
		.worker = worker_create(environment->loop),
		.retry_timer = loop_timer_create(environment->loop, start_recording, session),
		.settle_timer = loop_timer_create(environment->loop, mark_settled, session),
		.absent_timer =
			loop_timer_create(environment->loop, look_for_absent_events, session),
	};
	adopt_plan(session, standing_plan_share(plan));
	trace_folder_init(&session->folder);
	worker_post(session->worker, put_folder_in_order, NULL, &session->folder);
	mode->init(session);
	if (is_off) {
		worker_post(session->worker, rescue_earlier_boot, NULL, session);
		settle_after_jobs(session);
	} else {
		start_recording(session);
	}
	return session;
}

void standing_session_destroy(struct standing_session *session)
{
	if (!session->is_off)
		log_info("%s has stopped", session->plan->message->name);
	session->mode->deinit(session);
	recording_destroy(session->recording);
	worker_destroy(session->worker);
	loop_timer_destroy(session->retry_timer);
	loop_timer_destroy(session->settle_timer);
	trace_folder_deinit(&session->folder);
	loop_timer_destroy(session->absent_timer);
	strings_deinit(&session->absent);
	standing_plan_release(&session->plan);
	free(session);
}

void standing_session_end(struct standing_session *session)
{
	session->is_ending = true;
	timer_stop(session->retry_timer);
}

// The session's last job.
static void leave_folder(void *context)
{
	struct standing_session *session = context;
	armed_boot_forget(session->plan);
	trace_folder_release_reserves(&session->folder);
	folder_state_save(&session->folder, true);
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
	if (!session->has_left_folder) {
		session->has_left_folder = true;
		worker_post(session->worker, leave_folder, NULL, session);
	}
	if (worker_is_idle(session->worker))
		return true;
	if (!session->awaits_worker)
		worker_post(session->worker, NULL, on_worker_idle, session);
	session->awaits_worker = true;
	return false;
}

bool standing_session_disk_is_stalled(const struct standing_session *session)
{
	return worker_waiting_ms(session->worker) >= DISK_STALL_MS;
}

bool standing_session_is_only_writing(const struct standing_session *session)
{
	return standing_session_disk_is_stalled(session) &&
	       (!session->recording || session->has_stopped ||
		recording_is_held(session->recording));
}
