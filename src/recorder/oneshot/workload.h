// The command of `record -- COMMAND`. Its process exists before the recording starts, so that the
// kernel can filter by it, and waits to be released.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/failure.h"

struct workload {
	pid_t pid; // 0 for no command
	const char *name;
	int fd; // the child runs when it reads a byte here, and answers with an errno if it cannot
	bool has_exited;
	int status; // as from waitpid
};

// `argv` is borrowed. With `keep_off_stdout`, the command's output goes to standard error.
int workload_prepare(struct workload *workload, char **argv, bool keep_off_stdout,
		     struct failure *err);
int workload_release(struct workload *workload, struct failure *err);
// True once it has exited.
bool workload_poll(struct workload *workload);
// One that was not released exits without running; one that was is left alone.
void workload_deinit(struct workload *workload);
