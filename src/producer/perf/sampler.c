#include "producer/perf/sampler.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>

#include "account/outcome.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/heap.h"
#include "base/procfs.h"
#include "base/program.h"
#include "base/system.h"
#include "base/text.h"
#include "ftrace/control/journal.h"
#include "producer/perf/records.h"
#include "stacks/library_rules.h"
#include "wire/writer.h"

enum {
	BATCH_BYTES = 32 << 10,
	// Above this, what has been read of a file goes if the file is not used for a while.
	CACHE_BYTES = 8 << 20,
	CACHE_SECONDS = 10,
	MEMORY_SHARE = 4, // by default it may take this part of the machine's memory
};

// One of a CPU's two rings. That of its samples comes just before that of its tasks.
struct queue {
	struct sampled_cpu *cpu;
	struct perf_ring *ring;
	struct cpu_counts counts;
	bool has_hung_up; // the command and all its children have exited
};

struct sampler {
	struct packet_sink sink;
	struct sampler_options options;
	struct record_reader reader;
	struct tracefs top;
	struct buffer batch;
	struct queue *queues;
	struct pollfd *polled; // one for each queue, and then the socket
	size_t queue_count;
	struct heap next_records;
	bool has_stopped;
	uint64_t checked_ns, cleared_ns, memory_limit_kb;
};

static bool add_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct buffer *batch = &((struct sampler *)sink)->batch;
	wire_header(batch, SAMPLER_PACKET, spans_size(pieces, count));
	buffer_append_spans(batch, pieces, count);
	return true;
}

static void add_outcome(struct sampler *sampler, int result, const char *name, const char *why)
{
	AUTO(outcomes_deinit) struct outcomes outcomes = { 0 };
	outcomes_add(&outcomes, OUTCOME_SETTING, result, name, "%s", why);
	outcomes_encode(&outcomes, SAMPLER_OUTCOME, &sampler->batch);
}

static bool has_samples(const struct queue *queue)
{
	return queue->ring == &queue->cpu->samples;
}

// The ring of off-CPU samples is freed only once in each period, which limits their rate. While it
// is full, the kernel counts the samples and does not copy their stacks.
static bool is_rate_limited(const struct sampler *sampler, const struct queue *queue)
{
	return sampler->options.plan->is_off_cpu && has_samples(queue);
}

static void send_batch(struct sampler *sampler)
{
	struct record_reader *reader = &sampler->reader;
	reader->losses.by[LOSS_PERF_RING].items.events += reader->waits.dropped;
	reader->losses.by[LOSS_RATE_LIMIT].items.events += reader->waits.over_limit;
	reader->losses.by[LOSS_CUT_STACK].gaps += reader->waits.cut;
	reader->waits.dropped = reader->waits.over_limit = reader->waits.cut = 0;
	losses_encode(&reader->losses, SAMPLER_LOSS, &sampler->batch);
	reader->losses = (struct losses){ 0 };
	AUTO(buffer_deinit) struct buffer framed = { 0 };
	wire_span(&framed, SAMPLER_BATCH, span_of(&sampler->batch));
	if (sampler->batch.size && fd_write_all(sampler->options.fd, framed.data, framed.size) < 0)
		_exit(0);
	sampler->batch.size = 0;
	FOR_EACH(queue, sampler->queues, sampler->queue_count)
		if (!is_rate_limited(sampler, queue))
			perf_ring_release(queue->ring);
}

static uint64_t now_of(const struct sampler *sampler)
{
	return clock_kernel_ns(sampler->options.plan->clock);
}

