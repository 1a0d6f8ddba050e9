// Whether a trace or a running session is whole, and how that is put to users.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/checkpoint.h"
#include "account/outcome.h"
#include "account/service_counters.h"
#include "base/buffer.h"
#include "base/span.h"
#include "base/string_list.h"

#define VERDICT_DAMAGED_INPUT "the input is damaged, or could not all be read" // a doubt

enum {
	VERDICT_MAX_DOUBTS = 20 // further ones are not listed
};

enum verdict_kind {
	VERDICT_UNVERIFIED, // no loss is known, but none is ruled out
	VERDICT_LOST,
	VERDICT_WHOLE,
};

// A zeroed struct is unverified.
struct verdict {
	bool is_proved;	 // every source has been accounted for; only this folder sets it
	bool is_stalled; // a source has not answered the latest flush
	struct losses losses;
	struct history history;
	struct strings doubts; // each says why more may be missing than `losses` has
	struct outcomes outcomes;
	uint64_t kernel_events; // in the trace; or, for a running session, made so far
	uint64_t marks;		// the places where the trace marks a loss
};

void verdict_deinit(struct verdict *verdict); // leaves it zeroed
enum verdict_kind verdict_kind(const struct verdict *verdict);
PRINTF_LIKE(2, 3) void verdict_add_doubt(struct verdict *verdict, const char *format, ...);

// "nothing was lost", "lost 12 events" or "unverified: ...", for the caller to free.
char *verdict_headline(const struct verdict *verdict);
// Warns of each outcome, of each cause of loss with its remedy, and of each doubt. The lines start
// with `subject` unless that is NULL.
void verdict_log(const struct verdict *verdict, const char *subject);
// The same for the causes of loss alone.
void losses_log(const struct losses *losses, const char *subject);
// Logs a line if a snapshot reaches back less far than was asked for.
void verdict_log_history(const struct verdict *verdict, const char *subject);
// Appends the verdict, to follow a heading such as "Lost", and then a line that starts with
// `indent` for each cause, doubt and outcome.
void verdict_write_text(const struct verdict *verdict, const char *indent, struct buffer *out);
// Appends members to an open object.
void verdict_write_json(const struct verdict *verdict, struct buffer *out);

// As a Verdict in the field `number`. An absent message gives a zeroed struct.
void verdict_encode(const struct verdict *verdict, uint32_t number, struct buffer *out);
struct verdict verdict_decode(struct span message, uint32_t number);
