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

// Runs the program at `path`; `arguments` start with its name. What it writes to `captured_fd`, 1
// or 2, is appended to `output`. Fails unless it exits with status 0. The program is killed if the
// calling job is cancelled.
int program_run(const char *path, const struct strings *arguments, int captured_fd,
		struct buffer *output, struct failure *err);

// Calls the function in a child process, for work that a damaged file can make crash, hang or use
// up memory. What the function appends to its buffer is appended to `reply`; nothing else that it
// changes in memory comes back. Fails unless the function returns. `title` names the child in the
// failure's message.
int program_call(const char *title, void (*function)(void *context, struct buffer *reply),
		 void *context, struct buffer *reply, struct failure *err);
// Prepares a child of fork for such work. The child gets default signals, closes the close-on-exec
// descriptors other than `kept_fds`, leaves no core file, and is the OOM killer's first choice.
void program_set_up_child(const int *kept_fds, size_t count);
