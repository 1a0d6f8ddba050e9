// The stacks and fault addresses of crashes, at no cost until there is one.
//
// A process has gone by the time that we hear of its crash. So the kernel takes a perf sample at
// the fatal signal, and notes all mappings in rings that it overwrites. We keep a table of
// processes, which is read from /proc at first and updated from those rings. A child process
// unwinds the sample, and its packets go into the session's late_packets.
//
// All functions but the first accept NULL.
#pragma once

#include "producer/triggers/trigger.h"

struct crash {
	uint64_t time; // on the boot clock
	uint32_t tid, pid;
	char comm[16];
	uint32_t signal; // 0 for the OOM killer
	bool is_fault;	 // the kernel has raised the signal for an instruction
	bool has_address;
	uint64_t address;
};

struct crash_stacks;

// These two are for jobs.
int crash_stacks_create(struct crash_stacks **out, struct trigger *trigger, struct failure *err);
void crash_stacks_destroy(struct crash_stacks *stacks);
void crash_stacks_stop(struct crash_stacks *stacks);

// Fills in the process, the name and the address, as far as they are known.
void crash_stacks_identify(struct crash_stacks *stacks, struct crash *crash);
// For the crash that was identified last. The trigger is busy until it is done.
void crash_stacks_unwind(struct crash_stacks *stacks, const struct crash *crash);
void crash_stacks_follow_hotplug(struct crash_stacks *stacks);
