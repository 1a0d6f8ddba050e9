// Calls the methods of one port of a trace service, by name. A client first binds to the port,
// which tells it the methods' ids.
#pragma once

#include <stdbool.h>

#include "base/failure.h"
#include "base/span.h"
#include "ipc/channel.h"

// The reason that on_closed gives when the service refuses to bind.
#define CLIENT_NO_SUCH_PORT "it is not the socket of this port"

struct client;

struct client_handler {
	void (*on_bound)(void *context); // calls can be made from now on
	// The last call. It may destroy the client; no other callback may.
	void (*on_closed)(void *context, const char *reason);
	void *context;
};

struct reply {
	bool success;
	bool has_more;	     // more replies to the same call follow
	struct span message; // valid only during the handler's call
};

// The context is that of the client_handler.
typedef void reply_handler(void *context, const struct reply *reply);

// Takes the socket, which is connected and non-blocking, even on failure.
int client_create(struct client **out, uv_loop_t *loop, int fd, const char *port,
		  struct client_handler handler, struct failure *err);
void client_destroy(struct client *client); // accepts NULL

// `arguments` is a protobuf-c message, or NULL for none. Without on_reply, no reply is asked for.
// False if the service has no such method.
bool client_call(struct client *client, const char *method, const void *arguments,
		 reply_handler *on_reply);
// The same, with arguments that are encoded already.
bool client_call_bytes(struct client *client, const char *method, struct span arguments,
		       reply_handler *on_reply);

// The same, and passes a descriptor unless it is -1. That is borrowed.
bool client_call_with_fd(struct client *client, const char *method, struct span arguments, int fd,
			 reply_handler *on_reply);
struct channel *client_channel(struct client *client);
