#include "producer/perf/plan.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/perf_counters.h"
#include "base/system.h"
#include "base/text.h"
#include "ftrace/control/selection.h"
#include "stacks/registers.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/writer.h"

#define UNWIND(mode) PB__PERF_EVENT_CONFIG__UNWIND_MODE__UNWIND_##mode
#define MODIFIER(name) PB__PERF_EVENTS__EVENT_MODIFIER__EVENT_MODIFIER_COUNT_##name

enum {
	DEFAULT_HZ = 10, // as in Perfetto
	DEFAULT_READ_PERIOD_MS = 100,
	MIN_PERIOD_MS = 10,
	DEFAULT_STACK_KB = 32,
	MAX_STACK_KB = 60,	     // a record can have 64 KiB
	SAMPLE_BYTES = 2 << 10,	     // at most, without the stack
	MIN_RING_BYTES = 128 << 10,  // of each CPU
	MAX_RING_BYTES = 8 << 20,    // of each CPU, by default
	MAX_RINGS_BYTES = 128 << 20, // of all CPUs, by default
	RINGS_IN_MEMORY = 32,	     // by default they take at most 1/32 of the memory
	RING_HOLDS_MS = 1000, // the first reading of a large file can take a slow board that long
};

static const Pb__PerfEventConfig empty_config = PB__PERF_EVENT_CONFIG__INIT;

void sampling_plan_deinit(struct sampling_plan *plan)
{
	FOR_EACH(event, plan->events, plan->event_count)
		free(event->name);
	free(plan->events);
	buffer_deinit(&plan->defaults);
}

const char *sampling_plan_tracepoint(const Pb__DataSourceConfig *config)
{
	const Pb__PerfEvents__Timebase *timebase =
		config->perf_event_config ? config->perf_event_config->timebase : NULL;
	return timebase && timebase->tracepoint ? or_empty(timebase->tracepoint->name) : NULL;
}

static struct perf_event_attr *add_event(struct sampling_plan *plan, const char *name,
					 const Pb__FollowerEvent *given, uint32_t type,
					 uint64_t config)
{
	struct counted_event *event = APPEND(plan->events, plan->event_count);
	struct perf_event_attr *attributes = &event->attributes;
	event->name = xstrdup(name);
	event->filter = given->tracepoint ? given->tracepoint->filter : NULL;
	*attributes = (struct perf_event_attr){ .size = sizeof(*attributes),
						.type = type,
						.config = config };
	unsigned counted = 0; // a bit for each modifier
	FOR_EACH(modifier, given->modifiers, given->n_modifiers)
		counted |= 1U << (*modifier & 3);
	if (counted > 1) { // bit 0 is the unknown modifier; without a known one, everything counts
		attributes->exclude_user = !(counted >> MODIFIER(USERSPACE) & 1);
		attributes->exclude_kernel = !(counted >> MODIFIER(KERNEL) & 1);
		attributes->exclude_hv = !(counted >> MODIFIER(HYPERVISOR) & 1);
	}
	return attributes;
}

// `probe_events` may be NULL.
static int add_tracepoints(struct sampling_plan *plan, const struct sampling_request *request,
			   const Pb__FollowerEvent *given, const struct strings *probe_events,
			   struct failure *err)
{
	if (request->why_no_tracefs)
		return refuse(err, "%s", request->why_no_tracefs->message);
	const char *pattern = or_empty(given->tracepoint->name);
	AUTO(strings_deinit) struct strings matches = { 0 };
	const struct strings *events =
		probe_events && probe_events->count ? probe_events : &matches;
	if (events == &matches && !selection_add_pattern(request->top, pattern, &matches)) {
		AUTO_FREE char *why = selection_explain_missing(request->top, pattern);
		failure_set(err, 0, "%.200s: %s", pattern, why);
		return -ENODATA;
	}
	size_t limit = plan->config->n_followers ? 1 : PLAN_MAX_COUNTED;
	if (events->count > limit)
		return refuse(err, "%.200s matches %zu events, and the limit here is %zu", pattern,
			      events->count, limit);
	FOR_EACH(event, events->items, events->count) {
		uint64_t id;
		if (!file_number(request->top->fd, &id, "events/%s/id", *event))
			return refuse(err, "the kernel cannot sample %s", *event);
		add_event(plan, *event, given, PERF_TYPE_TRACEPOINT, id);
	}
	return 0;
}

