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

// One connection. The server owns it, and frees it after the port's on_disconnect.
struct peer {
	uid_t uid;
	pid_t pid;	 // 0 if unknown
	bool is_remote;	 // the kernel gives no credentials for it
	bool is_relayed; // it has said that it is another machine, which is refused
	struct channel *channel;

	// For server.c alone.
	struct server *server;
	void *state;
	struct peer *next;
};

// A call that can be answered, now or later. Replies are dropped unless it is open: if it is
// zeroed, if its last reply has been sent, or if the caller wants none.
struct pending_reply {
	uint64_t request_id;
	bool is_open;
};

struct port_method {
	const char *name;
	// The arguments are borrowed, and their top-level fields have been checked to be whole.
	void (*call)(void *state, struct span arguments, struct pending_reply pending_reply);
};

struct port {
	const char *name;
	const struct port_method *methods; // ids count from 1
	size_t method_count;
	size_t max_peers;
	size_t max_peers_per_user; // for all but root and our own user

	// Returns the peer's state, which the methods and the other two callbacks are given.
	void *(*on_connect)(void *context, struct peer *peer);
	void (*on_disconnect)(void *state);
	void (*on_drained)(void *state); // the peer has taken its backlog; may be NULL
};

struct server *server_create(uv_loop_t *loop, const struct port *port, void *context);
// Disconnects every peer, and closes the listeners.
void server_destroy(struct server *server); // accepts NULL
// These two take over the listener or the socket.
void server_listen(struct server *server, struct listener *listener);
// The kernel names the process that made a pair of sockets, so `pid` gives the peer unless it is 0.
void server_adopt(struct server *server, int connected_fd, pid_t pid);

bool peer_is_trusted(const struct peer *peer); // a local process of root or of our own user

// The last reply to a call, as a success or as a failure. Both close the pending reply.
void peer_reply(struct peer *peer, struct pending_reply *pending_reply, struct span message);
void peer_refuse(struct peer *peer, struct pending_reply *pending_reply);
// A reply that more will follow. `fd` is borrowed, or -1.
void peer_stream(struct peer *peer, const struct pending_reply *pending_reply, struct span message,
		 int fd);
