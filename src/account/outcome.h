// Reports on what a config asked for and did not start as asked: a data source, an event, a filter,
// a trigger, a probe or a setting. Code decides by an outcome's kind and result. Its text is only
// for people.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/span.h"
#include "trace_numbers.h"

struct outcome {
	int kind, result; // OUTCOME_*; protos/account.proto lists and explains them
	char *name, *text;
};

// A zeroed struct is an empty list.
struct outcomes {
	struct outcome *items;
	size_t count;
};

void outcomes_deinit(struct outcomes *list);
// Does nothing if the list has the same outcome, or is at its limit: 1000, or 2000 for a source's.
PRINTF_LIKE(5, 6)
void outcomes_add(struct outcomes *list, int kind, int result, const char *name, const char *format,
		  ...);
void outcomes_add_all(struct outcomes *list, const struct outcomes *others);
void outcomes_remove(struct outcomes *list, const char *name);

// True if events that were asked for may be missing for it, so that the trace cannot be whole.
bool outcome_costs_events(const struct outcome *outcome);
// "WHAT (WHY)", for the caller to free.
char *outcome_describe(const struct outcome *outcome);
// The same, after a heading for its result, such as "not recorded: ".
char *outcome_explain(const struct outcome *outcome);
// A warning for each, which starts with `subject` unless that is NULL.
void outcomes_log(const struct outcomes *list, const char *subject);
void outcomes_write_json(const struct outcomes *list, struct buffer *out);

// Appends the list as the repeated field `number`. If that would take more than 12 KiB, the most
// serious outcomes are kept, and a last one counts the others.
void outcomes_encode(const struct outcomes *list, uint32_t number, struct buffer *out);
// Adds those of a message. Any bytes are safe input.
void outcomes_decode(struct outcomes *list, struct span message, uint32_t number);