static int add_raw_event(struct sampling_plan *plan, const Pb__FollowerEvent *given,
			 struct failure *err)
{
	const Pb__PerfEvents__RawEvent *raw = given->raw_event;
	uint64_t type = raw->type;
	if (raw->pmu_name && (!tracefs_is_safe_name(raw->pmu_name) ||
			      !file_number(AT_FDCWD, &type, "/sys/bus/event_source/devices/%s/type",
					   raw->pmu_name))) {
		failure_set(err, 0, "this system has no PMU called \"%.100s\"", raw->pmu_name);
		return -ENODATA;
	}
	// For these kinds the kernel takes the numbers for addresses in our memory or in its own.
	uint64_t kprobe = 0, uprobe = 0;
	file_number(AT_FDCWD, &kprobe, "/sys/bus/event_source/devices/kprobe/type");
	file_number(AT_FDCWD, &uprobe, "/sys/bus/event_source/devices/uprobe/type");
	if (type && (type == PERF_TYPE_BREAKPOINT || type == kprobe || type == uprobe))
		return refuse(err, "a raw_event cannot be a breakpoint or a probe");
	struct perf_event_attr *attributes =
		add_event(plan, "the raw event", given, (uint32_t)type, raw->config);
	attributes->config1 = raw->config1;
	attributes->config2 = raw->config2;
	return 0;
}

static int add_counted(struct sampling_plan *plan, const struct sampling_request *request,
		       const Pb__FollowerEvent *given, struct failure *err)
{
	if (given->has_counter + !!given->tracepoint + !!given->raw_event > 1)
		return refuse(err, "an event takes only one of counter, tracepoint and raw_event");
	if (given->tracepoint)
		return add_tracepoints(plan, request, given,
				       plan->event_count ? NULL : request->probe_events, err);
	if (given->raw_event)
		return add_raw_event(plan, given, err);
	const struct perf_counter *counter = perf_counter_numbered(given->counter);
	if (!counter)
		return refuse(err, "an event needs a known counter, a tracepoint or a raw_event");
	add_event(plan, counter->name, given, counter->type, counter->config);
	return 0;
}

// Fills in what the config leaves to us.
static int choose_timebase(const struct sampling_plan *plan, Pb__PerfEvents__Timebase *timebase,
			   struct failure *err)
{
	static Pb__PerfEvents__Tracepoint blocking = PB__PERF_EVENTS__TRACEPOINT__INIT;
	const Pb__PerfEventConfig *config = plan->config;
	if (plan->is_off_cpu) {
		if (config->timebase || config->n_followers)
			return refuse(err, "off_cpu takes no timebase or followers");
		blocking.name = "sched/sched_switch";
		blocking.filter = "prev_state & 3"; // asleep, whether or not a signal can wake it
		timebase->tracepoint = &blocking;
		PB_SET(timebase, period, 1);
	} else if (config->timebase) {
		*timebase = *config->timebase;
	}
	if (!!timebase->period + !!timebase->frequency + !!timebase->poll_period_ms > 1)
		return refuse(err,
			      "a timebase takes only one of frequency, period and poll_period_ms");
	if (!timebase->period && !timebase->frequency && !timebase->poll_period_ms)
		PB_SET(timebase, frequency,
		       config->sampling_frequency ? config->sampling_frequency : DEFAULT_HZ);
	if (!timebase->has_counter && !timebase->tracepoint && !timebase->raw_event)
		PB_SET(timebase, counter, PB__PERF_EVENTS__COUNTER__SW_CPU_CLOCK);
	uint64_t limit;
	if (file_number(AT_FDCWD, &limit, "/proc/sys/kernel/perf_event_max_sample_rate") &&
	    timebase->frequency > limit)
		return refuse(err,
			      "the frequency may be %" PRIu64
			      " at most, by perf_event_max_sample_rate",
			      limit);
	return 0;
}

