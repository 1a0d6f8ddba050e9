#include "producer/triggers/crash_stacks.h"

#include <poll.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/loop.h"
#include "base/program.h"
#include "base/text.h"
#include "config/trigger_rule.h"
#include "perf/fault_addresses.h"
#include "producer/perf/records.h"
#include "stacks/library_rules.h"
#include "wire/buffer_sink.h"
#include "wire/message.h"
#include "wire/writer.h"

#define FAULT_AGE_NS (10 * NS_PER_S) // a handler may raise the signal again

enum {
	// Processes that come and go fill the rings of mappings. That wakes us once in this time at
	// most.
	REFRESH_PAUSE_MS = 600000,
	// The service waits 5 s for the flush that waits for this.
	UNWIND_TIMEOUT_MS = 4000,
	MAX_SAMPLES = 32,
	STOP_POLL_MS = 5,
};

struct kept_sample {
	struct buffer record;
	uint32_t cpu;
};

struct crash_cpu {
	struct fault_ring faults;
	struct watch *watch; // on the ring of mappings
};

struct crash_stacks {
	struct trigger *trigger;
	struct sampling_plan plan;
	Pb__PerfEventConfig config;
	char *filter;
	struct sampled_cpus cpus;
	struct crash_cpu *per_cpu; // one for each of `cpus`
	struct processes processes;
	bool is_stale; // records were overwritten since /proc was read
	struct timer *refresh_timer, *deadline;

	// Samples that no crash has claimed yet, and those that are to be unwound.
	struct kept_sample *taken, *waiting;
	size_t taken_count, waiting_count;
	struct worker *worker; // only while it unwinds
};

static void free_samples(struct kept_sample **samples, size_t *count)
{
	FOR_EACH(sample, *samples, *count)
		buffer_deinit(&sample->record);
	free(TAKE_PTR(*samples));
	*count = 0;
}

static void read_proc(struct crash_stacks *stacks)
{
	struct processes *processes = &stacks->processes;
	processes_deinit(processes);
	*processes = (struct processes){ .files.now_ns = clock_ns(CLOCK_MONOTONIC) };
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(pid, pids.items, pids.count)
		processes_add_if_it_has_code(processes, *pid);
	stacks->is_stale = false;
	memory_release();
}

static int by_time(const void *a, const void *b)
{
	uint64_t left = record_time(*(const struct span *)a),
		 right = record_time(*(const struct span *)b);
	return left < right ? -1 : left > right;
}

static void follow_mappings(struct crash_stacks *stacks)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	FOR_EACH(cpu, stacks->cpus.items, stacks->cpus.count)
		stacks->is_stale |= !perf_ring_take_newest(&cpu->tasks, &bytes);
	AUTO_FREE struct span *records = NULL;
	size_t count = 0;
	for (size_t at = 0; at < bytes.size; at += records[count - 1].size)
		*APPEND(records, count) = (struct span){
			bytes.data + at, ((const struct perf_event_header *)(bytes.data + at))->size
		};
	if (count)
		qsort(records, count, sizeof(*records), by_time);
	stacks->processes.files.now_ns = clock_ns(CLOCK_MONOTONIC);
	uint64_t to_wall = clock_ns(CLOCK_REALTIME) - clock_kernel_ns(CLOCK_MONOTONIC);
	FOR_EACH(record, records, count) {
		struct process_event event = { 0 };
		enum process_event_kind kind = process_event_decode(record->data, &event);
		processes_follow(&stacks->processes, kind, &event, record_time(*record) + to_wall);
	}
}

static void watch_mappings(struct crash_stacks *stacks, int events)
{
	FOR_EACH(cpu, stacks->per_cpu, stacks->cpus.count)
		if (cpu->watch)
			watch_set(cpu->watch, events);
}

// Forgets the processes that have gone. One that is crashing right now is kept until the next time.
static void refresh(struct crash_stacks *stacks)
{
	follow_mappings(stacks);
	bool has_sample = stacks->worker;
	FOR_EACH(cpu, stacks->cpus.items, stacks->cpus.count) {
		perf_ring_refresh(&cpu->samples, 0);
		has_sample |= cpu->samples.next != cpu->samples.head;
	}
	if (has_sample)
		return;
	if (stacks->is_stale) {
		read_proc(stacks);
		return;
	}
	// The first sweep only marks the processes that have gone, and the second removes them.
	processes_sweep(&stacks->processes);
	processes_sweep(&stacks->processes);
	memory_release();
}