// Takes the records of all rings in the order of their times. Whatever has caused a record from
// before `until` is in a ring by then, so later records wait for the next pass.
static void read_rings(struct sampler *sampler, uint64_t until)
{
	struct record_reader *reader = &sampler->reader;
	struct heap *heap = &sampler->next_records;
	reader->processes.files.now_ns = clock_ns(CLOCK_MONOTONIC);
	reader->to_wall_ns = clock_ns(CLOCK_REALTIME) - now_of(sampler);
	FOR_EACH(queue, sampler->queues, sampler->queue_count) {
		perf_ring_refresh(queue->ring, has_samples(queue) ? reader->plan->sample_size
								  : PROCESS_EVENT_USUAL_SIZE);
		struct span record = perf_ring_peek(queue->ring);
		if (record.size)
			heap_push(heap, (struct heap_entry){ record_time(record),
							     has_samples(queue), queue });
	}
	while (heap->count && heap->entries->time < until) {
		struct queue *queue = heap->entries->item;
		struct span record = perf_ring_peek(queue->ring);
		if (has_samples(queue))
			record_reader_take_sample(reader, queue->cpu->number, &queue->counts,
						  record);
		else
			record_reader_take_task(reader, record);
		queue->ring->next += record.size;
		record = perf_ring_peek(queue->ring);
		if (record.size)
			heap_delay_first(heap, record_time(record));
		else
			heap_pop(heap);
		bool misses_tasks = !record.size && !has_samples(queue) && queue->ring->was_full;
		// A ring can fill before the batch does, and only sending the batch frees it.
		if (sampler->batch.size >= BATCH_BYTES || misses_tasks ||
		    (!is_rate_limited(sampler, queue) &&
		     queue->ring->next - queue->ring->control->data_tail > queue->ring->size / 4))
			send_batch(sampler);
		if (misses_tasks)
			record_reader_miss_tasks(reader, now_of(sampler));
	}
	heap->count = 0;
}

// The kernel tells of lost samples only with the next record. It can also be asked, from Linux 6.0.
static void count_untold_losses(struct sampler *sampler, struct queue *queue, uint64_t now)
{
	struct record_reader *reader = &sampler->reader;
	if (sampled_cpus_count_lost(reader->plan))
		record_reader_tell_lost(reader, queue->cpu->number, &queue->counts,
					sampled_cpu_read(queue->cpu, reader->plan).lost, now);
	else if (queue->ring->was_full)
		reader->losses.by[reader->plan->is_off_cpu ? LOSS_RATE_LIMIT : LOSS_PERF_RING]
			.gaps++;
	queue->ring->was_full = false;
}

static void poll_counters(struct sampler *sampler)
{
	const struct sampling_plan *plan = sampler->options.plan;
	const struct sampled_cpus *cpus = sampler->options.cpus;
	FOR_EACH(cpu, cpus->items, cpus->count) {
		struct counter_values values = sampled_cpu_read(cpu, plan);
		if (cpu->fd_count)
			sample_writer_add(
				&sampler->reader.writer,
				&(struct sample){ .time = now_of(sampler),
						  .cpu = cpu->number,
						  .counts = values.counts,
						  .count_count = 1 + plan->follower_count });
	}
}

// The events of a command outlast hotplug, but those of a whole CPU do not.
static void follow_hotplug(struct sampler *sampler)
{
	const struct sampling_plan *plan = sampler->options.plan;
	if (plan->pid >= 0)
		return;
	FOR_EACH(queue, sampler->queues, sampler->queue_count) {
		struct sampled_cpu *cpu = queue->cpu;
		uint64_t generation = has_samples(queue) ? perf_cpu_generation(cpu->number) : 0;
		if (!generation || generation == cpu->generation)
			continue;
		count_untold_losses(sampler, queue, now_of(sampler));
		if (!sampled_cpu_reopen(cpu, plan))
			continue;
		queue->counts = (struct cpu_counts){ 0 };
		queue[0].has_hung_up = queue[1].has_hung_up = false;
		sampled_cpu_enable(cpu, plan,
				   sampler->options.has_started && !sampler->has_stopped);
		sampler->reader.losses.by[LOSS_SAMPLER].gaps += sampler->options.has_started;
		record_reader_miss_tasks(&sampler->reader, now_of(sampler));
	}
}

static void flush(struct sampler *sampler, bool stops)
{
	if (sampler->has_stopped)
		return;
	if (stops)
		sampled_cpus_enable(sampler->options.cpus, sampler->options.plan, false);
	uint64_t now = now_of(sampler);
	read_rings(sampler, now);
	waits_flush(&sampler->reader.waits, now);
	FOR_EACH(queue, sampler->queues, sampler->queue_count)
		if (has_samples(queue))
			count_untold_losses(sampler, queue, now);
	sampler->has_stopped = stops;
	follow_hotplug(sampler);
}

