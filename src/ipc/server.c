#include "ipc/server.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "wire/message.h"
#include "wire/reader.h"

#define NO_RELAYS "this service takes no relayed machines"

enum {
	SERVICE_ID = 1,
	// The kernel doubles this. The socket then takes a whole step of a read, which saves
	// copying the rest into the backlog.
	TRUSTED_SEND_BUFFER = 208 << 10,
	UNTRUSTED_MAX_BACKLOG = 512 << 10,
	ACCEPT_RETRY_MS = 100
};

struct server_listener {
	struct listener listener;
	struct watch *watch;
	struct server *server;
	struct server_listener *next;
};

struct server {
	uv_loop_t *loop;
	const struct port *port;
	void *context;
	struct server_listener *listeners;
	struct timer *retry_timer;
	struct peer *peers;
};

// A NULL message makes the reply a failure.
static void send_reply(struct peer *peer, const struct pending_reply *pending_reply,
		       const struct span *message, bool has_more, int fd)
{
	if (!pending_reply->is_open)
		return;
	Pb__IPCFrame__InvokeMethodReply reply = PB__IPCFRAME__INVOKE_METHOD_REPLY__INIT;
	PB_SET(&reply, success, message != NULL);
	PB_SET(&reply, has_more, has_more);
	if (message)
		PB_SET(&reply, reply_proto, message_bytes(*message));
	Pb__IPCFrame frame = PB__IPCFRAME__INIT;
	PB_SET(&frame, request_id, pending_reply->request_id);
	frame.msg_invoke_method_reply = &reply;
	channel_send(peer->channel, &frame, fd);
}

void peer_reply(struct peer *peer, struct pending_reply *pending_reply, struct span message)
{
	send_reply(peer, pending_reply, &message, false, -1);
	pending_reply->is_open = false;
}

void peer_refuse(struct peer *peer, struct pending_reply *pending_reply)
{
	send_reply(peer, pending_reply, NULL, false, -1);
	pending_reply->is_open = false;
}

void peer_stream(struct peer *peer, const struct pending_reply *pending_reply, struct span message,
		 int fd)
{
	send_reply(peer, pending_reply, &message, true, fd);
}

bool peer_is_trusted(const struct peer *peer)
{
	return !peer->is_remote && (peer->uid == 0 || peer->uid == geteuid());
}

static void send_error(struct peer *peer, uint64_t request_id, const char *text)
{
	Pb__IPCFrame__RequestError error = PB__IPCFRAME__REQUEST_ERROR__INIT;
	error.error = (char *)text;
	Pb__IPCFrame frame = PB__IPCFRAME__INIT;
	PB_SET(&frame, request_id, request_id);
	frame.msg_request_error = &error;
	channel_send(peer->channel, &frame, -1);
}

static void bind_service(struct peer *peer, uint64_t request_id, const char *name)
{
	const struct port *port = peer->server->port;
	AUTO_FREE Pb__IPCFrame__BindServiceReply__MethodInfo *methods =
		xcalloc(port->method_count, sizeof(*methods));
	AUTO_FREE Pb__IPCFrame__BindServiceReply__MethodInfo **pointers =
		xcalloc(port->method_count, sizeof(void *));
	for (size_t i = 0; i < port->method_count; i++) {
		pointers[i] = &methods[i];
		pb__ipcframe__bind_service_reply__method_info__init(&methods[i]);
		PB_SET(&methods[i], id, (uint32_t)i + 1);
		methods[i].name = (char *)port->methods[i].name;
	}
	Pb__IPCFrame__BindServiceReply reply = PB__IPCFRAME__BIND_SERVICE_REPLY__INIT;
	PB_SET(&reply, success, name && text_equal(name, port->name));
	if (reply.success) {
		PB_SET(&reply, service_id, SERVICE_ID);
		reply.methods = pointers;
		reply.n_methods = port->method_count;
	}
	Pb__IPCFrame frame = PB__IPCFRAME__INIT;
	PB_SET(&frame, request_id, request_id);
	frame.msg_bind_service_reply = &reply;
	channel_send(peer->channel, &frame, -1);
}

static void invoke(struct peer *peer, uint64_t request_id, const Pb__IPCFrame__InvokeMethod *call)
{
	const struct port *port = peer->server->port;
	struct span arguments = { call->args_proto.data, call->args_proto.len };
	if (call->service_id != SERVICE_ID || !call->method_id ||
	    call->method_id > port->method_count || !wire_is_whole(arguments))
		peer_refuse(peer, &(struct pending_reply){ request_id, true });
	else
		port->methods[call->method_id - 1].call(
			peer->state, arguments,
			(struct pending_reply){ request_id, !call->drop_reply });
}

static void on_frame(void *context, const Pb__IPCFrame *frame)
{
	struct peer *peer = context;
	if (peer->is_relayed) {
		// Another machine's events would pass for this one's. The refusal waits for the
		// frame after the identity, because a client expects no answer before it has asked
		// to bind.
		if (frame->msg_bind_service)
			send_error(peer, 0,
				   NO_RELAYS "; upstream's traced --enable-relay-endpoint does");
		channel_abort(peer->channel, NO_RELAYS);
		return;
	}
	if (frame->msg_invoke_method)
		invoke(peer, frame->request_id, frame->msg_invoke_method);
	else if (frame->msg_bind_service)
		bind_service(peer, frame->request_id, frame->msg_bind_service->service_name);
	else if (frame->has_set_peer_identity)
		peer->is_relayed = peer->is_remote; // a local peer's claim is ignored
	else
		send_error(peer, frame->request_id, "unknown request");
}

