// The hot loop: encodes the records of a page by their plans. records.c is compiled once for every
// CPU, and on x86-64 once more with BMI2.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ftrace/translate/compact_sched.h"
#include "ftrace/translate/field_encoders.h"
#include "ftrace/translate/metadata_fields.h"
#include "ftrace/translate/plan.h"

// What follows the low 28 bits of an event's timestamp: its other bits, which change four times a
// second, and the pid. So it is kept encoded.
struct record_opening {
	uint64_t period_start,
		period_end; // in which those bits hold; the end is 0 if there is none
	uint32_t pid;
	size_t pid_at, size;
	uint8_t bytes[24]; // of which 12 at most are used
};

// The events of the bundle being built, and what is needed to add more.
struct record_output {
	struct plan **plans; // by event id; NULL for events that are not wanted
	size_t plan_count;
	bool big_endian;
	struct ftrace_metadata *metadata; // NULL if nobody wants them

	uint8_t *end;	      // of the FtraceEvent fields so far
	const uint8_t *limit; // the bundle is full past this; any one event still fits after it
	uint64_t event_count;
	uint64_t last_time; // of the latest event written

	struct record_opening opening;
	uint64_t switch_start, waking_start; // the page_record_start of a usual one

	// After a loss, the importer's idea of the running task is stale, and compact events rely
	// on it. So scheduler events are written in full up to and including the next switch.
	bool running_task_unknown;

	uint64_t unplanned_count, short_count;
	struct field_context context;
	struct compact_sched compact;
};

// Encodes until the page ends or proves corrupt. PAGE_RECORD means that the bundle is full: write
// it out, and call again with the same cursor.
typedef enum page_step records_encoder(struct record_output *output, struct page_cursor *cursor);

records_encoder records_encode_portable, records_encode_bmi2;
