#include "recorder/stack_sources.h"

#include "base/cleanup.h"
#include "base/perf_counters.h"
#include "base/text.h"
#include "config/options.h"
#include "data_source.pb-c.h"
#include "ftrace/control/selection.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/writer.h"

// `timebase` may be NULL.
static void add_source(const Pb__StandingSession__Stacks *stacks,
		       Pb__PerfEvents__Timebase *timebase, const Pb__Options *options,
		       struct buffer *config)
{
	Pb__PerfEventConfig__Scope scope = PB__PERF_EVENT_CONFIG__SCOPE__INIT;
	scope.target_cmdline = stacks->program;
	scope.n_target_cmdline = stacks->n_program;
	Pb__PerfEventConfig__CallstackSampling sampling =
		PB__PERF_EVENT_CONFIG__CALLSTACK_SAMPLING__INIT;
	sampling.scope = &scope;
	PB_SET(&sampling, kernel_frames, true);
	Pb__PerfEventConfig settings = PB__PERF_EVENT_CONFIG__INIT;
	settings.timebase = timebase;
	settings.callstack_sampling = &sampling;

	AUTO(buffer_deinit) struct buffer text = { 0 };
	AUTO(buffer_deinit) struct buffer packed = { 0 };
	options_print(options, &text);
	Pb__DataSourceConfig source = PB__DATA_SOURCE_CONFIG__INIT;
	source.name = PERF_SOURCE;
	source.perf_event_config = &settings;
	source.legacy_config = text.size ? buffer_text(&text) : NULL;
	size_t begun = wire_begin(config, TRACE_CONFIG_DATA_SOURCES);
	wire_span(config, TRACE_CONFIG_DATA_SOURCE_CONFIG,
		  message_span(message_pack(&source, &packed)));
	wire_end(config, begun);
}

static int add_event(const Pb__StandingSession__Stacks *stacks, const char *event,
		     const Pb__Options *options, struct buffer *config, struct failure *err)
{
	const char *filter;
	AUTO_FREE char *pattern = selection_split_filter(event, &filter);
	Pb__PerfEvents__Tracepoint tracepoint = PB__PERF_EVENTS__TRACEPOINT__INIT;
	Pb__PerfEvents__Timebase timebase = PB__PERF_EVENTS__TIMEBASE__INIT;
	PB_SET(&timebase, period, 1);
	const struct perf_counter *counter =
		perf_counter_numbered((uint64_t)perf_counter_named(pattern));
	if (counter && (filter || !perf_counter_is_rare(counter)))
		return refuse(err, "%s %s", pattern,
			      filter ? "takes no filter"
				     : "counts too fast for a stack at each step");
	if (counter) {
		PB_SET(&timebase, counter, (Pb__PerfEvents__Counter)perf_counter_named(pattern));
	} else {
		tracepoint.name = pattern;
		tracepoint.filter = (char *)filter;
		timebase.tracepoint = &tracepoint;
	}
	add_source(stacks, &timebase, options, config);
	return 0;
}

int stack_sources_add(const Pb__StandingSession__Stacks *stacks, pid_t only_pid, bool has_probes,
		      struct buffer *config, struct failure *err)
{
	if (!stacks->profile_hz && !stacks->n_event && !stacks->off_cpu)
		return refuse(err, "stacks need a profile_hz, an event or off_cpu");
	if (stacks->n_event > STACKS_MAX_EVENTS)
		return refuse(err, "there may be stacks at %d events at most", STACKS_MAX_EVENTS);
	Pb__Options options = PB__OPTIONS__INIT;
	options.has_command_pid = only_pid;
	options.command_pid = (uint32_t)only_pid;
	options.has_stack_kb = stacks->has_stack_kb;
	options.stack_kb = stacks->stack_kb;
	if (stacks->profile_hz) {
		Pb__PerfEvents__Timebase timebase = PB__PERF_EVENTS__TIMEBASE__INIT;
		PB_SET(&timebase, frequency, stacks->profile_hz);
		add_source(stacks, &timebase, &options, config);
	}
	if (stacks->off_cpu) {
		Pb__Options off_cpu = options;
		PB_SET(&off_cpu, off_cpu, true);
		add_source(stacks, NULL, &off_cpu, config);
	}
	options.has_session_has_probes = options.session_has_probes = has_probes;
	FOR_EACH(event, stacks->event, stacks->n_event)
		if (add_event(stacks, *event, &options, config, err) < 0)
			return -EINVAL;
	return 0;
}
