// Follows the scheduler: who ran for how long, how busy each CPU was, and who waited longest.
#pragma once

#include "analysis/histogram.h"
#include "reader/threads.h"

enum {
	SCHEDULE_BUCKETS = 1024,
	SCHEDULE_MAX_WORST = 1000,
};

// Of the time in which it is known what ran.
struct load {
	uint64_t known, busy;
};

struct cpu_schedule {
	bool has_switches;
	const char *instance;	// only one instance's switches count
	struct thread *running; // NULL if unknown
	uint64_t since, last_event;
	struct load total, buckets[SCHEDULE_BUCKETS];
};

struct thread_schedule {
	uint64_t cpu_time, woken_at;
	uint64_t woken_in; // one more than the count of losses then; 0 if it is not waiting
	bool is_running;
};

struct wakeup {
	uint64_t time, latency;
	uint32_t cpu;
	const struct thread *thread;
};

// Set worst_limit, and zero the rest.
struct schedule {
	size_t worst_limit;
	struct cpu_schedule **cpus;	 // NULL for one without kernel events
	struct thread_schedule *threads; // by their index
	struct wakeup *worst;		 // the longest first
	size_t cpu_count, thread_count, worst_count;
	struct histogram latencies;
	uint64_t start, losses;
	unsigned bucket_bits; // buckets double in width as the trace goes on
};

void schedule_deinit(struct schedule *schedule);

// For kernel events and losses. Set `start` to the time of the trace's first event before.
void schedule_add(struct schedule *schedule, struct threads *threads, const struct event *event);
// Whatever is running runs until then.
void schedule_finish(struct schedule *schedule, uint64_t end);

// Between two times, which count from the start.
struct load schedule_load(const struct schedule *schedule, const struct cpu_schedule *cpu,
			  uint64_t from, uint64_t to);
