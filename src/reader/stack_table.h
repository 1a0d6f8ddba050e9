// The distinct stacks of a trace's samples, as a tree of frames. Texts, frames and stacks are
// numbered from 1, and 0 means none.
#pragma once

#include "base/string_table.h"

enum {
	STACK_TABLE_MAX_BYTES = 256 << 20
};

// The outermost frame of a stack that is cut.
#define CUT_FRAME_NAME "[cut]"

struct frame {
	uint64_t address;			   // in the file
	uint32_t function, file, build_id, source; // texts; the build id is binary
	uint32_t line;
	uint32_t is_inlined; // into the next frame
};

// A stack is its innermost frame, and the stack of its caller.
struct stack_node {
	uint32_t frame, caller;
};

// A zeroed struct is empty.
struct stack_table {
	struct string_table texts, frames, nodes;
	// The AddressSymbols of a ModuleSymbols: from the number of a build id and an address to
	// the message, as a text.
	struct string_table places;
	struct map symbols;
	bool is_full;
};

void stack_table_deinit(struct stack_table *table);

// Past the limit, these return 0 and set `is_full`. An empty text is 0 too.
uint32_t stack_table_add_text(struct stack_table *table, struct span text);
// Adds a frame inside `caller`, or the inlined frames that the trace's symbols have for it.
uint32_t stack_table_push(struct stack_table *table, uint32_t caller, struct frame frame);
// Takes a ModuleSymbols.
void stack_table_add_symbols(struct stack_table *table, struct span module);

// The text is valid until the table changes.
struct span stack_table_text(const struct stack_table *table, uint32_t number);
struct frame stack_table_frame(const struct stack_table *table, uint32_t number);
struct stack_node stack_table_node(const struct stack_table *table, uint32_t number);

bool stack_table_is_in_kernel(const struct stack_table *table, struct frame frame);
// The last part of the file's path.
struct span stack_table_file_name(const struct stack_table *table, struct frame frame);
// Appends the function's name, or for want of one, the file's in brackets.
void stack_table_append_label(const struct stack_table *table, struct frame frame,
			      struct buffer *out);