static uint64_t used_memory_kb(void)
{
	AUTO_FREE char *status = procfs_text((uint32_t)getpid(), "status");
	return text_leading_u64(text_value_of(or_empty(status), "RssAnon")) +
	       text_leading_u64(text_value_of(or_empty(status), "VmSwap"));
}

// Drops the caches when that is due or memory is short, and stops if it is still short.
static void limit_memory(struct sampler *sampler)
{
	struct code_files *files = &sampler->reader.processes.files;
	uint64_t clear_ns = sampler->options.plan->config->unwind_state_clear_period_ms * NS_PER_MS;
	bool is_over = used_memory_kb() > sampler->memory_limit_kb;
	if (is_over || (clear_ns && files->now_ns - sampler->cleared_ns >= clear_ns)) {
		sampler->cleared_ns = files->now_ns;
		code_files_trim(files, 0, UINT64_MAX);
	}
	if (!is_over || !sampler->options.has_started ||
	    used_memory_kb() <= sampler->memory_limit_kb)
		return;
	flush(sampler, true);
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	size_t begun = wire_begin(&fields, SAMPLE_PRODUCER_EVENT);
	wire_uint(&fields, SAMPLE_PRODUCER_EVENT_SOURCE_STOP_REASON,
		  SAMPLE_PRODUCER_EVENT_PROFILER_STOP_GUARDRAIL);
	wire_end(&fields, begun);
	sample_writer_add_notice(&sampler->reader.writer, now_of(sampler), span_of(&fields));
	wire_uint(&sampler->batch, SAMPLER_GIVES_UP, sampler->memory_limit_kb);
}

static void end_period(struct sampler *sampler)
{
	struct processes *processes = &sampler->reader.processes;
	uint64_t now = processes->files.now_ns;
	if (sampler->options.plan->polls && sampler->options.has_started)
		poll_counters(sampler);
	processes_sweep(processes);
	if (now - sampler->checked_ns >= NS_PER_S) {
		sampler->checked_ns = now;
		follow_hotplug(sampler);
		code_files_trim(&processes->files, CACHE_BYTES,
				now - MIN(now, CACHE_SECONDS * NS_PER_S));
		limit_memory(sampler);
	}
	send_batch(sampler);
	FOR_EACH(queue, sampler->queues, sampler->queue_count)
		perf_ring_release(queue->ring);
}

static void run_command(struct sampler *sampler)
{
	uint8_t command;
	if (read(sampler->options.fd, &command, 1) != 1)
		_exit(0);
	if (command == SAMPLER_START) {
		sampler->options.has_started = true;
		// The producer cannot enable the events that have been reopened here.
		if (sampler->options.plan->pid < 0)
			sampled_cpus_enable(sampler->options.cpus, sampler->options.plan, true);
	} else if (command == SAMPLER_CLEAR) {
		sample_writer_clear(&sampler->reader.writer);
	} else {
		flush(sampler, command == SAMPLER_STOP);
		wire_uint(&sampler->batch, SAMPLER_DONE, true);
		send_batch(sampler);
	}
}

