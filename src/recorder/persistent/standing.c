#include "recorder/persistent/standing.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "ipc/address.h"
#include "recorder/persistent/recorder_port.h"
#include "recorder/persistent/standing_session.h"
#include "recorder/unread_events.h"

enum {
	RETRY_S = 10,
	MAX_UNREAD_FILES = 8,
};

char *standing_socket_name(const char *consumer)
{
	return address_is_local(consumer) ? xasprintf("%s-recorder", consumer) : NULL;
}

void standing_proceed(struct standing *standing)
{
	timer_start(standing->timer, 0);
}

static void on_started(void *context)
{
	struct standing_session *session = context;
	log_info("%s is recording", session->plan->message->name);
	session->has_tried = true;
	session->unread_count = 0;
	session->error.message[0] = '\0';
	standing_proceed(session->owner);
}

static void on_done(void *context, const char *error)
{
	struct standing_session *session = context;
	if (session->mode->on_ended)
		session->mode->on_ended(session);
	session->has_tried = true;
	session->has_stopped = session->is_ending;
	failure_set(&session->error, 0, "%s", error ? error : "the service ended the session");
	if (!session->is_ending) {
		recording_destroy(TAKE_PTR(session->recording));
		log_error("%s: %s; trying again in %d s", session->plan->message->name,
			  session->error.message, RETRY_S);
		timer_start(session->retry_timer, (uint64_t)RETRY_S * 1000);
	}
	standing_proceed(session->owner);
}

// The names are hidden, so that whatever uploads the traces passes these over.
static int save_unread_events(struct standing_session *session, struct failure *err)
{
	const struct standing_plan *plan = session->plan;
	if (!session->owner->options.fs)
		return 0;
	AUTO_FREE char *prefix = xasprintf("%s/.%s.unread-", plan->directory, plan->message->name);
	struct unread_destination place = { prefix, MAX_UNREAD_FILES, session->unread_count };
	int result = unread_events_save(session->owner->options.fs, &plan->config, &place, err);
	session->unread_count = place.saved_count;
	return result;
}

static void start_recording(void *context)
{
	struct standing_session *session = context;
	struct recording_options options = { .config = &session->plan->config };
	struct recording_handler handler = { .on_started = on_started,
					     .on_done = on_done,
					     .context = session };
	session->mode->prepare(session, &options, &handler);
	struct failure err;
	int fd = save_unread_events(session, &err) < 0
			 ? -1
			 : service_socket_connect(session->owner->options.service, &err);
	if (fd < 0 ||
	    recording_create(&session->recording, session->loop, fd, &options, &handler, &err) < 0)
		on_done(session, err.message);
}

static void add_session(struct standing *standing, struct standing_plan *plan)
{
	struct standing_session *session = xmalloc(sizeof(*session)), **end = &standing->sessions;
	*session = (struct standing_session){
		.owner = standing,
		.loop = standing->loop,
		.plan = plan,
		.mode = plan->message->continuous ? &continuous_mode : &flight_recorder_mode,
		.folder = { .path = plan->directory,
			    .session = plan->message->name,
			    .quota_bytes = plan->message->quota_kb * 1024,
			    .compress = plan->compress,
			    .all = &standing->folders },
		.retry_timer = loop_timer_create(standing->loop, start_recording, session),
	};
	while (*end)
		end = &(*end)->next;
	*end = session;
	trace_folder_init(&session->folder);
	session->mode->init(session);
	start_recording(session);
}

static void remove_session(struct standing_session *session)
{
	log_info("%s has stopped", session->plan->message->name);
	UNLINK(session->owner->sessions, session);
	session->mode->deinit(session);
	recording_destroy(session->recording);
	loop_timer_destroy(session->retry_timer);
	trace_folder_deinit(&session->folder);
	standing_plans_destroy(&session->plan);
	free(session);
}

// True when it is gone. The recording stops before the last snapshots are taken, since until then a
// trigger can still fire. The service keeps a stopped session's buffers while we are connected.
static bool let_leave(struct standing_session *session)
{
	bool is_saved = !session->mode->finish_saving || session->mode->finish_saving(session);
	if (session->recording && !session->has_stopped) {
		recording_stop(session->recording);
		return false;
	}
	if (!is_saved)
		return false;
	remove_session(session);
	return true;
}

// New sessions wait for the old ones, whose names, memory and instances they may need.
static void reconcile(void *context)
{
	struct standing *standing = context;
	bool is_clear = true;
	FOR_EACH_LINKED(session, standing->sessions)
		if (session->is_ending)
			is_clear &= let_leave(session);
	if (!is_clear)
		return;
	FOR_EACH_LINKED(plan, standing->waiting) {
		plan->next = NULL;
		add_session(standing, plan);
	}
	standing->waiting = NULL;

	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): those that left were unlinked
	FOR_EACH_LINKED(session, standing->sessions)
		if (!session->has_tried)
			return;
	if (!standing->is_settled) {
		standing->is_settled = true;
		standing->options.on_settled(standing->options.context);
	}
}

// Takes the session's plan out of the list, if it is there.
static bool keeps_its_plan(const struct standing_session *session, struct standing_plan **plans)
{
	FOR_EACH_LINKED(plan, *plans) {
		if (span_equal(span_of(&plan->identity), span_of(&session->plan->identity))) {
			UNLINK(*plans, plan);
			plan->next = NULL;
			standing_plans_destroy(&plan);
			return true;
		}
	}
	return false;
}

void standing_apply(struct standing *standing, struct standing_plan *plans)
{
	FOR_EACH_LINKED(session, standing->sessions) {
		if (!session->is_ending && !keeps_its_plan(session, &plans)) {
			session->is_ending = true;
			timer_stop(session->retry_timer);
		}
	}
	standing_plans_destroy(&standing->waiting);
	standing->waiting = plans;
	standing->is_settled = false;
	standing_proceed(standing);
}

bool standing_save_all(struct standing *standing, const char *cause)
{
	bool has_any = false;
	FOR_EACH_LINKED(session, standing->sessions) {
		if (session->mode == &flight_recorder_mode && session->recording) {
			flight_recorder_save(session, cause, NULL, NULL);
			has_any = true;
		}
	}
	return has_any;
}

struct standing *standing_create(uv_loop_t *loop, const struct standing_options *options,
				 struct listener *listener)
{
	struct standing *standing = xmalloc(sizeof(*standing));
	*standing = (struct standing){ .loop = loop,
				       .options = *options,
				       .timer = loop_timer_create(loop, reconcile, standing),
				       .server = server_create(loop, &recorder_calls, standing) };
	if (listener)
		server_listen(standing->server, listener);
	return standing;
}

void standing_destroy(struct standing *standing)
{
	server_destroy(standing->server);
	loop_timer_destroy(standing->timer);
	free(standing);
}