static void on_half_full(void *context, int events)
{
	(void)events;
	struct crash_stacks *stacks = context;
	watch_mappings(stacks, 0);
	timer_start(stacks->refresh_timer, REFRESH_PAUSE_MS);
	refresh(stacks);
}

static void on_pause_over(void *stacks)
{
	watch_mappings(stacks, UV_READABLE);
}

static void take_samples(struct crash_stacks *stacks)
{
	FOR_EACH(cpu, stacks->cpus.items, stacks->cpus.count) {
		perf_ring_refresh(&cpu->samples, 0);
		for (struct span record; (record = perf_ring_peek(&cpu->samples)).size;
		     cpu->samples.next += record.size) {
			if (((const struct sample_start *)record.data)->header.type !=
			    PERF_RECORD_SAMPLE)
				continue;
			if (stacks->taken_count == MAX_SAMPLES)
				free_samples(&stacks->taken, &stacks->taken_count);
			struct kept_sample *sample = APPEND(stacks->taken, stacks->taken_count);
			*sample = (struct kept_sample){ .cpu = cpu->number };
			buffer_append(&sample->record, record.data, record.size);
		}
		perf_ring_release(&cpu->samples);
	}
}

static struct sample_start *start_of(const struct kept_sample *sample)
{
	return (struct sample_start *)sample->record.data;
}

// The newest sample of the thread, or NULL.
static struct kept_sample *find_sample(const struct crash_stacks *stacks, const struct crash *crash)
{
	struct kept_sample *found = NULL;
	if (!crash->signal) // the OOM killer leaves no sample
		return NULL;
	FOR_EACH(sample, stacks->taken, stacks->taken_count)
		if (start_of(sample)->ids.tid == crash->tid &&
		    start_of(sample)->time + FAULT_AGE_NS > clock_kernel_ns(CLOCK_MONOTONIC) &&
		    (!found || start_of(sample)->time > start_of(found)->time))
			found = sample;
	return found;
}

void crash_stacks_identify(struct crash_stacks *stacks, struct crash *crash)
{
	if (!stacks)
		return;
	take_samples(stacks);
	follow_mappings(stacks);
	const struct kept_sample *sample = find_sample(stacks, crash);
	crash->pid = sample ? start_of(sample)->ids.pid : 0;
	const struct process *process = map_get_pointer(&stacks->processes.by_pid, crash->tid);
	const struct sampled_thread *thread =
		process ? map_get_pointer(&process->threads, crash->tid) : NULL;
	if (thread && !*crash->comm && !stacks->is_stale)
		snprintf(crash->comm, sizeof(crash->comm), "%s", thread->name);
	// A name other than the known one suggests an exec whose record was overwritten.
	if (thread && *crash->comm && stacks->is_stale && !text_equal(thread->name, crash->comm))
		processes_follow(&stacks->processes, PROCESS_EVENT_EXEC,
				 &(struct process_event){ .pid = crash->tid,
							  .tid = crash->tid,
							  .name = crash->comm },
				 0);
	if (!crash->is_fault)
		return;
	struct fault fault = { 0 };
	FOR_EACH(cpu, stacks->per_cpu, stacks->cpus.count)
		fault_ring_find(&cpu->faults, crash->tid, crash->signal, &fault);
	crash->has_address =
		fault.time && fault.time + FAULT_AGE_NS > clock_kernel_ns(CLOCK_MONOTONIC);
	crash->address = fault.address;
}

