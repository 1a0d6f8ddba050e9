#include "config/trigger_rule.h"

#include <inttypes.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

enum {
	MAX_THREAD_NAME = 15, // the kernel's
	MAX_NAME = 1000,
	MAX_WINDOW_SECONDS = 10, // the kernel's
};

const char *const pressure_names[PRESSURE_RESOURCES] = { "cpu", "memory", "io" };

#define CORE(name)          \
	{                   \
		name, #name \
	}
const struct core_signal core_signals[CORE_SIGNAL_COUNT] = {
	CORE(SIGQUIT), CORE(SIGILL),  CORE(SIGTRAP), CORE(SIGABRT), CORE(SIGBUS),
	CORE(SIGFPE),  CORE(SIGSEGV), CORE(SIGXCPU), CORE(SIGXFSZ), CORE(SIGSYS),
};
#undef CORE

char *trigger_rule_crash_filter(void)
{
	AUTO(buffer_deinit) struct buffer list = { 0 };
	FOR_EACH(signal, core_signals, CORE_SIGNAL_COUNT)
		buffer_printf(&list, "%ssig == %d", list.size ? " || " : "", signal->number);
	return xasprintf("sa_handler == 0 && (%s)", buffer_text(&list));
}

void trigger_rule_list_events(const Pb__Options__Trigger *rule, struct strings *entries)
{
	if (rule->event)
		strings_add(entries, rule->event);
	if (!rule->crash)
		return;
	AUTO_FREE char *filter = trigger_rule_crash_filter();
	strings_addf(entries, CRASH_SIGNAL_EVENT " if %s", filter);
	strings_add(entries, CRASH_OOM_EVENT);
}

uint64_t trigger_rule_threshold_ns(const Pb__Options__Trigger *rule)
{
	if (rule->slow_call)
		return rule->slow_call->ms * NS_PER_MS + rule->slow_call->us * UINT64_C(1000);
	if (rule->slow_wakeup)
		return rule->slow_wakeup->ms * NS_PER_MS + rule->slow_wakeup->us * UINT64_C(1000);
	return 0;
}

uint32_t trigger_rule_pressure_percent(const Pb__Pressure *pressure,
				       enum pressure_resource resource)
{
	const uint32_t given[] = { pressure->cpu_percent, pressure->memory_percent,
				   pressure->io_percent };
	// The kernel has no full pressure for the CPU, since some task is always running.
	const uint32_t usual[] = { pressure->full ? 0 : 90, 20, 50 };
	bool has_any = pressure->has_cpu_percent || pressure->has_memory_percent ||
		       pressure->has_io_percent;
	return has_any ? given[resource] : usual[resource];
}

uint32_t trigger_rule_kernel_kb(const Pb__Options__Trigger *rule)
{
	if (rule->crash)
		return TRIGGER_EVENT_BUFFER_KB + 2 * TRIGGER_CRASH_RING_KB;
	if (rule->event || trigger_rule_needs_markers(rule))
		return TRIGGER_EVENT_BUFFER_KB;
	return rule->pressure ? 0 : TRIGGER_DURATION_BUFFER_KB;
}

char *trigger_rule_describe(const Pb__Options__Trigger *rule)
{
	const Pb__SlowCall *call = rule->slow_call;
	if (rule->event || rule->crash)
		return xstrdup(rule->event ? rule->event : "crash");
	AUTO(buffer_deinit) struct buffer text = { 0 };
	if (rule->pressure) {
		buffer_printf(&text, "%spressure", rule->pressure->full ? "full " : "");
		for (enum pressure_resource each = 0; each < PRESSURE_RESOURCES; each++)
			if (trigger_rule_pressure_percent(rule->pressure, each))
				buffer_printf(&text, " %s %" PRIu32 "%%", pressure_names[each],
					      trigger_rule_pressure_percent(rule->pressure, each));
		return xasprintf("%s of %" PRIu32 " s", buffer_text(&text),
				 rule->pressure->window_seconds);
	}
	if (call)
		buffer_printf(&text, "slow_call %s%s%s",
			      or_empty(call->function ? call->function : call->slice),
			      call->binary ? " in " : "", or_empty(call->binary));
	else
		buffer_printf(&text, "slow_wakeup %s", or_empty(rule->slow_wakeup->thread));
	uint64_t us = trigger_rule_threshold_ns(rule) / 1000;
	return xasprintf("%s over %" PRIu64 " %s", buffer_text(&text), us % 1000 ? us : us / 1000,
			 us % 1000 ? "us" : "ms");
}

