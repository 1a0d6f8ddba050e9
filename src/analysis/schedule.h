// Follows the scheduler: who ran for how long, how busy each CPU was, and who waited longest.
#pragma once

#include "analysis/histogram.h"
#include "analysis/visibility.h"
#include "reader/reader.h"

enum {
	SCHEDULE_BUCKETS = 1024,
	SCHEDULE_MAX_WORST = 1000,
};

// In nanoseconds: for how long it is known what ran on a CPU, and for how much of that it was not
// idle.
struct load {
	uint64_t known, busy;
};

struct cpu_schedule {
	bool has_switches;
	bool was_visible;	// the trace had all switches of `running` when its run began
	const char *instance;	// only one instance's switches count
	struct thread *running; // NULL if unknown
	uint64_t since;		// when `running` was switched in
	uint64_t last_event;	// the time of the CPU's latest event in that instance
	struct load total;
	struct load buckets[SCHEDULE_BUCKETS]; // by time since the start of the trace
};

struct thread_schedule {
	uint64_t cpu_time, woken_at;
	// The number of losses before the wake-up, plus 1, or 0 if the thread is not waiting for a
	// CPU. A later loss thus voids the wake-up, since the switch to the thread may be among
	// what was lost.
	uint64_t wake_epoch;
	bool is_running;
};

struct wakeup {
	uint64_t time, latency;
	uint32_t cpu;
	const struct thread *thread;
};

// Set worst_limit and the visibility, and zero the rest.
struct schedule {
	size_t worst_limit;
	struct visibility visibility;
	struct cpu_schedule **cpus;	 // NULL for a CPU without kernel events
	struct thread_schedule *threads; // by their index
	struct wakeup *worst;		 // the longest first
	size_t cpu_count, thread_count, worst_count;
	struct histogram latencies;
	uint64_t start, losses;
	uint64_t blind_until;	   // up to this time, the switches of some CPU are missing
	uint64_t suspended;	   // in all
	uint64_t suspended_at;	   // when the current suspend began; 0 outside of one
	uint64_t switches, breaks; // a break stops another thread than the switch before started
	unsigned bucket_bits;	   // a bucket is 2^bucket_bits ns wide, which grows with the trace
};

void schedule_deinit(struct schedule *schedule);

// Takes the next kernel event or loss. `start` must already be the time of the trace's first event.
void schedule_add(struct schedule *schedule, const struct event *event);
// `latest` is the time of the latest event.
void schedule_add_gap(struct schedule *schedule, const struct gap *gap, uint64_t latest);
// Counts every thread that is still running as having run until `end`.
void schedule_finish(struct schedule *schedule, uint64_t end);

// True if so many switches are missing, with no known cause, that nothing can be said.
bool schedule_is_broken(const struct schedule *schedule);

// The CPU's load between two times, which count from `start`. A bucket that lies partly in the
// range counts in proportion.
struct load schedule_load(const struct schedule *schedule, const struct cpu_schedule *cpu,
			  uint64_t from, uint64_t to);
