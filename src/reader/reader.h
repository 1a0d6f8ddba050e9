// Takes the packets of any trace, and hands out its events in the order of their times.
//
//   packets -> decoder -> records -> sorter -> values -> events -> consumer
//                 \-> facts: threads, tracks, event types
#pragma once

#include "account/account.h"
#include "reader/conversion.h"
#include "reader/facts.h"

struct event_consumer {
	// Called for each event. Returning false stops the reading.
	bool (*take)(struct event_consumer *consumer, struct trace_facts *facts,
		     struct event *event);
	struct account *account; // is given every packet; may be NULL
};

struct event_reader;

// The consumer is borrowed.
struct event_reader *event_reader_create(struct event_consumer *consumer);
void event_reader_destroy(struct event_reader *reader); // accepts NULL

// What a conversion writes its packets to.
struct packet_consumer event_reader_input(struct event_reader *reader);

// Hands out the events that are left, and marks the conversion as damaged if anything was skipped.
// Fails if the sorter could not use its temporary file.
int event_reader_finish(struct event_reader *reader, struct conversion *conversion,
			struct failure *err);

struct trace_facts *event_reader_facts(struct event_reader *reader);
uint64_t event_reader_count(const struct event_reader *reader); // losses are not counted
