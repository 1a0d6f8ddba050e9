#include "recorder/persistent/recorder_port.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ipc/address.h"
#include "recorder/persistent/flight_recorder.h"
#include "recorder/persistent/standing_session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_CALLERS = 64,
	MAX_CALLERS_PER_USER = 16
};

// The state of one connection. It outlives the connection while it waits for a snapshot.
struct caller {
	struct standing_session **sessions;
	struct peer *peer;		    // NULL once the peer has disconnected
	struct pending_reply pending_reply; // to the Snapshot call
	bool is_waiting;		    // for a snapshot
};

char *recorder_port_socket_name(const char *consumer_socket)
{
	if (!address_is_local(consumer_socket))
		return NULL;
	return xasprintf("%s-recorder", consumer_socket);
}

// Streams one reply for each session.
static void status(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	struct caller *caller = state;
	FOR_EACH_LINKED(session, *caller->sessions) {
		AUTO(buffer_deinit) struct buffer reply = { 0 };
		size_t begun = wire_begin(&reply, STATUS_RESPONSE_SESSION);
		standing_session_describe(session, &reply);
		wire_end(&reply, begun);
		peer_stream(caller->peer, &pending_reply, span_of(&reply), -1);
	}
	peer_reply(caller->peer, &pending_reply, NO_BYTES);
}

static void on_saved(void *context, const char *path, const char *error)
{
	struct caller *caller = context;
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&reply, SNAPSHOT_RESPONSE_PATH, or_empty(path));
	wire_string(&reply, SNAPSHOT_RESPONSE_ERROR, or_empty(error));
	caller->is_waiting = false;
	if (caller->peer)
		peer_reply(caller->peer, &caller->pending_reply, span_of(&reply));
	else
		free(caller);
}

// Replies when the file is written. A caller can wait for only one snapshot at a time.
static void snapshot(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct caller *caller = state;
	if (caller->is_waiting) {
		peer_refuse(caller->peer, &pending_reply);
		return;
	}
	caller->pending_reply = pending_reply;
	caller->is_waiting = true;
	AUTO_FREE char *name = wire_get_string(arguments, SNAPSHOT_REQUEST_NAME);
	FOR_EACH_LINKED(session, *caller->sessions) {
		if (session->mode == &flight_recorder_mode && !session->is_ending &&
		    text_equal(session->plan->message->name, name)) {
			flight_recorder_save(session, "traceferry snapshot", on_saved, caller);
			return;
		}
	}
	on_saved(caller, NULL, "no flight recorder has that name");
}

static void *on_connect(void *context, struct peer *peer)
{
	struct caller *caller = xmalloc(sizeof(*caller));
	*caller = (struct caller){ .sessions = context, .peer = peer };
	return caller;
}

static void on_disconnect(void *state)
{
	struct caller *caller = state;
	caller->peer = NULL;
	if (!caller->is_waiting)
		free(caller);
}

static const struct port_method methods[] = { { "Status", status }, { "Snapshot", snapshot } };

static const struct port port = {
	.name = RECORDER_PORT,
	.methods = methods,
	.method_count = ARRAY_SIZE(methods),
	.max_peers = MAX_CALLERS,
	.max_peers_per_user = MAX_CALLERS_PER_USER,
	.on_connect = on_connect,
	.on_disconnect = on_disconnect,
};

struct server *recorder_port_create(uv_loop_t *loop, struct standing_session **sessions)
{
	return server_create(loop, &port, sessions);
}
