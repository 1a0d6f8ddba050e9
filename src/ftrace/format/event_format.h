// What an event's format file declares. format.h makes and frees it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	FORMAT_MAX_FIELDS = 1024,
	FORMAT_MAX_NAME = 255,
	FORMAT_MAX_STATES = 15,
};

// The bits of common_flags that say in which kind of interrupt an event occurred.
enum {
	CONTEXT_HARDIRQ = 0x08,
	CONTEXT_SOFTIRQ = 0x10,
	CONTEXT_NMI = 0x40,
	CONTEXT_BITS = CONTEXT_HARDIRQ | CONTEXT_SOFTIRQ | CONTEXT_NMI,
};

// What the print format makes of a field. A field may have several of these, or none.
enum printed_as {
	PRINTED_AS_TEXT = 1 << 0,
	PRINTED_AS_NUMBERS = 1 << 1,
	PRINTED_AS_MASK = 1 << 2,
	PRINTED_AS_DATA = 1 << 3, // both as text and as bytes, like the buffer of a write
	PRINTED_AS_SYMBOL = 1 << 4,
	PRINTED_FROM_TEXT_START = 1 << 5, // the symbol is at _stext plus the field
};

// Where a field's data is.
enum field_location {
	LOCATION_INLINE,
	LOCATION_DATA_LOC, // the field holds a length and an offset from the start of the record
	LOCATION_REL_LOC,  // the same, but the offset counts from the end of the field
};

struct field_format {
	char *name; // unique in its event
	char *type; // of one element: no location, attributes or brackets; pointers end in " *"
	enum field_location location;
	uint32_t offset, size;
	bool is_signed;
	bool is_common;	     // one of the fields that every event starts with
	uint32_t dimensions; // pairs of brackets
	uint32_t bounds[2];  // of the first two; 0 where it is not a plain number
	unsigned printed_as; // enum printed_as
};

struct event_format {
	char *group, *name;
	uint16_t id;
	struct field_format *fields;
	size_t field_count;
	char *print_format; // what follows "print fmt:"; may be NULL
	bool states_signs;  // before Linux 2.6.32 no field says whether it is signed
	// Of sched_switch: the letter of each bit of prev_state, such as "SDTtXZPI". The next bit
	// means that the task was preempted. Empty if the print format does not say.
	char state_letters[FORMAT_MAX_STATES + 1];
};