#define UNFIT "a quote, a backslash or a leading \"!\""

static bool fits_in_filter(const char *name)
{
	return !strpbrk(name, "\"\\\n") && name[0] != '!';
}

static int check_slow_call(const Pb__SlowCall *call, struct failure *err)
{
	const char *name = or_empty(call->function ? call->function : call->slice);
	if (!*name || strlen(name) > MAX_NAME || (call->function && call->slice))
		return refuse(err,
			      "slow_call needs either a function or a slice, of up to %d bytes",
			      MAX_NAME);
	if (call->slice && call->binary && !fits_in_filter(name))
		return refuse(err,
			      "a slice of traceferry.h cannot be timed if its name has " UNFIT);
	return 0;
}

static int check_slow_wakeup(const Pb__SlowWakeup *wakeup, struct failure *err)
{
	const char *name = or_empty(wakeup->thread);
	if (!*name || !fits_in_filter(name))
		return refuse(err, "slow_wakeup needs a thread: an id, or a name without " UNFIT);
	if (strlen(name) > MAX_THREAD_NAME && !strpbrk(name, "*["))
		return refuse(err,
			      "the kernel keeps only %d bytes of a thread's name; write \"%.*s\"",
			      MAX_THREAD_NAME, MAX_THREAD_NAME, name);
	return 0;
}

static int check_pressure(const Pb__Pressure *pressure, struct failure *err)
{
	uint32_t most =
		MAX(MAX(pressure->cpu_percent, pressure->memory_percent), pressure->io_percent);
	bool has_any = false;
	for (enum pressure_resource each = 0; each < PRESSURE_RESOURCES; each++)
		has_any |= trigger_rule_pressure_percent(pressure, each) != 0;
	if (most > 100 || !has_any)
		return refuse(err, "pressure needs a percentage from 1 to 100");
	if (pressure->full && pressure->cpu_percent)
		return refuse(err, "the kernel has no full pressure for the CPU");
	if (!pressure->window_seconds || pressure->window_seconds % 2 ||
	    pressure->window_seconds > MAX_WINDOW_SECONDS)
		return refuse(err, "window_seconds must be 2, 4, 6, 8 or 10");
	return 0;
}

static int check_rule(const Pb__Options__Trigger *rule, struct failure *err)
{
	int kinds = !!rule->event + !!rule->slow_call + !!rule->slow_wakeup + !!rule->crash +
		    !!rule->pressure;
	if (!rule->name || kinds != 1)
		return refuse(err, "a trigger in legacy_config needs a name, and one of event, "
				   "slow_call, slow_wakeup, crash and pressure");
	if ((rule->slow_call || rule->slow_wakeup) && !trigger_rule_threshold_ns(rule))
		return refuse(err, "%s needs a time, in ms or us",
			      rule->slow_call ? "slow_call" : "slow_wakeup");
	if (rule->slow_call)
		return check_slow_call(rule->slow_call, err);
	if (rule->slow_wakeup)
		return check_slow_wakeup(rule->slow_wakeup, err);
	return rule->pressure ? check_pressure(rule->pressure, err) : 0;
}

int trigger_rules_check(const Pb__Options *options, struct failure *err)
{
	if (options->n_trigger > TRIGGER_RULES_MAX)
		return refuse(err, "there are more than %d triggers, with kernel_event and its kin",
			      TRIGGER_RULES_MAX);
	FOR_EACH(rule, options->trigger, options->n_trigger)
		if (check_rule(*rule, err) < 0)
			return -EINVAL;
	return 0;
}
