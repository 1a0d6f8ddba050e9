// The perf events of a linux.perf source on each CPU, and their rings.
//
// Mappings, forks, names, exits and context switches have a ring apart from the samples. So a flood
// of samples costs none of them, and whatever the samples' ring has lost is samples.
#pragma once

#include "perf/ring.h"
#include "producer/perf/plan.h"

struct sampled_cpu {
	uint32_t number;
	uint64_t generation; // perf_cpu_generation when its events were opened
	// One for each of the plan's events, and then that of the tasks' ring. None while the CPU
	// is offline.
	int *fds;
	size_t fd_count;
	struct perf_ring samples, tasks;
};

// A zeroed struct is empty.
struct sampled_cpus {
	struct sampled_cpu *items;
	size_t count;
};

// Opens the events with their sampling switched off. Changes the plan where the kernel allows less.
// Fails with -ENODATA for a counter that this system lacks, and with -EBADMSG for a filter that the
// kernel refuses. sampled_cpus_close must follow.
int sampled_cpus_open(struct sampled_cpus *cpus, struct sampling_plan *plan, struct failure *err);
// After -EBADMSG, has tracefs say what is wrong, which perf events do not. Always fails.
int sampled_cpus_explain_filter(const struct sampling_plan *plan, const struct tracefs *top,
				struct failure *err);
void sampled_cpus_close(struct sampled_cpus *cpus);
void sampled_cpus_enable(const struct sampled_cpus *cpus, const struct sampling_plan *plan,
			 bool is_enabled);

// A child of fork does not inherit the rings' mappings, and must call this.
void sampled_cpu_map_again(struct sampled_cpu *cpu);
// For a CPU that has come online. False if it is not ready.
bool sampled_cpu_reopen(struct sampled_cpu *cpu, const struct sampling_plan *plan);
void sampled_cpu_enable(const struct sampled_cpu *cpu, const struct sampling_plan *plan,
			bool is_enabled);

enum {
	FORMAT_LOST = 1 << 4 // PERF_FORMAT_LOST; the headers may be older
};

// Whether a read of the plan's open events gives the number of lost samples, as from Linux 6.0.
static inline bool sampled_cpus_count_lost(const struct sampling_plan *plan)
{
	return plan->events->attributes.read_format & FORMAT_LOST;
}

// What a read of an event gives, which a sample can have too.
struct counter_values {
	uint64_t counts[1 + PLAN_MAX_COUNTED];
	uint64_t lost; // samples
};

// Adds the values at the front of `words` to *values, and returns what follows them.
const uint64_t *counter_values_take(const struct perf_event_attr *attributes, const uint64_t *words,
				    struct counter_values *values);
struct counter_values sampled_cpu_read(const struct sampled_cpu *cpu,
				       const struct sampling_plan *plan);
