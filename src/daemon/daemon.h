// The main loop of a long-running command, and its handling of signals.
#pragma once

#include <uv.h>

#include "output/output.h"

// What to do on each signal. The functions run in the loop, and each may be NULL.
struct daemon_actions {
	// SIGTERM and SIGINT. The default stops the loop.
	void (*on_end)(void *context);
	// SIGHUP. The default treats it like SIGTERM, unless it was already ignored, as under
	// nohup.
	void (*on_hangup)(void *context);
	void (*on_user)(void *context);	 // SIGUSR1
	void (*on_child)(void *context); // SIGCHLD
	void *context;
};

// Blocks those signals, so that any that arrive stay pending until daemon_run.
void daemon_hold_signals(void);

// Calls output_open_trace, and holds the signals, so that none leaves a temporary file behind.
// While a pipe waits for its reader, they still end the program.
int daemon_open_trace(struct output *output, const char *path,
		      const struct trace_encoding *encoding, struct failure *err);
// Runs the loop until it is stopped. The signals are blocked again afterwards, so that they cannot
// cut the cleanup short.
void daemon_run(uv_loop_t *loop, const struct daemon_actions *actions);