// Unwinds the first sample of `waiting`. This runs in a child process, and so frees nothing.
static void write_sample(void *context, struct buffer *reply)
{
	struct crash_stacks *stacks = context;
	static struct file_identity parsed;
	struct record_reader *reader = xcalloc(1, sizeof(*reader));
	struct buffer_sink packets;
	buffer_sink_init(&packets);
	reader->plan = &stacks->plan;
	reader->processes = stacks->processes;
	reader->processes.files.parsed = &parsed;
	library_rules_load(&(struct failure){ 0 });
	record_reader_init(reader, &packets.sink);
	record_reader_take_sample(reader, stacks->waiting->cpu, &(struct cpu_counts){ 0 },
				  span_of(&stacks->waiting->record));
	buffer_append(reply, packets.trace.data, packets.trace.size);
}

// A job. Each sample has a child of its own, so that a damaged file costs only one.
static void unwind_all(void *context)
{
	struct crash_stacks *stacks = context;
	while (stacks->waiting_count && !worker_is_cancelled()) {
		AUTO(buffer_deinit) struct buffer packets = { 0 };
		if (program_call("unwinding", write_sample, stacks, &packets,
				 &(struct failure){ 0 }) == 0)
			buffer_append(&stacks->trigger->session->late_packets, packets.data,
				      packets.size);
		buffer_deinit(&stacks->waiting->record);
		memmove(stacks->waiting, stacks->waiting + 1,
			--stacks->waiting_count * sizeof(*stacks->waiting));
	}
}

static void on_unwound(void *context)
{
	struct crash_stacks *stacks = context;
	worker_destroy(TAKE_PTR(stacks->worker));
	free_samples(&stacks->waiting, &stacks->waiting_count);
	stacks->trigger->is_busy = false;
	if (!stacks->deadline) // it has been stopped
		return;
	timer_stop(stacks->deadline);
	timer_start(stacks->trigger->session->drain_timer, 0);
	refresh(stacks);
}

static void on_deadline(void *context)
{
	struct crash_stacks *stacks = context;
	worker_cancel(stacks->worker);
}

void crash_stacks_unwind(struct crash_stacks *stacks, const struct crash *crash)
{
	struct kept_sample *sample = stacks ? find_sample(stacks, crash) : NULL;
	if (!sample || stacks->waiting_count == MAX_SAMPLES)
		return;
	start_of(sample)->time = crash->time;
	if (*crash->comm)
		processes_follow(&stacks->processes, PROCESS_EVENT_RENAME,
				 &(struct process_event){ .pid = crash->pid,
							  .tid = crash->tid,
							  .name = crash->comm },
				 0);
	*APPEND(stacks->waiting, stacks->waiting_count) = *sample;
	*sample = stacks->taken[--stacks->taken_count];
	if (stacks->worker)
		return;
	stacks->trigger->is_busy = true;
	stacks->worker = worker_create(stacks->trigger->session->controller->loop);
	worker_post(stacks->worker, unwind_all, on_unwound, stacks);
	timer_start(stacks->deadline, UNWIND_TIMEOUT_MS);
}

static void begin_cpu(struct crash_stacks *stacks, size_t index)
{
	const struct sampled_cpu *cpu = &stacks->cpus.items[index];
	if (!cpu->fd_count)
		return;
	fault_ring_open(&stacks->per_cpu[index].faults, cpu->number);
	sampled_cpu_enable(cpu, &stacks->plan, true);
	stacks->per_cpu[index].watch =
		watch_create(stacks->trigger->session->controller->loop,
			     cpu->fds[cpu->fd_count - 1], on_half_full, stacks);
}

void crash_stacks_follow_hotplug(struct crash_stacks *stacks)
{
	if (!stacks)
		return;
	take_samples(stacks);
	follow_mappings(stacks);
	for (size_t i = 0; i < stacks->cpus.count; i++) {
		struct sampled_cpu *cpu = &stacks->cpus.items[i];
		uint64_t generation = perf_cpu_generation(cpu->number);
		if (!generation || generation == cpu->generation)
			continue;
		watch_destroy(TAKE_PTR(stacks->per_cpu[i].watch));
		fault_ring_close(&stacks->per_cpu[i].faults);
		if (sampled_cpu_reopen(cpu, &stacks->plan))
			begin_cpu(stacks, i);
	}
	// Processes that started on a CPU before its events were reopened have left no records.
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(pid, pids.items, pids.count)
		processes_add_if_it_has_code(&stacks->processes, *pid);
	on_half_full(stacks, 0);
}

