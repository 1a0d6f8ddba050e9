// The hot loop: encodes the records of a page as FtraceEvent messages or as compact_sched rows, by
// the plans of their events. records.c is compiled once in a portable form, and on x86-64 again
// with lzcnt, and with BMI2 as well; records_choice.h chooses among them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ftrace/translate/compact_sched.h"
#include "ftrace/translate/field_encoders.h"
#include "ftrace/translate/metadata_fields.h"
#include "ftrace/translate/plan.h"

// The bytes that follow the low 28 bits of an event's timestamp: the high bits, and the pid field.
// The high bits change about four times a second and the pid at a context switch, so both are kept
// encoded and copied into each event.
struct event_prefix {
	// The times that have these high bits. An end of 0 makes the next event rebuild the prefix.
	uint64_t period_start, period_end;
	uint32_t pid;
	size_t pid_at;	   // the offset of the pid's value in `bytes`
	size_t tag_at;	   // the offset in an event of what follows the prefix
	uint8_t bytes[24]; // at most 12 are used; the rest is room for whole-word stores
};

#define NO_ORIGIN UINT64_MAX

// The events of the bundle being built, and the state that is needed to add more.
struct record_output {
	struct plan **plans; // by event id; NULL for events that are not wanted
	size_t plan_count;
	bool big_endian;
	struct ftrace_metadata *metadata; // NULL if no other data source wants it

	uint8_t *end;	      // of the encoded events
	const uint8_t *limit; // the bundle is full past this; any one event still fits after it
	uint64_t event_count;
	uint64_t last_time; // of the latest event written

	uint8_t context_bits;	// of the latest of those events
	uint64_t context_index; // among them, of the event that has changed the bits
	struct buffer contexts; // the bundle's interrupt_contexts

	struct event_prefix prefix;
	// The origin_of an event with the prefix's pid and with context_bits, or NO_ORIGIN.
	uint64_t origin;
	// The page_record_signature of the latest sched_switch and sched_waking that passed the
	// fast path's checks. UINT64_MAX matches no record.
	uint64_t switch_signature, waking_signature;

	uint64_t unplanned_count; // records of events that have no plan
	uint64_t filtered_count;  // records that their plan's filter did not accept
	uint64_t short_count;	  // records that were too short for their plan
	struct field_context context;
	struct compact_sched compact;
};

// Encodes until the page ends or proves corrupt. PAGE_RECORD means that the bundle is full: write
// the bundle out, and call again with the same cursor.
typedef enum page_step records_encoder(struct record_output *output, struct page_cursor *cursor);

records_encoder records_encode_portable, records_encode_lzcnt, records_encode_bmi2;
