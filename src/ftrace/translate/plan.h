// A plan is all the decisions for one event, made once from its format: flat lists of steps that
// the record encoder runs without looking anything up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "ftrace/translate/field_types.h"
#include "ftrace/translate/number_step.h"

enum {
	PLAN_MAX_EVENT_BYTES = 64 << 20,
	PLAN_USUAL_PID_OFFSET = 4,
	COMM_SIZE = 16,
};

// The commonest fields have an operation of their own, which checks nothing. All of those have a
// tag of one byte. A plan's steps are sorted by operation, and each operation is a loop: on a CPU
// that guards against Spectre, one jump through a table can cost more than three fields.
enum operation {
	OP_WORD, // 64 bits
	OP_INT32,
	OP_UINT32,
	OP_UINT16,
	OP_UINT8,
	OP_DEVICE32,
	OP_POINTER64, // with no symbols to name it
	OP_COMM,      // a string of COMM_SIZE at most
	OP_ANY,	      // the field_step of that index
	OP_EXTRAS,    // the literal and the labelled fields
	OP_END,
};

struct step {
	uint32_t place; // an offset into the record, or an index
	uint8_t operation, tag;
};

// Any other field, through its encoder.
struct field_step {
	struct field_access access;
	uint16_t tag;
	uint8_t tag_size;
	uint64_t failures; // events in which the value could not be carried
	char *name;
	struct buffer label; // what precedes the value of a labelled field
};

// How the fields that carry their own names are written.
enum label_style {
	LABELS_FOLDED, // "name=value" in one last text field
	LABELS_GENERIC // each a GenericFtraceEvent.Field
};

enum metadata_field_kind {
	METADATA_FIELD_TASK,
	METADATA_FIELD_RENAME,
	METADATA_FIELD_DEVICE,
	METADATA_FIELD_INODE,
	METADATA_FIELD_SYSCALL,
	METADATA_FIELD_RESULT
};

// A field, other than common_pid, whose value another data source wants to hear of.
struct metadata_field {
	struct number_step number;
	enum metadata_field_kind kind;
};

enum compact_kind {
	COMPACT_NONE,
	COMPACT_SWITCH,
	COMPACT_WAKING
};

// Where the fields are. The comm is followed by the pid and the prio, of 32 bits each; a format
// that differs is written in full.
struct compact_steps {
	enum compact_kind kind;
	uint32_t comm;
	struct number_step state_or_cpu; // a switch's prev_state, or a waking's target_cpu
	uint32_t flags;			 // of a waking
};

struct compact_rows;
struct event_filter;

struct plan {
	// What every event needs comes first, to share a cache line.
	uint32_t usual_types; // a bit for each type of record header that needs no further check
	uint32_t tag;	      // of the event's message in FtraceEvent: its bytes, little-endian
	uint8_t tag_size;
	bool used;		   // by the bundle being built
	bool wants_metadata;	   // in this pass
	struct compact_rows *rows; // where it goes instead, if it is written compactly
	struct step *steps;

	struct field_step *fields;
	size_t step_count, field_count;
	uint32_t min_size;			 // of a record
	uint32_t pid_offset, pid_mask;		 // the mask is 0 if the event has no pid
	const struct event_filter *event_filter; // borrowed; NULL lets every event through
	struct compact_steps compact;
	bool compact_unfit;    // a sched_switch whose format rules the compact encoding out
	struct buffer literal; // fields that are the same in every event
	struct field_step *labelled;
	size_t labelled_count;
	enum label_style label_style;
	struct metadata_field *metadata_fields;
	size_t metadata_field_count;
	struct buffer descriptor; // the bundle field that describes a self-described event
	bool needs_strings;
	bool ever_used;
	uint64_t output_bound;	 // for one event
	char *name;		 // GROUP/NAME
	struct strings left_out; // fields that the message has no place for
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

struct plan_request {
	enum event_encoding encoding;
	bool old_generic; // self-described events name their fields in every event
	bool has_symbols;
	bool names_call_sites; // also of fields that hold an address in a plain long
	const char *kprobe_function;
	int kprobe_type; // KPROBE_EVENT_KPROBE_TYPE_*
	const struct event_filter *event_filter;
};

void plan_destroy(struct plan *plan); // accepts NULL