static int choose_stacks(struct sampling_plan *plan, const Pb__DataSourceConfig *source,
			 struct failure *err)
{
	const Pb__PerfEventConfig *config = plan->config;
	const Pb__PerfEventConfig__CallstackSampling *sampling = config->callstack_sampling;
	Pb__PerfEventConfig__Scope *scope = &plan->scope;
	plan->has_stacks = sampling || config->all_cpus || plan->is_off_cpu;
	plan->has_kernel_frames =
		plan->has_stacks && (sampling ? sampling->kernel_frames : config->kernel_frames);
	plan->user_frames = plan->has_stacks ? UNWIND(DWARF) : UNWIND(SKIP);
	if (sampling && sampling->user_frames)
		plan->user_frames = (int)sampling->user_frames;
	if (plan->user_frames > UNWIND(KERNEL_FRAME_POINTER) || plan->user_frames < 0)
		return refuse(err, "user_frames has an unknown value");
	if (plan->user_frames != UNWIND(SKIP) &&
	    (!REGISTER_MASK || (plan->user_frames == UNWIND(FRAME_POINTER) && REGISTER_FP < 0)))
		plan->user_frames = UNWIND(KERNEL_FRAME_POINTER);
	if (sampling && sampling->scope) {
		*scope = *sampling->scope;
	} else {
#define COPY_LIST(name) (scope->name = config->name, scope->n_##name = config->n_##name)
		COPY_LIST(target_pid), COPY_LIST(target_cmdline);
		COPY_LIST(exclude_pid), COPY_LIST(exclude_cmdline);
#undef COPY_LIST
		scope->additional_cmdline_count = config->additional_cmdline_count;
	}
	// The sources of a session must choose one shard, and a fleet's sessions spread evenly.
	AUTO_FREE char *boot_id = system_boot_id();
	if (scope->process_shard_count)
		plan->shard = (uint32_t)((strtoul(or_empty(boot_id), NULL, 16) +
					  source->tracing_session_id) %
					 scope->process_shard_count);
	if (plan->polls && plan->has_stacks)
		return refuse(err, "counters that are polled have no stacks");
	return 0;
}

// The kernel allows the boot clock only for software counters, since the others can fire in an NMI.
// Returns the clock's number in a trace.
static int choose_clock(struct sampling_plan *plan, const Pb__PerfEvents__Timebase *timebase)
{
	static const struct {
		clockid_t id;
		int number;
	} clocks[] = {
		{ CLOCK_REALTIME, BUILTIN_CLOCK_REALTIME },
		{ CLOCK_MONOTONIC, BUILTIN_CLOCK_MONOTONIC },
		{ CLOCK_MONOTONIC_RAW, BUILTIN_CLOCK_MONOTONIC_RAW },
		{ CLOCK_BOOTTIME, BUILTIN_CLOCK_BOOTTIME },
	};
	size_t index = (size_t)timebase->timestamp_clock - 1;
	if (index >= ARRAY_SIZE(clocks)) {
		index = PB__PERF_EVENTS__PERF_CLOCK__PERF_CLOCK_BOOTTIME - 1;
		FOR_EACH(event, plan->events, plan->event_count)
			if (event->attributes.type != PERF_TYPE_SOFTWARE)
				index = PB__PERF_EVENTS__PERF_CLOCK__PERF_CLOCK_MONOTONIC - 1;
	}
	plan->clock = clocks[index].id;
	return clocks[index].number;
}

