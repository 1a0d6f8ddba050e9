// For commands that ask one thing and exit: connects, calls a method, and blocks until the reply.
#pragma once

#include "base/failure.h"
#include "base/span.h"
#include "ipc/service_socket.h"

struct blocking_call {
	struct service_socket socket;
	const char *port;
	const char *setup_method; // called first, without a reply; may be NULL
	struct span setup_arguments;
	const char *method;
	struct span arguments;
	unsigned timeout_s;
};

// Appends the reply, or all the replies of a stream, which protobuf reads as one merged message.
// Fails as service_socket_connect does, or with -EIO if the call is refused, times out or loses its
// connection.
int blocking_call_run(const struct blocking_call *call, struct buffer *reply, struct failure *err);
