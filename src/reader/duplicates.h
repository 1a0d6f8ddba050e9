// Finds the kernel events that two parts of the inputs have each recorded for themselves, as two
// sessions or two tracers on one machine do. The kernel hands an event to one buffer right after
// the other, so the two copies are neighbours on their CPU, with times that differ a little.
//
// It also notices parts that cannot be from one boot, because they switch one CPU in turn and agree
// on no switch.
#pragma once

#include "reader/facts.h"
#include "reader/values.h"

// A zeroed struct is ready.
struct duplicates {
	struct map cpus;     // by machine and CPU
	struct map floors;   // by origin and CPU; see duplicates_continue
	struct values other; // the fields of the earlier event that is being compared
	uint64_t count;
	bool has_same_switch, has_conflict;
};

void duplicates_deinit(struct duplicates *duplicates);

// The origin's own stream has had the CPU's events up to that time, in another file. Its later
// events are therefore no copies of those.
void duplicates_continue(struct duplicates *duplicates, uint16_t origin, uint32_t cpu,
			 uint64_t time);

// Takes the next kernel event, with its record. True if another part has given it already.
bool duplicates_find(struct duplicates *duplicates, const struct trace_facts *facts,
		     const struct record *record, const struct event *event);
