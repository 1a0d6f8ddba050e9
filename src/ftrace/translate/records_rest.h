// Encodes the parts of an event that are too rare for the hot loop in records.c.
#pragma once

#include <stdint.h>

#include "ftrace/translate/field_encoders.h"
#include "ftrace/translate/plan.h"

// Writes one field through the encoder of its type, as records_put_rest does.
uint8_t *records_put_field(uint8_t *out, struct field_step *step, struct page_record record,
			   struct field_context *context);

// Runs the plan's steps from `step`, which is an OP_NUMBER or later, to the end. Returns the end
// of the output. A field that has no usable value is left out, and counted in the plan.
uint8_t *records_put_rest(uint8_t *out, const struct step *step, struct plan *plan,
			  struct page_record record, struct field_context *context);
