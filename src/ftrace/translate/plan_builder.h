// Adds fields and steps to a plan that is being made, for planner.c and plan_described.c. Each
// function keeps the plan's min_size and output_bound up to date.
#pragma once

#include "ftrace/translate/plan.h"

enum {
	// Enough for the tags and lengths around a field, or for the whole of a field that has an
	// operation of its own.
	FRAMING_BOUND = 64
};

struct builder {
	struct plan *plan;
	const struct event_format *format;
	const struct page_layout *layout;
	const struct plan_request *request;
	struct field_access *accesses; // one for each of the format's fields
};

struct field_access builder_access(const struct builder *b, const struct field_format *field);

// Both return false if the format has no plain integer of that name, and the second also if its
// size differs. Once a plain integer is found, a record must be long enough to hold it.
bool builder_find_number(struct builder *b, const char *name, struct field_access *out);
bool builder_find_offset(struct builder *b, const char *name, uint32_t size, uint32_t *offset);

// Returns the bytes of a protobuf tag, little-endian, and sets their number.
uint32_t builder_tag(uint32_t number, bool is_varint, uint8_t *size);

// Returns a step without a tag or label, which the caller must add to the plan.
struct field_step builder_make_step(struct builder *b, const struct field_access *access,
				    const char *name);

// Inserts a step after all others of the same or an earlier operation.
void builder_add_step(struct plan *plan, struct step step);

// Adds a field of the message, with the fastest operation that can encode it.
void builder_add_field(struct builder *b, struct field_access access, const char *name,
		       uint32_t number);
