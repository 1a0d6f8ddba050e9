// The command of `record -- COMMAND`. Its process is forked before the recording starts, so that
// the kernel can filter by its pid. The process waits until it is released, and only then calls
// exec.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/failure.h"

// A zeroed struct stands for no command.
struct workload {
	pid_t pid;
	const char *name;
	int fd; // a socket to the waiting process; -1 once that has been released
	bool has_exited;
	int status; // as from waitpid
};

// Forks the process. `argv` is borrowed. With `keep_off_stdout`, the command's standard output goes
// to standard error.
int workload_prepare(struct workload *workload, char **argv, bool keep_off_stdout,
		     struct failure *err);
// A process that was never released exits without running the command. Any other is left alone.
void workload_deinit(struct workload *workload);

// Lets the command run, and waits for the outcome of its exec.
int workload_release(struct workload *workload, struct failure *err);

// Reaps the process without waiting. True once it has exited.
bool workload_poll(struct workload *workload);
