// Asks a service, ours or upstream's, for its producers and sessions.
#pragma once

#include "ipc/blocking_call.h"

// Appends a TracingServiceState. Blocks, and fails as blocking_call_run does.
int service_state_fetch(struct service_socket socket, struct buffer *state, struct failure *err);
