// Turns a thread's registers and a copy of its stack into frames. No word of the stack gets into a
// frame unless it is an address in the process's code.
#pragma once

#include "stacks/processes.h"

enum {
	STACK_MAX_FRAMES = 512
};

struct stack_frame {
	struct code_file *file;
	uint64_t address; // the file's own; for a caller, one less than the return address
	const char *name; // may be NULL
};

// The frames last until the files are trimmed.
struct stack {
	struct stack_frame frames[STACK_MAX_FRAMES]; // the innermost first
	size_t count;
	int error; // a PROFILING_UNWIND_ERROR_* if the outer frames are missing, and else 0
};

// Appends the frames of user space. With `by_frame_pointer`, the files' rules are not used.
void unwind(struct processes *all, struct process *process, struct registers registers,
	    struct span copy, bool by_frame_pointer, struct stack *stack);
// Appends one frame that the kernel has found. False if the process has no code there.
bool unwind_add_frame(struct processes *all, struct process *process, uint64_t address,
		      bool is_return, struct stack *stack);