// A ring starts at ring_buffer_pages or at MAX_RING_BYTES. It is halved until all rings are within
// their limit and, unless its size was given, for as long as it still holds enough samples.
static int choose_ring_size(struct sampling_plan *plan, uint64_t frequency, struct failure *err)
{
	const Pb__PerfEventConfig *config = plan->config;
	uint64_t pages = config->ring_buffer_pages, memory = system_memory_bytes();
	uint64_t cpus = config->n_target_cpu ? config->n_target_cpu : system_online_cpu_count();
	if (pages & (pages - 1) || pages * 4096 * cpus > memory / 4)
		return refuse(err, "ring_buffer_pages must be a power of two, and the rings of all "
				   "CPUs may take a quarter of the memory");
	// The rings are the only queue, so max_enqueued_footprint_kb limits them.
	uint64_t limit = pages ? UINT64_MAX : MIN(memory / RINGS_IN_MEMORY, MAX_RINGS_BYTES);
	if (config->max_enqueued_footprint_kb)
		limit = MIN(limit / 1024, config->max_enqueued_footprint_kb) * 1024;
	uint64_t size = pages ? pages * 4096 : MAX_RING_BYTES;
	uint64_t needed = frequency * plan->sample_size / 1000 *
			  MAX(RING_HOLDS_MS, 2 * (uint64_t)plan->read_period_ms);
	if (!plan->has_stacks)
		needed = MAX_RING_BYTES / 16;
	while (size > MIN_RING_BYTES &&
	       (size * cpus > limit || (!pages && needed && size / 2 >= needed)))
		size /= 2;
	while (size < 2 * plan->sample_size)
		size *= 2;
	plan->ring_size = (size_t)size;
	return 0;
}

static void set_sampling(struct sampling_plan *plan, const Pb__PerfEvents__Timebase *timebase,
			 uint32_t stack_bytes, struct perf_event_attr *attributes)
{
	attributes->disabled = true;
	attributes->enable_on_exec = plan->pid > 0;
	attributes->read_format = plan->follower_count ? PERF_FORMAT_GROUP : 0;
	if (plan->polls)
		return;
	attributes->freq = timebase->frequency != 0;
	attributes->sample_period = timebase->frequency ? timebase->frequency : timebase->period;
	attributes->sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	// A sample reads the counter if its CPU has just one timebase for all threads. Otherwise
	// the count is the sum of the periods. A fixed period is not asked for: with
	// PERF_SAMPLE_PERIOD, the kernel would sample every event.
	if (plan->pid < 0 && plan->event_count == 1 + plan->follower_count)
		attributes->sample_type |= PERF_SAMPLE_READ;
	else if (attributes->freq)
		attributes->sample_type |= PERF_SAMPLE_PERIOD;
	attributes->exclude_callchain_kernel = !plan->has_kernel_frames;
	attributes->exclude_callchain_user = plan->user_frames != UNWIND(KERNEL_FRAME_POINTER);
	if (!attributes->exclude_callchain_kernel || !attributes->exclude_callchain_user)
		attributes->sample_type |= PERF_SAMPLE_CALLCHAIN;
	if (stack_bytes) {
		attributes->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attributes->sample_regs_user = REGISTER_MASK;
		attributes->sample_stack_user = stack_bytes;
	}
	attributes->sample_id_all = true;
	attributes->watermark = true;
	attributes->wakeup_watermark = (uint32_t)(plan->ring_size / 4);
}

static void write_defaults(struct sampling_plan *plan, const Pb__PerfEvents__Timebase *timebase,
			   int clock)
{
	struct buffer *out = &plan->defaults;
	AUTO(buffer_deinit) struct buffer packed = { 0 };
	wire_int(out, TRACE_PACKET_DEFAULTS_TIMESTAMP_CLOCK_ID, clock);
	if (plan->is_off_cpu) {
		size_t begun = wire_begin(out, TRACE_PACKET_DEFAULTS_STACK_SAMPLE_DEFAULTS);
		wire_string(out, STACK_SAMPLE_DEFAULTS_SOURCE, "off-cpu");
		wire_string(&packed, STACK_SAMPLE_COUNTER_DESCRIPTOR_NAME, "off-cpu");
		wire_uint(&packed, STACK_SAMPLE_COUNTER_DESCRIPTOR_UNIT,
			  STACK_SAMPLE_UNIT_NANOSECONDS);
		wire_span(out, STACK_SAMPLE_DEFAULTS_PRIMARY_DESCRIPTOR, span_of(&packed));
		wire_end(out, begun);
		return;
	}
	size_t begun = wire_begin(out, TRACE_PACKET_DEFAULTS_PERF_SAMPLE_DEFAULTS);
	wire_span(out, SAMPLE_DEFAULTS_TIMEBASE, message_span(message_pack(timebase, &packed)));
	FOR_EACH(follower, plan->config->followers, plan->config->n_followers)
		wire_span(out, SAMPLE_DEFAULTS_FOLLOWERS,
			  message_span(message_pack(*follower, &packed)));
	if (plan->scope.process_shard_count) {
		wire_uint(out, SAMPLE_DEFAULTS_PROCESS_SHARD_COUNT,
			  plan->scope.process_shard_count);
		wire_uint(out, SAMPLE_DEFAULTS_CHOSEN_PROCESS_SHARD, plan->shard);
	}
	wire_end(out, begun);
}

