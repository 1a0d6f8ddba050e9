#include "recorder/persistent/standing.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "recorder/persistent/continuous.h"
#include "recorder/persistent/flight_recorder.h"
#include "recorder/persistent/standing_session.h"

enum {
	ENDING_CHECK_MS = 1000 // finds the ending sessions whose disks have stalled
};

struct standing {
	struct standing_options options;
	struct standing_environment environment;
	struct standing_plan *new_plans; // these start when no session is ending any more
	struct timer *reconcile_timer;
	bool is_applied; // the owner has been told that the latest plans have taken effect
	struct server *server;
};

// Sessions call this from their own callbacks, where they cannot be destroyed, hence the timer.
static void schedule_reconcile(void *context)
{
	struct standing *standing = context;
	timer_start(standing->reconcile_timer, 0);
}

// Destroys each ending session that is done. Returns true if no ending session is left.
static bool remove_ended_sessions(struct standing *standing)
{
	bool are_all_gone = true;
	FOR_EACH_LINKED(session, standing->environment.sessions) {
		if (!session->is_ending)
			continue;
		if (standing_session_wind_down(session)) {
			UNLINK(standing->environment.sessions, session);
			standing_session_destroy(session);
		} else {
			are_all_gone = false;
		}
	}
	return are_all_gone;
}

static bool has_same_name(const struct standing_plan *a, const struct standing_plan *b)
{
	return text_equal(a->message->name, b->message->name);
}

// A new session waits for the old ones, whose memory and instances it may need. For their disks it
// waits only if it has the name of one.
static bool may_start(const struct standing *standing, const struct standing_plan *plan)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the sessions that were destroyed are unlinked
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (session->is_ending && (!standing_session_is_only_writing(session) ||
					   has_same_name(session->plan, plan)))
			return false;
	return true;
}

static void start_new_sessions(struct standing *standing)
{
	FOR_EACH_LINKED(plan, standing->new_plans) {
		if (!may_start(standing, plan))
			continue;
		UNLINK(standing->new_plans, plan);
		plan->next = NULL;
		struct standing_session **end = &standing->environment.sessions;
		while (*end)
			end = &(*end)->next;
		const struct standing_mode *mode =
			plan->message->continuous ? &continuous_mode : &flight_recorder_mode;
		*end = standing_session_create(&standing->environment, plan, mode);
	}
}

static bool have_all_tried(const struct standing *standing)
{
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (!session->has_tried)
			return false;
	return true;
}

// Brings the sessions as close to the latest plans as is possible now.
static void reconcile(void *context)
{
	struct standing *standing = context;
	bool are_all_gone = remove_ended_sessions(standing);
	start_new_sessions(standing);
	if (!are_all_gone)
		timer_start(standing->reconcile_timer, ENDING_CHECK_MS);
	else if (!standing->is_applied && have_all_tried(standing)) {
		standing->is_applied = true;
		standing->options.on_settled(standing->options.context);
	}
}

// True if the session is to go on as it is, in place of running the plan.
static bool stands_for(const struct standing_session *session, const struct standing_plan *plan)
{
	if (span_equal(span_of(&plan->identity), span_of(&session->plan->identity)))
		return true;
	if (!*plan->flaw.message || !session->is_recording || !has_same_name(session->plan, plan))
		return false;
	log_error("%s: %s; the session stays as it was", plan->message->name, plan->flaw.message);
	return true;
}

// Drops from the list the plan that the session stands for. False if the list has none.
static bool drop_running_plan(struct standing_plan **plans, const struct standing_session *session)
{
	FOR_EACH_LINKED(plan, *plans) {
		if (stands_for(session, plan)) {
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
	FOR_EACH_LINKED(session, standing->environment.sessions) {
		if (session->is_ending)
			continue;
		if (!drop_running_plan(&plans, session))
			standing_session_end(session);
	}
	standing_plans_destroy(&standing->new_plans);
	standing->new_plans = plans;
	standing->is_applied = false;
	schedule_reconcile(standing);
}

bool standing_save_all(struct standing *standing, const char *cause)
{
	bool has_any = false;
	FOR_EACH_LINKED(session, standing->environment.sessions) {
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
	*standing = (struct standing){
		.options = *options,
		.environment = { .loop = loop,
				 .service = options->service,
				 .fs = options->fs,
				 .on_change = schedule_reconcile,
				 .context = standing },
		.reconcile_timer = loop_timer_create(loop, reconcile, standing),
	};
	standing->server = recorder_port_create(&standing->environment);
	if (listener)
		server_listen(standing->server, listener);
	return standing;
}

void standing_destroy(struct standing *standing)
{
	server_destroy(standing->server);
	loop_timer_destroy(standing->reconcile_timer);
	free(standing);
}
