// Runs another program to its end. No shell takes part, so an argument stays one argument.
#pragma once

#include "base/buffer.h"
#include "base/failure.h"
#include "base/string_list.h"

enum {
	PROGRAM_TIMEOUT_S = 20,	       // then it is killed
	PROGRAM_MAX_OUTPUT = 64 << 10, // the rest is dropped
};

// `arguments` start with its name. What it writes to `captured_fd`, 1 or 2, is appended to
// `output`. Fails unless it exits with status 0. If the calling job is cancelled, it is killed.
int program_run(const char *path, const struct strings *arguments, int captured_fd,
		struct buffer *output, struct failure *err);
