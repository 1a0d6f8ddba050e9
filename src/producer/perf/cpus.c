#include "producer/perf/cpus.h"

#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/cleanup.h"
#include "base/system.h"
#include "ftrace/control/filter.h"
#include "perf/permission.h"

enum {
	TASKS_RING_BYTES = 256 << 10,
	SWITCHES_RING_BYTES = 1 << 20,
	MIN_TASKS_RING_BYTES = 64 << 10,
};

static void close_cpu(struct sampled_cpu *cpu)
{
	perf_ring_unmap(&cpu->samples);
	perf_ring_unmap(&cpu->tasks);
	while (cpu->fd_count)
		close(cpu->fds[--cpu->fd_count]);
	free(TAKE_PTR(cpu->fds));
}

void sampled_cpus_close(struct sampled_cpus *cpus)
{
	FOR_EACH(cpu, cpus->items, cpus->count)
		close_cpu(cpu);
	free(cpus->items);
	*cpus = (struct sampled_cpus){ 0 };
}

// What the kernel has refused. It is zeroed if something else has failed, such as a ring.
struct refusal {
	const struct counted_event *event;
	bool is_filter; // the event itself was accepted
};

static int open_events(struct sampled_cpu *cpu, const struct sampling_plan *plan,
		       struct refusal *refusal)
{
	FOR_EACH(event, plan->events, plan->event_count) {
		int fd = perf_event_open(&event->attributes, plan->pid, cpu->number,
					 event->is_follower ? cpu->fds[0] : -1);
		if (fd < 0) {
			*refusal = (struct refusal){ event, false };
			return fd;
		}
		*APPEND(cpu->fds, cpu->fd_count) = fd;
		if (event->filter && *event->filter &&
		    ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event->filter) < 0) {
			*refusal = (struct refusal){ event, true };
			return -errno;
		}
	}
	return 0;
}

static int open_tasks(struct sampled_cpu *cpu, const struct sampling_plan *plan)
{
	size_t size =
		MIN(plan->is_off_cpu ? SWITCHES_RING_BYTES : TASKS_RING_BYTES,
		    MAX(plan->ring_size / (plan->overwrites_tasks ? 1 : 2), MIN_TASKS_RING_BYTES));
	const struct perf_event_attr attributes = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attributes),
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
		.sample_id_all = true,
		.inherit = plan->pid > 0,
		.exclude_kernel = true,
		.mmap = plan->has_stacks,
		.mmap2 = plan->has_stacks,
		.comm = true,
		.comm_exec = true,
		.task = true,
		.context_switch = plan->is_off_cpu,
		.write_backward = plan->overwrites_tasks,
		.use_clockid = true,
		.clockid = plan->clock,
		.watermark = true,
		.wakeup_watermark = (uint32_t)(size / (plan->overwrites_tasks ? 2 : 4)),
	};
	int fd = perf_event_open(&attributes, plan->pid, cpu->number, -1);
	if (fd < 0)
		return fd;
	*APPEND(cpu->fds, cpu->fd_count) = fd;
	if (plan->overwrites_tasks)
		return perf_ring_map_overwriting(&cpu->tasks, fd, size);
	return perf_ring_map(&cpu->tasks, fd, size);
}

// All tracepoints of a pattern write into the ring of the first.
static int open_rings(struct sampled_cpu *cpu, const struct sampling_plan *plan)
{
	int result = perf_ring_map(&cpu->samples, cpu->fds[0], plan->ring_size);
	if (result < 0)
		return result;
	for (size_t i = 1; i < plan->event_count; i++)
		if (!plan->events[i].is_follower &&
		    ioctl(cpu->fds[i], PERF_EVENT_IOC_SET_OUTPUT, cpu->fds[0]) < 0)
			return -errno;
	return open_tasks(cpu, plan);
}

static int open_cpu(struct sampled_cpu *cpu, const struct sampling_plan *plan,
		    struct refusal *refusal)
{
	*refusal = (struct refusal){ 0 };
	cpu->generation = perf_cpu_generation(cpu->number);
	int result = open_events(cpu, plan, refusal);
	if (result == 0 && !plan->polls)
		result = open_rings(cpu, plan);
	if (result < 0)
		close_cpu(cpu);
	return result;
}

bool sampled_cpu_reopen(struct sampled_cpu *cpu, const struct sampling_plan *plan)
{
	close_cpu(cpu);
	if (open_cpu(cpu, plan, &(struct refusal){ 0 }) < 0)
		cpu->generation = 0;
	return cpu->generation;
}

void sampled_cpu_map_again(struct sampled_cpu *cpu)
{
	if (!cpu->samples.control)
		return;
	size_t sizes[] = { cpu->samples.size, cpu->tasks.size };
	cpu->samples = cpu->tasks = (struct perf_ring){ 0 };
	// This fails if the CPU has gone offline since.
	perf_ring_map(&cpu->samples, cpu->fds[0], sizes[0]);
	perf_ring_map(&cpu->tasks, cpu->fds[cpu->fd_count - 1], sizes[1]);
}

static bool is_chosen(const Pb__PerfEventConfig *config, uint32_t number)
{
	FOR_EACH(target, config->target_cpu, config->n_target_cpu)
		if (*target == number)
			return true;
	return !config->n_target_cpu;
}

