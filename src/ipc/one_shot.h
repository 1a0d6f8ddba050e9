// For commands that ask one thing and leave: connects, calls, and waits for the answer.
#pragma once

#include "base/failure.h"
#include "base/span.h"
#include "ipc/service_socket.h"

struct one_shot {
	struct service_socket socket;
	const char *port;
	const char *greeting; // a method to call first; may be NULL
	struct span greeting_arguments;
	const char *method;
	struct span arguments;
	unsigned timeout_s;
};

// Appends the reply, or all the replies of a stream, which protobuf reads as their merger.
int one_shot_call(const struct one_shot *call, struct buffer *reply, struct failure *err);
