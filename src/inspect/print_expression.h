// The arguments of a kernel's print format, which are expressions in C:
//
//   REC->flags ? __print_flags(REC->flags & 0xff, "|", { 1, "READ" }, { 2, "WRITE" }) : "none"
//
// They are parsed into a tree, which is evaluated for each event. Whatever is not understood, such
// as a call or an enum that the kernel has left unresolved, makes only its own argument unknown.
#pragma once

#include "base/buffer.h"
#include "reader/event.h"

// Set the first member, and zero the rest.
struct expressions {
	unsigned kernel_version; // see task_states.h
	struct expression_node *nodes;
	struct table_entry *entries;
	size_t node_count, entry_count;
	struct buffer texts; // each with its NUL
};

struct expression {
	uint32_t root;	 // 0 if it is unknown
	int field;	 // the index of the event's field that it is mainly about, or -1
	bool is_text;	 // else it is a number
	bool is_field;	 // it is only that field, or an element of it, perhaps cast
	bool has_table;	 // of flags or of symbols
	bool is_look_up; // it only looks that field up in a table
};

void expressions_deinit(struct expressions *all);

// Parses the argument at *text, and moves *text to the comma after it, or to the end.
struct expression expression_parse(struct expressions *all, const struct event_type *type,
				   const char **text);

// Appends a text, or a number as a character. Returns false, perhaps after a part, if the event
// lacks a field, or a table of symbols lacks the value.
bool expression_append(const struct expressions *all, const struct expression *expression,
		       const struct event *event, struct buffer *out);
