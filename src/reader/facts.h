// What a trace says besides its events: about each of its machines, and about itself.
#pragma once

#include "base/string_table.h"
#include "base/syscalls.h"
#include "ftrace/translate/translator.h"
#include "reader/descriptions.h"
#include "reader/names.h"
#include "reader/scope.h"
#include "reader/sorter.h"
#include "reader/stack_table.h"
#include "reader/types.h"

enum {
	MACHINES_MAX = 512,
	ORIGINS_MAX = UINT16_MAX,
};

struct track {
	uint64_t parent; // a uuid, or 0
	uint32_t tid;	 // the track's thread or process, or NO_TID
	char name[];	 // may be empty
};

// A time on this clock is `time * unit + to_boot` nanoseconds on the boot clock.
struct trace_clock {
	uint32_t id;
	bool is_incremental; // each time is relative to `latest`
	uint64_t unit, to_boot, latest;
};

// One boot of one machine, with its own CPUs and threads.
struct machine {
	uint32_t index; // counts the machines from 0
	// Each is NULL if unknown. The path is that of the first input that has the machine.
	char *release, *architecture, *name, *boot_id, *path;
	char *label; // unique; NULL until an event of a trace with several machines needs it
	bool counts_ticks;
	struct threads threads;
	struct descriptions descriptions;
	struct value_names names;
	struct syscall_names *syscalls; // NULL until one is named
	struct map tracks;		// by uuid
	struct trace_clock *clocks;	// those that all its sequences share
	size_t clock_count;
	// The events that each CPU lost, by the kernel's counters. These also cover the gaps whose
	// size no page gives.
	uint64_t lost[TRANSLATOR_MAX_CPUS];
	uint64_t tracks_whole_from; // just after the latest loss of track events so far, or 0

	struct machine *host; // whose service recorded it, and so has its config; often itself
	struct scope scope;
	// The machine in whose sorter its events are, and what to add to their times for that. It
	// is another machine only if their clocks have been compared.
	struct machine *timeline;
	uint64_t to_timeline;
	struct sorter sorter;
};

// Where events come from: a machine, a part of the inputs and an ftrace instance.
struct origin {
	struct machine *machine;
	uint32_t part;
	char *instance;		  // NULL for the top level
	uint16_t instance_number; // as in struct event
	bool was_prescanned;	  // its part is a Perfetto trace that was read twice
	bool has_boot_id;

	// About its kernel events.
	uint64_t first_time, last_time;
	bool has_bundles, has_switches;
	uint64_t continues; // the stream_end_key of a bundle that came before its first, or 0
	bool has_begun;	    // an event has been handed out
};

// A zeroed struct is empty.
struct trace_facts {
	struct machine **machines;
	struct origin **origins;
	size_t machine_count, origin_count;
	struct map machines_by_id, origins_by_key;
	struct string_table instances;
	uint32_t part_count;
	struct map prescanned_parts; // the numbers of the parts that have had a prescan
	struct map stream_ends;	     // the stream_end_key wherever a CPU's run of bundles ends
	struct event_types types;
	struct stack_table stacks;
	uint64_t unreadable; // events and packets that made no sense, or were past a limit
};

void trace_facts_deinit(struct trace_facts *facts);

// These find an entry or add it. Past the limit, they count that as unreadable and return NULL or
// -1. `host` is for a new machine; NULL makes it its own.
struct machine *facts_machine(struct trace_facts *facts, uint32_t id, struct machine *host);
int facts_origin(struct trace_facts *facts, struct machine *machine, uint32_t part,
		 struct span instance);

// The machine's label, or NULL if the trace has only one.
const char *facts_label(const struct trace_facts *facts, struct machine *machine);

// The name of a system call of the thread, which may be NULL. Returns NULL if it is not known.
const char *machine_syscall_name(struct machine *machine, const struct thread *thread,
				 uint64_t number);

// Identifies a CPU's event by its time as recorded. Never 0.
static inline uint64_t stream_end_key(const struct machine *machine, uint32_t cpu, uint64_t time)
{
	return hash_mix(hash_mix(machine->index + UINT64_C(1), cpu), time) | 1;
}
