// Serves one port: accepts its connections, and hands their calls to a table of methods.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "base/span.h"
#include "ipc/channel.h"
#include "ipc/listener.h"

// A peer over TCP or vsock has no identity, and gets that of "nobody".
enum {
	PEER_UNKNOWN_UID = 65534
};

struct server;

struct peer {
	uid_t uid;
	pid_t pid; // 0 if unknown
	bool is_remote, is_relayed;
	struct channel *channel;

	struct server *server;
	void *state;
	struct peer *next;
};

// The right to answer a call, now or later. A zeroed one, or one whose caller wants no answer,
// swallows replies.
struct pending_reply {
	uint64_t request_id;
	bool is_open;
};

struct port_method {
	const char *name;
	// The arguments' top-level fields are known to be whole.
	void (*call)(void *state, struct span arguments, struct pending_reply pending_reply);
};

struct port {
	const char *name;
	const struct port_method *methods; // ids count from 1
	size_t method_count;
	size_t max_peers;
	size_t max_peers_per_user; // for all but root and our own user

	void *(*on_connect)(void *context, struct peer *peer); // gives the state
	void (*on_disconnect)(void *state);
	void (*on_drained)(void *state); // the peer has taken its backlog; may be NULL
};

struct server *server_create(uv_loop_t *loop, const struct port *port, void *context);
// Disconnects every peer, and closes the listeners.
void server_destroy(struct server *server); // accepts NULL
// Both take over what they are given.
void server_listen(struct server *server, struct listener *listener);
void server_adopt(struct server *server, int connected_fd);

bool peer_is_trusted(const struct peer *peer); // root, or our own user

// The last reply to a call, which closes the ticket.
void peer_reply(struct peer *peer, struct pending_reply *pending_reply, struct span message);
void peer_refuse(struct peer *peer, struct pending_reply *pending_reply);
// One reply of a stream. `fd` is borrowed, or -1.
void peer_stream(struct peer *peer, const struct pending_reply *pending_reply, struct span message,
		 int fd);