// True if a command has come.
static bool wait_for_work(struct sampler *sampler, int timeout_ms)
{
	struct pollfd *polled = sampler->polled, *socket = polled + sampler->queue_count;
	for (size_t i = 0; i < sampler->queue_count; i++) {
		const struct queue *queue = &sampler->queues[i];
		const struct sampled_cpu *cpu = queue->cpu;
		polled[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
		if (queue->ring->control && !queue->has_hung_up && !sampler->has_stopped &&
		    !is_rate_limited(sampler, queue))
			polled[i].fd = cpu->fds[has_samples(queue) ? 0 : cpu->fd_count - 1];
	}
	*socket = (struct pollfd){ .fd = sampler->options.fd, .events = POLLIN };
	poll(polled, sampler->queue_count + 1, sampler->has_stopped ? -1 : timeout_ms);
	for (size_t i = 0; i < sampler->queue_count; i++)
		sampler->queues[i].has_hung_up |= (polled[i].revents & ~POLLIN) != 0;
	return socket->revents;
}

static void leave_parent(const struct sampler_options *options)
{
	int *kept = NULL;
	size_t count = 0;
	*APPEND(kept, count) = options->fd;
	FOR_EACH(cpu, options->cpus->items, options->cpus->count)
		FOR_EACH(fd, cpu->fds, cpu->fd_count)
			*APPEND(kept, count) = *fd;
	program_set_up_child(kept, count);
	free(kept);
	journal_disown();
	prctl(PR_SET_NAME, "tf-sampler");
	// These signals are sent to a whole process group. The sampler must outlast them, until the
	// producer has its last data.
	static const int ignored[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };
	FOR_EACH(number, ignored, ARRAY_SIZE(ignored))
		signal(*number, SIG_IGN);
}

static void load_names_and_rules(struct sampler *sampler)
{
	const struct sampling_plan *plan = sampler->options.plan;
	struct processes *processes = &sampler->reader.processes;
	struct failure err;
	if (plan->user_frames == PB__PERF_EVENT_CONFIG__UNWIND_MODE__UNWIND_DWARF &&
	    library_rules_load(&err) < 0)
		add_outcome(sampler, OUTCOME_LIMITED, "stacks without frame pointers", err.message);
	tracefs_open(&sampler->top, sampler->options.tracefs_path, &err);
	if (plan->has_kernel_frames &&
	    live_symbols_load(&sampler->reader.kernel_symbols, &sampler->top, &err) < 0)
		add_outcome(sampler, OUTCOME_IGNORED, "the names of kernel frames", err.message);
	// A process may have gone by the time of its first sample.
	AUTO(numbers_deinit) struct numbers pids = { 0 };
	if (plan->pid < 0 && plan->has_stacks)
		pids = file_list_numbered(AT_FDCWD, "/proc", "");
	processes->files.now_ns = clock_ns(CLOCK_MONOTONIC);
	FOR_EACH(pid, pids.items, pids.count)
		processes_add_if_it_has_code(processes, *pid);
	memory_release();
}

static struct sampler *create_sampler(const struct sampler_options *options)
{
	struct sampler *sampler = xcalloc(1, sizeof(*sampler));
	const struct sampling_plan *plan = options->plan;
	sampler->sink.write = add_packet;
	sampler->options = *options;
	sampler->reader.plan = plan;
	sampler->reader.processes.files = options->files;
	record_reader_init(&sampler->reader, &sampler->sink);
	sampler->memory_limit_kb = plan->config->max_daemon_memory_kb
					   ? plan->config->max_daemon_memory_kb
					   : system_memory_bytes() / 1024 / MEMORY_SHARE;
	FOR_EACH(cpu, options->cpus->items, options->cpus->count) {
		sampled_cpu_map_again(cpu);
		// An earlier sampler has told of what was lost before it ended.
		uint64_t lost = sampled_cpu_read(cpu, plan).lost;
		*APPEND(sampler->queues, sampler->queue_count) =
			(struct queue){ .cpu = cpu,
					.ring = &cpu->samples,
					.counts = { .lost_by_records = lost, .lost_told = lost } };
		*APPEND(sampler->queues, sampler->queue_count) =
			(struct queue){ .cpu = cpu, .ring = &cpu->tasks };
	}
	sampler->polled = xcalloc(sampler->queue_count + 1, sizeof(*sampler->polled));
	return sampler;
}

void sampler_run(const struct sampler_options *options)
{
	leave_parent(options);
	struct sampler *sampler = create_sampler(options);
	load_names_and_rules(sampler);
	wire_uint(&sampler->batch, SAMPLER_DONE, true);
	send_batch(sampler);
	uint64_t period_ns = options->plan->read_period_ms * NS_PER_MS, due_ns = 0;
	for (;;) {
		uint64_t now = clock_ns(CLOCK_MONOTONIC);
		uint64_t wait_ms = (due_ns - MIN(due_ns, now) + NS_PER_MS - 1) / NS_PER_MS;
		if (wait_for_work(sampler, (int)MIN(wait_ms, INT32_MAX))) {
			run_command(sampler);
			continue;
		}
		read_rings(sampler, now_of(sampler));
		now = sampler->reader.processes.files.now_ns;
		if (now < due_ns) {
			send_batch(sampler);
			continue;
		}
		due_ns = now - due_ns < period_ns ? due_ns + period_ns : now + period_ns;
		end_period(sampler);
	}
}
