#include "recorder/persistent/standing.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "recorder/persistent/continuous.h"
#include "recorder/persistent/flight_recorder.h"

enum {
	ENDING_CHECK_MS = 1000, // finds the ending sessions whose disks have stalled
	BUDGET_SAVE_MS = 600000,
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

static const char *name_of(const struct standing_plan *plan)
{
	return plan->message->name;
}

struct standing_session *standing_find(const struct standing *standing, const char *name)
{
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the sessions that were destroyed are unlinked
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (!session->is_ending && text_equal(name_of(session->plan), name))
			return session;
	return NULL;
}

static bool is_to_be_on(const struct standing *standing, const struct standing_plan *plan)
{
	bool autostart = plan->message->autostart;
	return strings_contain(&standing->switched, name_of(plan)) ? !autostart : autostart;
}

// A new session waits for the ending ones, whose memory and instances it may need. One that is only
// waiting for a stalled disk holds up nothing but a session of the same name.
static bool may_start(const struct standing *standing, const struct standing_plan *plan)
{
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (session->is_ending && (!standing_session_is_only_writing(session) ||
					   text_equal(name_of(session->plan), name_of(plan))))
			return false;
	return true;
}

static void start_new_sessions(struct standing *standing)
{
	FOR_EACH(place, standing->config.plans, standing->config.plan_count) {
		struct standing_plan *plan = *place;
		if (standing_find(standing, name_of(plan)) || !may_start(standing, plan))
			continue;
		struct standing_session **end = &standing->environment.sessions;
		while (*end)
			end = &(*end)->next;
		const struct standing_mode *mode =
			plan->message->continuous ? &continuous_mode : &flight_recorder_mode;
		*end = standing_session_create(&standing->environment, plan, mode,
					       !is_to_be_on(standing, plan));
	}
}

static bool are_all_settled(const struct standing *standing)
{
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (!session->is_settled)
			return false;
	return true;
}

static bool has_spent_much(const struct budget *budget)
{
	return budget->day_bytes && budget->day.spent_bytes > budget->day_bytes / 16;
}

// Starts the timer of save_budget, unless that can have nothing to do. Flight recorders alone need
// no timer while they have spent little, since each snapshot leads here again.
static void watch_budget(struct standing *standing)
{
	const struct budget *budget = &standing->environment.folders.budget;
	if (standing->is_saving_budget ||
	    !(has_spent_much(budget) || (budget->day_bytes && budget->continuous_sessions)))
		return;
	standing->is_saving_budget = true;
	timer_start(standing->budget_timer, BUDGET_SAVE_MS);
}

// Brings the sessions as close to the latest plans as is possible now.
static void reconcile(void *context)
{
	struct standing *standing = context;
	bool are_all_gone = remove_ended_sessions(standing);
	start_new_sessions(standing);
	watch_budget(standing);
	if (!are_all_gone)
		timer_start(standing->reconcile_timer, ENDING_CHECK_MS);
	else if (!standing->is_applied && are_all_settled(standing)) {
		standing->is_applied = true;
		standing->options.on_settled(standing->options.context);
	}
}

static bool records_the_same(const struct standing_session *session,
			     const struct standing_plan *plan)
{
	return span_equal(span_of(&plan->recorded), span_of(&session->latest_plan->recorded));
}

// A session is switched off by ending it. reconcile then creates it anew, as one that is off.
static void follow_switch(struct standing *standing, struct standing_session *session,
			  const struct standing_plan *plan)
{
	bool is_wanted = is_to_be_on(standing, plan);
	if (session->is_off && is_wanted)
		standing_session_switch_on(session);
	else if (!session->is_off && !is_wanted)
		standing_session_end(session);
}

// Applies a reloaded plan to the session of its name, and returns the word for what that does. If
// the session is better off as it is, *plan is replaced by its old plan.
static const char *follow_plan(struct standing *standing, struct standing_session *session,
			       struct standing_plan **plan)
{
	bool was_off = session->is_off, is_off = !is_to_be_on(standing, *plan);
	bool is_same = records_the_same(session, *plan);
	const char *flaw = (*plan)->flaw.message;
	// A trigger that cannot fire counts only against a session that lacks nothing now.
	if (!*flaw && !*session->shortfall.message)
		flaw = (*plan)->trigger_flaw.message;
	if (*flaw && session->is_recording && !is_off && (!is_same || (*plan)->lacks_folder)) {
		AUTO_FREE char *problem =
			xasprintf("%s: %s; the session stays as it was", name_of(*plan), flaw);
		log_error("%s", problem);
		strings_add(&standing->config.problems, problem);
		standing_plan_release(plan);
		*plan = standing_plan_share(session->latest_plan);
		return "kept in its old form";
	}
	if (is_same) {
		standing_session_change(session, *plan);
		follow_switch(standing, session, *plan);
	} else {
		standing_session_end(session);
	}
	if (was_off || is_off)
		return is_off ? "stopped" : "started";
	return is_same ? "kept" : "restarted";
}

// Forgets a `start` or `stop` if the new config changes that session's autostart, or lacks it.
static void prune_switched(struct standing *standing, const struct plan_set *config)
{
	struct strings kept = { 0 };
	FOR_EACH(name, standing->switched.items, standing->switched.count) {
		struct standing_plan **old = plan_set_find(&standing->config, *name),
				     **new = plan_set_find(config, *name);
		if (old && new && (*old)->message->autostart == (*new)->message->autostart)
			strings_add(&kept, *name);
	}
	strings_deinit(&standing->switched);
	standing->switched = kept;
}

static void set_limits(struct folder_set *folders, const struct plan_set *config, gid_t group)
{
	struct budget *budget = &folders->budget;
	folders->group = group;
	folders->quota_bytes = config->settings->quota_kb * 1024;
	budget->day_bytes = config->settings->write_kb_per_day * 1024;
	budget->crash_percent = config->settings->crash_percent;
	budget->flight_recorders = budget->continuous_sessions = 0;
	strings_deinit(&folders->sessions);
	FOR_EACH(plan, config->plans, config->plan_count) {
		strings_addf(&folders->sessions, "%s/%s", (*plan)->directory, name_of(*plan));
		budget->flight_recorders += (*plan)->message->flight_recorder != NULL;
		budget->continuous_sessions += (*plan)->message->continuous != NULL;
	}
	budget_update(budget);
}

// Saves the age of the budget's day. On a board that has no clock and is never shut down in good
// order, the day would otherwise never end.
static void save_budget(void *context)
{
	struct standing *standing = context;
	const struct budget *budget = &standing->environment.folders.budget;
	standing->is_saving_budget = false;
	watch_budget(standing);
	FOR_EACH_LINKED(session, standing->environment.sessions) {
		if (has_spent_much(budget) && session->folder.last_number && !session->is_ending) {
			standing_session_save_state(session);
			return;
		}
	}
}

void standing_apply(struct standing *standing, struct plan_set *config, gid_t group)
{
	prune_switched(standing, config);
	plan_set_deinit(&standing->config);
	standing->config = *config;
	*config = (struct plan_set){ 0 };
	if (standing->config.settings) // the last snapshots keep to the old limits
		set_limits(&standing->environment.folders, &standing->config, group);

	strings_deinit(&standing->changes);
	FOR_EACH(plan, standing->config.plans, standing->config.plan_count) {
		struct standing_session *session = standing_find(standing, name_of(*plan));
		const char *change = is_to_be_on(standing, *plan) ? "started" : "stopped";
		if (session)
			change = follow_plan(standing, session, plan);
		strings_addf(&standing->changes, "%s: %s", name_of(*plan), change);
	}
	FOR_EACH_LINKED(session, standing->environment.sessions) {
		if (!session->is_ending &&
		    !plan_set_find(&standing->config, name_of(session->plan))) {
			strings_addf(&standing->changes, "%s: removed", name_of(session->plan));
			standing_session_end(session);
		}
	}
	standing->is_applied = false;
	schedule_reconcile(standing);
}

void standing_switch(struct standing *standing, const char *name, bool on)
{
	struct standing_plan **plan = plan_set_find(&standing->config, name);
	if (!plan)
		return;
	struct strings others = { 0 };
	FOR_EACH(other, standing->switched.items, standing->switched.count)
		if (!text_equal(*other, name))
			strings_add(&others, *other);
	strings_deinit(&standing->switched);
	standing->switched = others;
	if (on == !(*plan)->message->autostart)
		strings_add(&standing->switched, name);
	struct standing_session *session = standing_find(standing, name);
	if (session)
		follow_switch(standing, session, *plan);
	schedule_reconcile(standing);
}

bool standing_save_all(struct standing *standing, const char *cause, pid_t lost_producer)
{
	bool has_any = false;
	FOR_EACH_LINKED(session, standing->environment.sessions) {
		if (session->mode == &flight_recorder_mode && session->recording) {
			flight_recorder_save(session, cause, lost_producer, NULL, NULL);
			has_any = true;
		}
	}
	return has_any;
}

struct standing *standing_create(uv_loop_t *loop, const struct standing_options *options)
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
		.budget_timer = loop_timer_create(loop, save_budget, standing),
	};
	return standing;
}

void standing_destroy(struct standing *standing)
{
	loop_timer_destroy(standing->reconcile_timer);
	loop_timer_destroy(standing->budget_timer);
	strings_deinit(&standing->environment.folders.sessions);
	strings_deinit(&standing->changes);
	strings_deinit(&standing->switched);
	free(standing);
}
