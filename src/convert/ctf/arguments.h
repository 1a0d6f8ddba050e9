// Turns CTF fields of any type into the typed arguments of a track event.
#pragma once

#include "base/map.h"
#include "base/string_table.h"
#include "convert/ctf/babeltrace.h"
#include "reader/event.h"
#include "wire/sink.h"

// Our reader's limit, less the levels that an enumeration and the argument itself add.
enum {
	CTF_MAX_DEPTH = VALUE_MAX_DEPTH - 4
};

// The strings that a packet sequence has interned. Set the sink, and zero the rest.
struct interner {
	struct packet_sink *sink;
	struct string_table ids; // a string's key is its table's number, and then its text
	struct buffer key;	 // scratch space
	struct map by_address;	 // the ids of field names, whose addresses never change
	uint64_t too_deep;	 // counts the values left out for being nested too deeply
};

// Returns the id of a text in one of InternedData's tables, given by its field number. A new text
// is first sent to the sink. Ids are unique across tables.
uint64_t intern_text(struct interner *interner, uint32_t table, const char *text);

// Both append TrackEvent.debug_annotations fields to `out`, and accept NULL for the structure.

// Makes an argument of each member of the structure.
void arguments_add_members(struct interner *interner, struct buffer *out,
			   const bt_field *structure);
// Makes one argument of the whole structure, unless that is empty. `name` must stay valid and
// unchanged until the process exits.
void arguments_add_group(struct interner *interner, struct buffer *out, const char *name,
			 const bt_field *structure);