// Succeeds if any CPU can be sampled, and each of the others is offline or may be left out.
static int open_all(struct sampled_cpus *cpus, const struct sampling_plan *plan,
		    struct refusal *refusal)
{
	int result = -ENODEV; // which also says that a CPU is offline
	bool has_any = false;
	for (uint32_t number = 0, count = system_cpu_count(); number < count; number++) {
		if (!is_chosen(plan->config, number))
			continue;
		struct sampled_cpu *cpu = APPEND(cpus->items, cpus->count);
		cpu->number = number;
		result = open_cpu(cpu, plan, refusal);
		// CPUs of two kinds have different counters.
		bool may_lack =
			result == -ENODEV || (plan->config->ignore_open_failure && refusal->event);
		if (result < 0 && !may_lack)
			return result;
		has_any |= result == 0;
	}
	return has_any ? 0 : result;
}

// Changes the plan to ask for less, if that may help after this failure. Returns whether it has.
static bool ask_for_less(struct sampling_plan *plan, int result,
			 const struct counted_event *refused)
{
	bool lacks_memory = !refused && (result == -EPERM || result == -ENOMEM) &&
			    !plan->config->ring_buffer_pages &&
			    plan->ring_size >= 4 * plan->sample_size;
	bool is_old = result == -EINVAL && sampled_cpus_count_lost(plan);
	// A user may be allowed to sample only what runs outside the kernel.
	bool hides_kernel = result == -EACCES && plan->pid > 0 && refused &&
			    !refused->attributes.exclude_kernel &&
			    refused->attributes.type != PERF_TYPE_TRACEPOINT;
	if (lacks_memory)
		plan->ring_size /= 2;
	if (hides_kernel)
		plan->has_kernel_frames = false;
	FOR_EACH(event, plan->events, plan->event_count) {
		if (lacks_memory)
			event->attributes.wakeup_watermark /= 2;
		if (hides_kernel)
			event->attributes.exclude_kernel = true;
		if (is_old)
			event->attributes.read_format &= ~(uint64_t)FORMAT_LOST;
	}
	return lacks_memory || is_old || hides_kernel;
}

int sampled_cpus_explain_filter(const struct sampling_plan *plan, const struct tracefs *top,
				struct failure *err)
{
	FOR_EACH(event, plan->events, plan->event_count)
		if (event->filter && *event->filter &&
		    filter_test(top, event->name, event->filter, err) < 0)
			break;
	return -EINVAL;
}

static int explain(int result, struct refusal refusal, struct failure *err)
{
	const struct counted_event *failed = refusal.event;
	if (!failed && result == -ENODEV)
		return refuse(err, "none of the CPUs of target_cpu is online");
	if (!failed)
		return fail(err, -result,
			    "cannot map the rings of its samples, whose memory is locked");
	if (refusal.is_filter) {
		failure_set(err, -result, "perf events do not take the filter of %s", failed->name);
		return -EBADMSG;
	}
	if (result == -ENOENT || result == -EOPNOTSUPP || result == -ENODEV) {
		failure_set(err, 0, "this machine cannot sample %s", failed->name);
		return -ENODATA;
	}
	perf_explain_refusal(result, err);
	failure_add_context(err, "cannot sample %s", failed->name);
	return result;
}

int sampled_cpus_open(struct sampled_cpus *cpus, struct sampling_plan *plan, struct failure *err)
{
	// A large machine needs more descriptors than the usual soft limit allows.
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
	FOR_EACH(event, plan->events, plan->event_count)
		event->attributes.read_format |= FORMAT_LOST;
	for (;;) {
		struct refusal refusal = { 0 };
		int result = open_all(cpus, plan, &refusal);
		if (result == 0)
			return 0;
		if (refusal.is_filter || !ask_for_less(plan, result, refusal.event))
			return explain(result, refusal, err);
		sampled_cpus_close(cpus);
	}
}

void sampled_cpu_enable(const struct sampled_cpu *cpu, const struct sampling_plan *plan,
			bool is_enabled)
{
	for (size_t i = 0; i < MIN(cpu->fd_count, plan->event_count); i++)
		if (!plan->events[i].is_follower)
			ioctl(cpu->fds[i],
			      is_enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

void sampled_cpus_enable(const struct sampled_cpus *cpus, const struct sampling_plan *plan,
			 bool is_enabled)
{
	FOR_EACH(cpu, cpus->items, cpus->count)
		sampled_cpu_enable(cpu, plan, is_enabled);
}

const uint64_t *counter_values_take(const struct perf_event_attr *attributes, const uint64_t *words,
				    struct counter_values *values)
{
	uint64_t count = attributes->read_format & PERF_FORMAT_GROUP ? *words++ : 1;
	for (size_t i = 0; i < MIN(count, ARRAY_SIZE(values->counts)); i++) {
		values->counts[i] += *words++;
		if (attributes->read_format & FORMAT_LOST)
			values->lost += *words++;
	}
	return words;
}

struct counter_values sampled_cpu_read(const struct sampled_cpu *cpu,
				       const struct sampling_plan *plan)
{
	struct counter_values values = { 0 };
	for (size_t i = 0; i < MIN(cpu->fd_count, plan->event_count); i++) {
		uint64_t words[1 + 2 * ARRAY_SIZE(values.counts)];
		if (!plan->events[i].is_follower && read(cpu->fds[i], words, sizeof(words)) > 0)
			counter_values_take(&plan->events[i].attributes, words, &values);
	}
	return values;
}
