// A plan holds all decisions about how one event is encoded. planner.c makes it once from the
// event's format, and records.c runs it for each record without looking anything up.
//
// The event's message is written from these parts, in this order:
//
//   steps     the commonest kinds of field, each with a loop of its own in records.c
//   fields    any other field; a step names each
//   literal   bytes that are the same in every event
//   labelled  fields that carry their names with them
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/translate/field_types.h"
#include "ftrace/translate/number_step.h"

enum {
	PLAN_MAX_EVENT_BYTES = 64 << 20,
	PLAN_FAST_PID_OFFSET = 4, // where the fast path expects common_pid
	PLAN_FLAGS_OFFSET = 2,	  // of common_flags
	COMM_SIZE = 16,
};

// The commonest kinds of field have an operation of their own, which checks nothing and needs a tag
// of one byte. A plan's steps are sorted by operation, and each operation is a loop rather than a
// case of a switch: on a CPU that guards against Spectre, one jump through a table can cost more
// than three fields.
enum operation {
	OP_INT64, // signed or not
	OP_INT32,
	OP_UINT32,
	OP_UINT16,
	OP_UINT8,
	OP_DEVICE32,
	OP_POINTER64, // in a session without kernel symbols
	OP_COMM,      // a string of at most COMM_SIZE bytes
	// The next ones name one of the plan's `fields`, whose tag may be of any size.
	OP_NUMBER,
	OP_ZIGZAG,
	OP_POINTER,
	OP_SYMBOL_ID,
	OP_DATA_LOC,	   // as text
	OP_STRING_POINTER, // likewise
	OP_ENCODER,	   // any other
	OP_LABELLED,	   // the literal and all labelled fields
	OP_END,
};

struct step {
	union {
		uint32_t offset;      // of the field in the record
		uint32_t field_index; // from OP_NUMBER to OP_ENCODER
	};
	uint8_t operation, tag;
};

// A field that can go through the encoder of its type.
struct field_step {
	struct field_access access;
	struct number_step number; // unless the operation is OP_ENCODER
	uint32_t tag;		   // its bytes, little-endian
	uint8_t tag_size;
	uint64_t failures; // events from which the value had to be left out
	char *name;
	struct buffer label; // what precedes the value of a labelled field
};

// How the labelled fields are written.
enum label_style {
	LABELS_FOLDED, // all in one last text field, as "name=value"
	LABELS_GENERIC // each as a GenericFtraceEvent.Field
};

// A plan lists its metadata fields with devices before inodes, and the system call before its
// result, because metadata_fields_collect needs the former to make sense of the latter.
enum metadata_field_kind {
	METADATA_FIELD_TASK,
	METADATA_FIELD_DEVICE,
	METADATA_FIELD_INODE,
	METADATA_FIELD_SYSCALL,
	METADATA_FIELD_RESULT
};

// A field, other than common_pid, whose value goes into the ftrace metadata.
struct metadata_field {
	struct number_step number;
	enum metadata_field_kind kind;
};

enum compact_kind {
	COMPACT_NONE,
	COMPACT_SWITCH,
	COMPACT_WAKING
};

// Where a scheduler record has the fields of a compact row. A task's three fields must be
// adjacent, and so must those of a switch's previous task. An event whose format differs is written
// in full.
//
//   comm                  + 16    + 20    + 24
//   | name, COMM_SIZE     | pid   | prio  |
struct compact_layout {
	enum compact_kind kind;
	uint32_t comm, prev_comm;	 // offsets; only a switch has the second
	struct number_step state_or_cpu; // a switch's prev_state, or a waking's target_cpu
	uint32_t flags;			 // the offset of a waking's common_flags
};

enum format_state {
	FORMAT_UNNEEDED, // no such event has occurred
	FORMAT_DUE,
	FORMAT_WRITTEN
};

struct compact_rows;
struct event_filter;

struct plan {
	// What every record needs comes first, to share a cache line.
	uint32_t event_types; // fast_types, or 0 if the event is written as compact rows
	uint32_t tag;	      // of the event's message in FtraceEvent: its bytes, little-endian
	uint8_t message_at;   // from the tag: its size, and a byte for the length
	bool used;	      // by an event; cleared when a bundle takes the plan's descriptor
	uint8_t context_mask; // CONTEXT_BITS, or 0 if the event has no common_flags
	bool wants_metadata;  // in this read pass
	struct compact_rows *rows; // borrowed; NULL unless the event is written as compact rows
	struct step *steps;

	uint32_t fast_types; // bit N: the fast path may take a record whose header has type N
	struct field_step *fields;
	size_t step_count, field_count;
	uint32_t min_size;			 // a shorter record is damaged
	uint32_t pid_offset, pid_mask;		 // the mask is 0 if the event has no pid
	const struct event_filter *event_filter; // borrowed; NULL lets every event through
	struct compact_layout compact;
	bool cannot_be_compact; // a sched_switch whose format rules the compact encoding out
	struct buffer literal;
	struct field_step *labelled;
	size_t labelled_count;
	enum label_style label_style;
	struct metadata_field *metadata_fields;
	size_t metadata_field_count;
	struct buffer descriptor; // the bundle field that describes the event, or its extra fields
	struct buffer print_format; // a TracePacket; may be empty
	enum format_state format_state;
	bool needs_strings;    // a field needs printk_formats
	uint64_t output_bound; // the most bytes that one event can take
	char *name;	       // GROUP/NAME
};

enum event_encoding {
	ENCODING_MESSAGE,	 // Perfetto's message if there is one, else self-described
	ENCODING_SELF_DESCRIBED, // whether or not there is a message
	// Self-described for our own reader: any number of fields, each as the kernel stored it.
	ENCODING_VERBATIM,
	ENCODING_KPROBE, // only the name of a probed function
};

static ALWAYS_INLINE uint32_t plan_load_pid(const struct plan *plan, const uint8_t *record,
					    bool big_endian)
{
	return load_u32(record + plan->pid_offset, big_endian) & plan->pid_mask;
}

// What the caller decides about an event's plan.
struct plan_request {
	enum event_encoding encoding;
	bool old_generic;	     // self-described events name their fields in every event
	bool has_symbols;	     // the session has kernel symbols
	const char *kprobe_function; // for ENCODING_KPROBE
	int kprobe_type;	     // KPROBE_EVENT_KPROBE_TYPE_*
	const struct event_filter *event_filter; // NULL, or must outlive the plan
};

void plan_destroy(struct plan *plan); // accepts NULL
