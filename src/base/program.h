// Runs another program, or a function of ours, to its end in a child process. No shell takes part,
// so an argument stays one argument.
#pragma once

#include "base/buffer.h"
#include "base/failure.h"
#include "base/string_list.h"

enum {
	PROGRAM_TIMEOUT_S = 20,	       // then it is killed
	PROGRAM_MAX_OUTPUT = 64 << 10, // the rest is dropped
	PROGRAM_CALL_TIMEOUT_S = 300,
};

// `arguments` start with its name. What it writes to `captured_fd`, 1 or 2, is appended to
// `output`. Fails unless it exits with status 0. If the calling job is cancelled, it is killed.
int program_run(const char *path, const struct strings *arguments, int captured_fd,
		struct buffer *output, struct failure *err);

// For work that a damaged file can make crash, hang or use up memory. What the function appends to
// its buffer is appended to `reply`; nothing else that it changes in memory comes back. Fails
// unless it returns. `title` is the subject of the message.
int program_call(const char *title, void (*function)(void *context, struct buffer *reply),
		 void *context, struct buffer *reply, struct failure *err);
// For a child of fork that does such work. It gets default signals, loses its parent's other
// descriptors, leaves no core file, and is the process to end if memory runs out.
void program_set_up_child(const int *kept_fds, size_t count);