static int make_plan(struct crash_stacks *stacks, struct failure *err)
{
	Pb__PerfEvents__Tracepoint tracepoint = PB__PERF_EVENTS__TRACEPOINT__INIT;
	Pb__PerfEvents__Timebase timebase = PB__PERF_EVENTS__TIMEBASE__INIT;
	Pb__DataSourceConfig source = PB__DATA_SOURCE_CONFIG__INIT;
	const Pb__Options options = PB__OPTIONS__INIT;
	tracepoint.name = CRASH_SIGNAL_EVENT;
	tracepoint.filter = stacks->filter = trigger_rule_crash_filter();
	timebase.tracepoint = &tracepoint;
	timebase.name = "crash";
	PB_SET(&timebase, period, 1);
	pb__perf_event_config__init(&stacks->config);
	stacks->config.timebase = &timebase;
	stacks->config.all_cpus = true; // which asks for stacks
	stacks->config.ring_buffer_pages = TRIGGER_CRASH_RING_KB / 4;
	source.perf_event_config = &stacks->config;
	const struct sampling_request request = { &source, &options,
						  &stacks->trigger->session->controller->top, NULL,
						  NULL };
	int result = sampling_plan_make(&stacks->plan, &request, err);
	stacks->config.timebase = NULL;
	stacks->plan.overwrites_tasks = true;
	// The packets share their sequence with others, and get the crash's own time.
	wire_int(&stacks->plan.defaults, TRACE_PACKET_DEFAULTS_TIMESTAMP_CLOCK_ID,
		 BUILTIN_CLOCK_BOOTTIME);
	return result;
}

int crash_stacks_create(struct crash_stacks **out, struct trigger *trigger, struct failure *err)
{
	uv_loop_t *loop = trigger->session->controller->loop;
	if (trigger->session->source->has_foreign_pids)
		return refuse(err,
			      "inside a pid namespace, perf's pids are not those of the events");
	if (!tracefs_is_live(&trigger->session->controller->top))
		return refuse(err, "this is no tracefs of the running kernel");
	struct crash_stacks *stacks = xcalloc(1, sizeof(*stacks));
	stacks->trigger = trigger;
	if (make_plan(stacks, err) < 0 ||
	    WAIT_FOR(sampled_cpus_open(&stacks->cpus, &stacks->plan, err)) < 0) {
		crash_stacks_destroy(stacks);
		return -EINVAL;
	}
	stacks->per_cpu = xcalloc(stacks->cpus.count, sizeof(*stacks->per_cpu));
	for (size_t i = 0; i < stacks->cpus.count; i++)
		begin_cpu(stacks, i);
	read_proc(stacks);
	stacks->deadline = loop_timer_create(loop, on_deadline, stacks);
	stacks->refresh_timer = loop_timer_create(loop, on_pause_over, stacks);
	timer_start(stacks->refresh_timer, REFRESH_PAUSE_MS);
	*out = stacks;
	return 0;
}

void crash_stacks_stop(struct crash_stacks *stacks)
{
	if (!stacks)
		return;
	FOR_EACH(cpu, stacks->per_cpu, stacks->cpus.count)
		watch_destroy(cpu->watch);
	loop_timer_destroy(stacks->refresh_timer);
	loop_timer_destroy(TAKE_PTR(stacks->deadline));
	if (stacks->worker)
		worker_cancel(stacks->worker);
}

void crash_stacks_destroy(struct crash_stacks *stacks)
{
	if (!stacks)
		return;
	while (stacks->worker)
		WAIT_FOR(poll(NULL, 0, STOP_POLL_MS));
	worker_begin_wait(); // closing a tracepoint's event takes the kernel a while
	if (stacks->per_cpu) {
		FOR_EACH(cpu, stacks->per_cpu, stacks->cpus.count)
			fault_ring_close(&cpu->faults);
	}
	sampled_cpus_close(&stacks->cpus);
	worker_end_wait();
	sampling_plan_deinit(&stacks->plan);
	processes_deinit(&stacks->processes);
	free_samples(&stacks->taken, &stacks->taken_count);
	free(stacks->per_cpu);
	free(stacks->filter);
	free(stacks);
}
