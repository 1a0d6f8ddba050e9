// Follows the scheduler: the state of each thread, how busy each CPU was, and who waited longest.
#pragma once

#include "analysis/histogram.h"
#include "analysis/thread_states.h"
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

struct wakeup {
	uint64_t time, latency;
	uint32_t cpu;
	int16_t priority;
	const struct thread *thread;
	struct waker waker;
};

struct schedule {
	const struct machine *machine;
	size_t worst_limit;
	struct visibility visibility;
	struct cpu_schedule **cpus; // NULL for a CPU without kernel events
	struct thread_states states;
	struct wakeup *worst; // the longest first
	size_t cpu_count, worst_count;
	struct histogram latencies;
	bool has_waking, has_wakeup; // the events of those names
	uint64_t blind_until;	     // up to this time, the switches of some CPU are missing
	uint64_t suspended;	     // in all
	uint64_t suspended_at;	     // when the current suspend began; 0 outside of one
	uint64_t switches, breaks;   // a break is a switch whose prev_pid is not the last next_pid
	unsigned bucket_bits; // a bucket is 2^bucket_bits ns wide, which grows with the trace
};

// The struct must be zeroed.
void schedule_init(struct schedule *schedule, const struct machine *machine, size_t worst_limit);
void schedule_deinit(struct schedule *schedule);

// Takes the next kernel event or loss. Nothing before states.start is counted.
void schedule_add(struct schedule *schedule, const struct event *event);
// Takes an event after `end`, the last time that counts. It may show that the machine was suspended
// then.
void schedule_add_after_end(struct schedule *schedule, const struct event *event, uint64_t end);
// `latest` is the time of the latest event.
void schedule_add_gap(struct schedule *schedule, const struct gap *gap, uint64_t latest);
// Counts every thread as having kept its state until `end`.
void schedule_finish(struct schedule *schedule, uint64_t end);

// False if a thread may have been woken unseen, so that it seems to sleep while it waits for a CPU.
bool schedule_has_all_wakings(const struct schedule *schedule);
// True if so many switches are missing, with no known cause, that nothing can be said.
bool schedule_is_broken(const struct schedule *schedule);

// The CPU's load between two times, which count from states.start. A bucket that lies partly in the
// range counts in proportion.
struct load schedule_load(const struct schedule *schedule, const struct cpu_schedule *cpu,
			  uint64_t from, uint64_t to);
