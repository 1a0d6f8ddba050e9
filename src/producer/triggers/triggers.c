#include "producer/triggers/triggers.h"

#include "base/cleanup.h"
#include "config/trigger_rule.h"
#include "producer/ftrace/session_timeline.h"
#include "producer/triggers/trigger.h"
#include "version.h"

static const struct trigger_type *type_of(const Pb__Options__Trigger *rule)
{
	const struct {
		bool is_asked;
		const struct trigger_type *type;
	} types[] = {
		{ trigger_rule_needs_markers(rule), &slow_marker_trigger },
		{ rule->slow_call, &slow_call_trigger },
		{ rule->slow_wakeup, &slow_wakeup_trigger },
		{ rule->crash, &crash_trigger },
		{ rule->pressure, &pressure_trigger },
	};
	FOR_EACH(row, types, ARRAY_SIZE(types))
		if (row->is_asked)
			return row->type;
	return &event_trigger;
}

static void destroy(struct trigger *trigger)
{
	trigger->type->destroy(trigger);
	free(trigger->state);
	free(trigger);
}

static int create(struct ftrace_session *session, const struct trigger_type *type,
		  const Pb__Options__Trigger *rule, struct failure *err)
{
	struct trigger *trigger = xmalloc(sizeof(*trigger));
	*trigger = (struct trigger){ .type = type,
				     .rule = rule,
				     .session = session,
				     .state = xcalloc(1, type->state_size),
				     .next = session->triggers };
	int result = type->create(trigger, err);
	if (result == 0) {
		session->triggers = trigger;
	} else {
		type->stop(trigger);
		destroy(trigger);
	}
	return result;
}

// Without a rule, it is the trigger of traceferry.h's markers.
static void add(struct ftrace_session *session, const Pb__Options__Trigger *rule)
{
	struct failure err = {
		"this build cannot watch for it: configure it with -Dtriggers=enabled"
	};
	int result = -ENOSYS;
	if (HAS_TRIGGERS)
		result = create(session, rule ? type_of(rule) : &marker_trigger, rule, &err);
	if (result == 0)
		return;
	AUTO_FREE char *name = rule ? trigger_rule_describe(rule) : xstrdup("of markers");
	outcomes_add(&session->source->outcomes, OUTCOME_TRIGGER,
		     result == -ENODATA ? OUTCOME_ABSENT : OUTCOME_FAILED, name, "%s", err.message);
}

void triggers_create(struct ftrace_session *session)
{
	FOR_EACH(rule, session->options->trigger, session->options->n_trigger)
		add(session, *rule);
	const struct session_probes *probes = ftrace_timeline_probes(session);
	if (probes && probes->trigger_events.count)
		add(session, NULL);
}

void triggers_catch_up(struct ftrace_session *session)
{
	FOR_EACH_LINKED(trigger, session->triggers)
		if (trigger->type->catch_up)
			trigger->type->catch_up(trigger);
}

bool triggers_are_busy(const struct ftrace_session *session)
{
	FOR_EACH_LINKED(trigger, session->triggers)
		if (trigger->is_busy)
			return true;
	return false;
}

void triggers_stop(struct ftrace_session *session)
{
	FOR_EACH_LINKED(trigger, session->triggers)
		trigger->type->stop(trigger);
}

void triggers_destroy(struct ftrace_session *session)
{
	FOR_EACH_LINKED(trigger, TAKE_PTR(session->triggers))
		destroy(trigger);
}
