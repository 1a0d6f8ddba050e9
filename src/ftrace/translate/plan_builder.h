// What the files that make a plan share.
#pragma once

#include "ftrace/translate/plan.h"

enum {
	FRAMING_BOUND = 64
};

struct builder {
	struct plan *plan;
	const struct event_format *format;
	const struct page_layout *layout;
	const struct plan_request *request;
	struct field_access *accesses; // of the format's fields
};

struct field_access builder_access(const struct builder *b, const struct field_format *field);

// Each is false if the format has no such plain integer. Else records now have to hold it.
bool builder_find_number(struct builder *b, const char *name, struct field_access *out);
bool builder_find_offset(struct builder *b, const char *name, uint32_t size, uint32_t *offset);

// A tag's bytes, little-endian.
uint32_t builder_tag(uint32_t number, bool is_varint, uint8_t *size);

// For a labelled field, which the caller adds.
struct field_step builder_make_step(struct builder *b, const struct field_access *access,
				    const char *name);
void builder_add_step(struct plan *plan, enum operation operation, uint32_t place, uint8_t tag);
// Chooses the field's operation.
void builder_add_field(struct builder *b, struct field_access access, const char *name,
		       uint32_t number);
