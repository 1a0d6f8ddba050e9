// What every long-running command needs from its process.
#pragma once

#include <uv.h>

#include "base/failure.h"

// Goes on in a detached child. The parent prints the child's pid and exits.
int daemon_detach(struct failure *err);

// Writes "1" to the descriptor that the environment variable names, if any, and closes it.
void daemon_notify(const char *variable);

// Runs the loop until SIGTERM, SIGINT or SIGHUP. From then on they are ignored, so that tidying up
// is not cut short.
void daemon_run(uv_loop_t *loop);
