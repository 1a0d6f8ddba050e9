// Takes the packets of any trace, and hands out its events in the order of their times.
//
//   packets -> decoder -> records -> sorter -> values -> events -> consumer
//                 \-> facts: machines, threads, tracks, event types
//
// Machines whose clocks have not been compared have no common order, and come one after the other.
#pragma once

#include "account/account.h"
#include "reader/conversion.h"
#include "reader/facts.h"

// From now on, the trace lacks kernel events that it would otherwise have. A loss is an event at
// the end of the missing time, but a gap is reported at its start. There are also gaps that are no
// loss: before the oldest events of a ring, and between two files.
struct gap {
	uint32_t cpu;	   // NO_CPU if all events since the latest are missing, up to now
	uint64_t until;	   // when the CPU's events are complete again
	bool has_switches; // among those that are missing
};

struct event_consumer {
	// Called for each event. Returning false stops the reading.
	bool (*take)(struct event_consumer *consumer, struct machine *machine, struct event *event);
	void (*take_gap)(struct event_consumer *consumer, struct machine *machine,
			 const struct gap *gap); // may be NULL
	struct account *account;		 // is given every packet; may be NULL
	bool takes_process_table;
	bool takes_stacks_as_text; // in a further field: the functions, the innermost first
};

struct event_reader;

// The consumer is borrowed.
struct event_reader *event_reader_create(struct event_consumer *consumer);
void event_reader_destroy(struct event_reader *reader); // accepts NULL

// What a conversion writes its packets to.
struct packet_consumer event_reader_input(struct event_reader *reader);

// Hands out the events that are left, and marks the conversion, unless it is NULL, as damaged if
// anything was skipped.
// Fails if the sorter could not use its temporary file, or if the inputs contradict each other.
int event_reader_finish(struct event_reader *reader, struct conversion *conversion,
			struct failure *err);

struct trace_facts *event_reader_facts(struct event_reader *reader);
uint64_t event_reader_count(const struct event_reader *reader); // losses are not counted
// The events that were left out because two inputs had recorded them separately.
uint64_t event_reader_duplicates(const struct event_reader *reader);
// False if events of another machine are still to come, whose times start anew.
bool event_reader_is_on_last_timeline(const struct event_reader *reader);
