#include "recorder/flight_config.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_CLEAR_PERIOD_MS = 10000
};

typedef Pb__StandingSession__FlightRecorder flight_settings;

// The trigger has no stop_delay_ms. The recorder waits for delay_ms itself, and has to hear of each
// trigger at once.
static void add_trigger(struct buffer *config, const char *name, bool is_watched)
{
	size_t begun = wire_begin(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGERS);
	wire_string(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_NAME, name);
	if (is_watched)
		wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_KERNEL_EVENT_ONLY, true);
	wire_end(config, begun);
}

// Adds a copy of the rule to those that the producer watches for, unless it is there already.
static void add_rule(Pb__Options__Trigger rule, const char *session, Pb__Options *options)
{
	AUTO_FREE char *what = trigger_rule_describe(&rule);
	AUTO_FREE char *name = xasprintf("%s: %s", session, what);
	FOR_EACH(other, options->trigger, options->n_trigger)
		if (text_equal((*other)->name, name))
			return;
	rule.name = name;
	*APPEND(options->trigger, options->n_trigger) = message_clone(&rule);
}

static void add_rules(const flight_settings *recorder, const char *session, Pb__Options *options)
{
#define ADD_RULE(...)                                                                              \
	add_rule(                                                                                  \
		(Pb__Options__Trigger){                                                            \
			PROTOBUF_C_MESSAGE_INIT(&pb__options__trigger__descriptor), __VA_ARGS__ }, \
		session, options)
	FOR_EACH(event, recorder->kernel_event, recorder->n_kernel_event)
		ADD_RULE(.event = *event);
	FOR_EACH(event, recorder->optional_kernel_event, recorder->n_optional_kernel_event)
		ADD_RULE(.event = *event);
	FOR_EACH(call, recorder->slow_call, recorder->n_slow_call)
		ADD_RULE(.slow_call = *call);
	FOR_EACH(wakeup, recorder->slow_wakeup, recorder->n_slow_wakeup)
		ADD_RULE(.slow_wakeup = *wakeup);
	FOR_EACH(pressure, recorder->pressure, recorder->n_pressure)
		ADD_RULE(.pressure = *pressure);
	if (recorder->crash)
		ADD_RULE(.has_crash = true, .crash = true);
#undef ADD_RULE
}

// A ring overwrites the interned names that later events refer to. So the sources clear their
// incremental state, and write it again, at least four times within a snapshot's `seconds`.
static void add_clear_period(uint32_t seconds, struct buffer *config)
{
	uint64_t period_ms = MAX_CLEAR_PERIOD_MS;
	if (seconds)
		period_ms = MIN((uint64_t)seconds * 1000 / 4, period_ms);
	size_t begun = wire_begin(config, TRACE_CONFIG_INCREMENTAL_STATE_CONFIG);
	wire_uint(config, TRACE_CONFIG_INCREMENTAL_STATE_CONFIG_CLEAR_PERIOD_MS, period_ms);
	wire_end(config, begun);
}

// True if the ftrace source's events can stay in the kernel until a snapshot. They cannot if its
// settings say when to read, or need a reader all the time.
static bool can_wait(struct span source)
{
	struct span ftrace = wire_get_bytes(source, DATA_SOURCE_CONFIG_FTRACE_CONFIG);
	AUTO_MESSAGE Pb__Options *options = NULL;
	return !wire_get_uint(ftrace, FTRACE_CONFIG_DRAIN_PERIOD_MS) &&
	       !wire_get_uint(ftrace, FTRACE_CONFIG_DRAIN_BUFFER_PERCENT) &&
	       !wire_get_uint(ftrace, FTRACE_CONFIG_USE_MONOTONIC_RAW_CLOCK) &&
	       !wire_get_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER) &&
	       options_parse_source(source, &options, &(struct failure){ 0 }) == 0 &&
	       !options->libraries;
}

// True if the config leaves its sources to the defaults, or has one ftrace source that can wait
// and otherwise only sources of names.
static bool has_only_events_and_names(struct span base)
{
	size_t count = 0, ftrace_count = 0;
	FOR_EACH_NUMBERED(entry, base, TRACE_CONFIG_DATA_SOURCES) {
		struct span source = wire_get_bytes(entry->bytes, TRACE_CONFIG_DATA_SOURCE_CONFIG);
		AUTO_FREE char *name = wire_get_string(source, DATA_SOURCE_CONFIG_NAME);
		struct span processes =
			wire_get_bytes(source, DATA_SOURCE_CONFIG_PROCESS_STATS_CONFIG);
		count++;
		if (text_equal(name, FTRACE_SOURCE) && can_wait(source))
			ftrace_count++;
		else if (!trace_config_source_has_only_names(name) ||
			 wire_get_uint(processes, PROCESS_STATS_CONFIG_PROC_STATS_POLL_MS))
			return false;
	}
	return !count || ftrace_count == 1;
}

static bool offers_boot_clock(const struct tracefs *fs)
{
	AUTO_FREE char *clocks = fs ? file_text(fs->fd, "trace_clock") : NULL;
	return !clocks || strstr(clocks, "boot");
}

int flight_config_add(const flight_settings *recorder, const char *name, bool has_counters,
		      struct buffer *base, Pb__Options *options, struct config_builder *builder,
		      struct failure *err)
{
	// The producer can sleep until a trigger if nothing has to be polled or read meanwhile.
	bool can_sleep = has_only_events_and_names(span_of(base)) && !has_counters &&
			 !builder->stacks && !builder->preserve && !options->libraries &&
			 offers_boot_clock(builder->fs);
	bool has_size =
		builder->buffer_kb || wire_get_bytes(span_of(base), TRACE_CONFIG_BUFFERS).data;
	if (recorder->has_in_kernel)
		builder->is_in_kernel = recorder->in_kernel;
	else
		builder->is_in_kernel = builder->is_persistent || (can_sleep && !has_size);
	options->has_in_kernel = options->in_kernel = builder->is_in_kernel;
	if (builder->is_in_kernel)
		options->owner = xstrdup(name);
	options->has_swap = recorder->has_swap;
	options->swap = recorder->swap;
	if (!(builder->is_in_kernel && can_sleep) &&
	    !wire_get_bytes(span_of(base), TRACE_CONFIG_INCREMENTAL_STATE_CONFIG).data)
		add_clear_period(recorder->seconds, base);

	size_t begun = wire_begin(base, TRACE_CONFIG_TRIGGER_CONFIG);
	wire_uint(base, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_MODE,
		  TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT);
	wire_uint(base, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_TIMEOUT_MS, TRIGGER_TIMEOUT_NEVER);
	FOR_EACH(trigger, recorder->trigger, recorder->n_trigger)
		add_trigger(base, *trigger, false);
	add_rules(recorder, name, options);
	FOR_EACH(rule, options->trigger, options->n_trigger) {
		add_trigger(base, (*rule)->name, true);
		builder->needs_markers |= trigger_rule_needs_markers(*rule);
	}
	wire_end(base, begun);
	builder->base = span_of(base);
	builder->options = options;
	builder->is_ring = true;
	return trigger_rules_check(options, err);
}

// Names are written once and stay valid for long, so a buffer without events is cloned whole.
void flight_config_write_clone_request(const struct trace_config *config, uint64_t age_ms,
				       struct buffer *out)
{
	wire_string(out, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME,
		    config->message->unique_session_name);
	for (size_t i = 0; i < config->message->n_buffers; i++)
		wire_uint(out, CLONE_SESSION_REQUEST_MAX_AGE_MS,
			  trace_config_buffer_has_events(config, i) ? age_ms : 0);
}
