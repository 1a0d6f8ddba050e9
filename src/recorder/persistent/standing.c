#include "recorder/persistent/standing.h"

#include "base/cleanup.h"
#include "recorder/persistent/continuous.h"
#include "recorder/persistent/flight_recorder.h"
#include "recorder/persistent/standing_session.h"

struct standing {
	struct standing_options options;
	struct standing_environment environment;
	struct standing_session *sessions; // the oldest first
	struct standing_plan *new_plans;   // these start when no session is ending any more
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
	FOR_EACH_LINKED(session, standing->sessions) {
		if (!session->is_ending)
			continue;
		if (standing_session_wind_down(session)) {
			UNLINK(standing->sessions, session);
			standing_session_destroy(session);
		} else {
			are_all_gone = false;
		}
	}
	return are_all_gone;
}

static void start_new_sessions(struct standing *standing)
{
	struct standing_session **end = &standing->sessions;
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the sessions that were destroyed are unlinked
	while (*end)
		end = &(*end)->next;
	FOR_EACH_LINKED(plan, standing->new_plans) {
		plan->next = NULL;
		const struct standing_mode *mode =
			plan->message->continuous ? &continuous_mode : &flight_recorder_mode;
		*end = standing_session_create(&standing->environment, plan, mode);
		end = &(*end)->next;
	}
	standing->new_plans = NULL;
}

static bool have_all_tried(const struct standing *standing)
{
	FOR_EACH_LINKED(session, standing->sessions)
		if (!session->has_tried)
			return false;
	return true;
}

// Brings the sessions as close to the latest plans as is possible now.
static void reconcile(void *context)
{
	struct standing *standing = context;
	// New sessions wait for the old ones, whose names, memory and instances they may need.
	if (!remove_ended_sessions(standing))
		return;
	start_new_sessions(standing);
	if (!standing->is_applied && have_all_tried(standing)) {
		standing->is_applied = true;
		standing->options.on_settled(standing->options.context);
	}
}

// Drops from the list the plan that the session is already running. False if the list lacks it.
static bool drop_running_plan(struct standing_plan **plans, const struct standing_session *session)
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
	*standing = (struct standing){
		.options = *options,
		.environment = { .loop = loop,
				 .service = options->service,
				 .fs = options->fs,
				 .on_change = schedule_reconcile,
				 .context = standing },
		.reconcile_timer = loop_timer_create(loop, reconcile, standing),
		.server = recorder_port_create(loop, &standing->sessions),
	};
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