static int add_events(struct sampling_plan *plan, const struct sampling_request *request,
		      const Pb__PerfEvents__Timebase *timebase, struct failure *err)
{
	const Pb__PerfEventConfig *config = plan->config;
	if (config->n_followers > PLAN_MAX_COUNTED || (config->n_followers && plan->pid > 0))
		return refuse(err,
			      "there may be %d followers at most, and none for a command alone",
			      PLAN_MAX_COUNTED);
	const Pb__FollowerEvent leader = { .has_counter = timebase->has_counter,
					   .counter = timebase->counter,
					   .tracepoint = timebase->tracepoint,
					   .raw_event = timebase->raw_event,
					   .n_modifiers = timebase->n_modifiers,
					   .modifiers = timebase->modifiers };
	int result = add_counted(plan, request, &leader, err);
	for (size_t i = 0; result == 0 && i < config->n_followers; i++)
		if ((result = add_counted(plan, request, config->followers[i], err)) == 0)
			plan->events[++plan->follower_count].is_follower = true;
	return result;
}

int sampling_plan_make(struct sampling_plan *plan, const struct sampling_request *request,
		       struct failure *err)
{
	const Pb__Options *options = request->options;
	const Pb__PerfEventConfig *config = request->config->perf_event_config;
	plan->config = config = config ? config : &empty_config;
	plan->pid = options->command_pid ? (int)(options->command_pid & INT32_MAX) : -1;
	plan->is_off_cpu = options->off_cpu;
	Pb__PerfEvents__Timebase timebase = PB__PERF_EVENTS__TIMEBASE__INIT;
	if (choose_timebase(plan, &timebase, err) < 0)
		return -EINVAL;
	plan->polls = timebase.poll_period_ms;
	uint32_t period_ms =
		plan->polls ? timebase.poll_period_ms : config->ring_buffer_read_period_ms;
	plan->read_period_ms = period_ms ? MAX(period_ms, MIN_PERIOD_MS) : DEFAULT_READ_PERIOD_MS;
	uint32_t stack_kb = options->has_stack_kb ? options->stack_kb : DEFAULT_STACK_KB;
	if (!stack_kb || stack_kb > MAX_STACK_KB)
		return refuse(err, "stack_kb must be from 1 to %d", MAX_STACK_KB);
	int result = add_events(plan, request, &timebase, err);
	if (result < 0 || (result = choose_stacks(plan, request->config, err)) < 0)
		return result;

	bool copies =
		plan->user_frames == UNWIND(DWARF) || plan->user_frames == UNWIND(FRAME_POINTER);
	uint32_t stack_bytes = copies ? stack_kb * 1024 : 0;
	plan->sample_size = SAMPLE_BYTES + stack_bytes;
	if (choose_ring_size(plan, timebase.frequency, err) < 0)
		return -EINVAL;
	write_defaults(plan, &timebase, choose_clock(plan, &timebase));
	FOR_EACH(event, plan->events, plan->event_count) {
		event->attributes.inherit = plan->pid > 0;
		event->attributes.use_clockid = true;
		event->attributes.clockid = plan->clock;
		if (!event->is_follower)
			set_sampling(plan, &timebase, stack_bytes, &event->attributes);
	}
	return 0;
}