static void drop_peer(struct peer *peer)
{
	UNLINK(peer->server->peers, peer);
	peer->server->port->on_disconnect(peer->state);
	channel_destroy(peer->channel);
	free(peer);
}

static void on_closed(void *context, const char *reason)
{
	struct peer *peer = context;
	if (!text_equal(reason, CHANNEL_PEER_GONE))
		log_peer_warning("%s: dropped pid %d of user %u: %s", peer->server->port->name,
				 (int)peer->pid, (unsigned)peer->uid, reason);
	drop_peer(peer);
}

static void on_drained(void *context)
{
	struct peer *peer = context;
	if (peer->server->port->on_drained)
		peer->server->port->on_drained(peer->state);
}

// Fills in the peer's credentials, and returns its group.
static gid_t identify(struct peer *peer, int fd)
{
	int domain = 0;
	struct ucred who;
	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof(domain) });
	socklen_t size = sizeof(who);
	peer->is_remote =
		domain != AF_UNIX || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &size) < 0;
	if (peer->is_remote) {
		who = (struct ucred){ 0, PEER_UNKNOWN_UID, PEER_UNKNOWN_UID };
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	}
	peer->pid = who.pid;
	peer->uid = who.uid;
	return who.gid;
}

static int check_room(const struct server *server, const struct peer *peer, struct failure *err)
{
	size_t all = 0, untrusted = 0, same_user = 0;
	for (const struct peer *other = server->peers; other; other = other->next) {
		all++;
		if (!peer_is_trusted(other))
			untrusted++;
		if (other->uid == peer->uid)
			same_user++;
	}
	// A quarter is kept for root and our own user, whom others must not be able to lock out.
	size_t most = server->port->max_peers;
	if (all >= most || (!peer_is_trusted(peer) && untrusted >= most - most / 4))
		return refuse(err, "the limit of %zu connections is reached", most);
	if (!peer_is_trusted(peer) && same_user >= server->port->max_peers_per_user)
		return refuse(err, "the limit of %zu connections for one user is reached",
			      server->port->max_peers_per_user);
	return 0;
}

// Takes the socket. `listener` is NULL for one that was connected already.
static void accept_peer(struct server *server, int fd, const struct listener *listener, pid_t pid)
{
	AUTO_FREE struct peer *peer = xmalloc(sizeof(*peer));
	*peer = (struct peer){ .server = server, .next = server->peers };
	gid_t group = identify(peer, fd);
	if (pid)
		peer->pid = pid;
	peer->channel =
		channel_create(server->loop, fd,
			       (struct channel_handler){ on_frame, on_closed, peer, on_drained });
	if (!peer->channel)
		return;

	struct failure err;
	int result;
	if (listener && !listener_admits(listener, peer->uid, group))
		result = refuse(&err, "this user may not use the socket");
	else
		result = check_room(server, peer, &err);
	if (result < 0) {
		log_peer_warning("%s: refused pid %d of user %u: %s", server->port->name,
				 (int)peer->pid, (unsigned)peer->uid, err.message);
		send_error(peer, 0, err.message);
		channel_destroy(peer->channel);
		return;
	}
	if (peer_is_trusted(peer))
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ TRUSTED_SEND_BUFFER }, sizeof(int));
	else
		channel_limit_backlog(peer->channel, UNTRUSTED_MAX_BACKLOG);
	peer->state = server->port->on_connect(server->context, peer);
	server->peers = TAKE_PTR(peer);
}

static void on_acceptable(void *context, int events)
{
	(void)events;
	struct server_listener *entry = context;
	int fd = accept4(entry->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd >= 0) {
		accept_peer(entry->server, fd, &entry->listener, 0);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		log_peer_warning("cannot accept a connection: %s", strerror(errno));
		// The socket stays readable, so the loop would spin unless we paused.
		watch_set(entry->watch, 0);
		timer_start(entry->server->retry_timer, ACCEPT_RETRY_MS);
	}
}

static void start_accepting(void *context)
{
	struct server *server = context;
	FOR_EACH_LINKED(entry, server->listeners)
		if (entry->watch)
			watch_set(entry->watch, UV_READABLE);
}

struct server *server_create(uv_loop_t *loop, const struct port *port, void *context)
{
	struct server *server = xmalloc(sizeof(*server));
	*server =
		(struct server){ .loop = loop,
				 .port = port,
				 .context = context,
				 .retry_timer = loop_timer_create(loop, start_accepting, server) };
	return server;
}

void server_destroy(struct server *server)
{
	if (!server)
		return;
	FOR_EACH_LINKED(entry, server->listeners) {
		watch_destroy(entry->watch);
		listener_close(&entry->listener);
		free(entry);
	}
	FOR_EACH_LINKED(peer, server->peers)
		drop_peer(peer);
	loop_timer_destroy(server->retry_timer);
	free(server);
}

void server_listen(struct server *server, struct listener *listener)
{
	struct server_listener *entry = xmalloc(sizeof(*entry));
	*entry = (struct server_listener){
		.listener = *listener,
		.watch = watch_create(server->loop, listener->fd, on_acceptable, entry),
		.server = server,
		.next = server->listeners,
	};
	*listener = (struct listener){ .fd = -1 };
	server->listeners = entry;
	start_accepting(server);
}

void server_adopt(struct server *server, int connected_fd, pid_t pid)
{
	accept_peer(server, connected_fd, NULL, pid);
}
