// Fires when tasks have been stalled for a share of a window of time, by the kernel's own watch in
// /proc/pressure. Pressure that lasts fires once.
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "producer/triggers/trigger.h"

enum {
	// The kernel notifies once in each window. After this many without one, the pressure is
	// over.
	QUIET_WINDOWS = 3
};

struct resource_watch {
	struct trigger *trigger; // NULL if the resource is not watched
	enum pressure_resource resource;
	int fd;
	struct watch *watch;
	uint64_t notified_ns;
	uint64_t first_total_us;
};

// For how long tasks have been stalled since boot. `figures` is the text of the resource's file.
static uint64_t total_us(const char *figures, const Pb__Pressure *rule)
{
	const char *line = strstr(or_empty(figures), rule->full ? "full" : "some");
	const char *total = line ? strstr(line, "total=") : NULL;
	return total ? text_leading_u64(total + strlen("total=")) : 0;
}

static uint32_t threshold_us(const Pb__Pressure *rule, enum pressure_resource resource)
{
	return rule->window_seconds * 10000 * trigger_rule_pressure_percent(rule, resource);
}

// Without CAP_SYS_RESOURCE, the kernel counts all stalls since boot into the first window.
static bool is_real(const struct resource_watch *state, const Pb__Pressure *rule)
{
	AUTO_FREE char *figures =
		file_text(AT_FDCWD, "/proc/pressure/%s", pressure_names[state->resource]);
	return total_us(figures, rule) - state->first_total_us >=
	       threshold_us(rule, state->resource);
}

static void on_pressure(void *context, int events)
{
	struct resource_watch *state = context;
	const Pb__Pressure *rule = state->trigger->rule->pressure;
	uint64_t now = clock_boot_ns(), before = state->notified_ns;
	if (!(events & UV_PRIORITIZED) || !is_real(state, rule))
		return;
	state->notified_ns = now;
	if (before && now - before < QUIET_WINDOWS * NS_PER_S * rule->window_seconds)
		return;
	trigger_keep_events(state->trigger);
	uint32_t percent = trigger_rule_pressure_percent(rule, state->resource);
	AUTO_FREE char *what =
		xasprintf("%s tasks were stalled on %s for %" PRIu32 "%% of %" PRIu32 " s or more",
			  rule->full ? "all" : "some", pressure_names[state->resource], percent,
			  rule->window_seconds);
	trigger_fire(state->trigger,
		     &(struct trigger_cause){ .kind = "pressure",
					      .subject = pressure_names[state->resource],
					      .what = what,
					      .time = now,
					      .duration = rule->window_seconds * NS_PER_S,
					      .percent = percent });
}

static int watch_resource(struct resource_watch *state, struct failure *err)
{
	const Pb__Pressure *rule = state->trigger->rule->pressure;
	AUTO_FREE char *path = xasprintf("/proc/pressure/%s", pressure_names[state->resource]);
	AUTO_FREE char *figures = file_text(AT_FDCWD, "%s", path);
	if (!figures) {
		failure_set(err, 0,
			    "this kernel has no %s: it takes Linux 5.2 with CONFIG_PSI, and "
			    "psi=1 where that is off by default",
			    path);
		return -ENODATA;
	}
	if (trigger_is_trial(state->trigger))
		return 0;
	state->first_total_us = total_us(figures, rule);
	uint32_t window_us = rule->window_seconds * 1000000;
	AUTO_FREE char *line = xasprintf("%s %" PRIu32 " %" PRIu32, rule->full ? "full" : "some",
					 threshold_us(rule, state->resource), window_us);
	state->fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (state->fd < 0 || write(state->fd, line, strlen(line) + 1) < 0)
		return fail(err, errno, "cannot set a threshold in %s", path);
	state->watch = watch_create(state->trigger->session->controller->loop, state->fd,
				    on_pressure, state);
	if (!state->watch)
		return fail(err, errno, "cannot watch %s", path);
	watch_set(state->watch, UV_PRIORITIZED);
	return 0;
}

static int create(struct trigger *trigger, struct failure *err)
{
	struct resource_watch *states = trigger->state;
	int result = 0;
	for (enum pressure_resource each = 0; result == 0 && each < PRESSURE_RESOURCES; each++) {
		if (!trigger_rule_pressure_percent(trigger->rule->pressure, each))
			continue;
		states[each] =
			(struct resource_watch){ .trigger = trigger, .resource = each, .fd = -1 };
		result = watch_resource(&states[each], err);
	}
	return result;
}

static void stop(struct trigger *trigger)
{
	FOR_EACH(state, (struct resource_watch *)trigger->state, PRESSURE_RESOURCES)
		watch_destroy(state->watch);
}

static void destroy(struct trigger *trigger)
{
	FOR_EACH(state, (struct resource_watch *)trigger->state, PRESSURE_RESOURCES)
		if (state->trigger)
			close_fd(&state->fd);
}

const struct trigger_type pressure_trigger = {
	.state_size = PRESSURE_RESOURCES * sizeof(struct resource_watch),
	.create = create,
	.stop = stop,
	.destroy = destroy,
};
