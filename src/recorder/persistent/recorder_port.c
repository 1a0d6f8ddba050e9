#include "recorder/persistent/recorder_port.h"

#include "base/cleanup.h"
#include "base/loop.h"
#include "base/text.h"
#include "ipc/address.h"
#include "recorder/persistent/flight_recorder.h"
#include "recorder/persistent/standing_session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_CALLERS = 64,
	MAX_CALLERS_PER_USER = 16,
	// Status waits this long for fresh figures, and then says who has not answered.
	REFRESH_TIMEOUT_MS = 4000,
	REFRESH_CHECK_MS = 2,
};

// The state of one connection. It outlives the connection while it waits for a snapshot.
struct caller {
	struct standing_environment *environment;
	struct peer *peer;		    // NULL once the peer has disconnected
	struct pending_reply pending_reply; // to the Snapshot call
	bool is_waiting;		    // for a snapshot
	struct pending_reply status_reply;
	struct timer *status_timer;
	uint64_t status_deadline_ms;
};

char *recorder_port_socket_name(const char *consumer_socket)
{
	if (!address_is_local(consumer_socket))
		return NULL;
	return xasprintf("%s-recorder", consumer_socket);
}

// Streams one reply for each session, once all are fresh or the time is over.
static void answer_status(void *state)
{
	struct caller *caller = state;
	struct standing_environment *environment = caller->environment;
	FOR_EACH_LINKED(session, environment->sessions) {
		if (!standing_session_is_fresh(session) &&
		    uv_now(environment->loop) < caller->status_deadline_ms) {
			timer_start(caller->status_timer, REFRESH_CHECK_MS);
			return;
		}
	}
	FOR_EACH_LINKED(session, environment->sessions) {
		AUTO(buffer_deinit) struct buffer reply = { 0 };
		size_t begun = wire_begin(&reply, STATUS_RESPONSE_SESSION);
		standing_session_describe(session, &reply);
		wire_end(&reply, begun);
		peer_stream(caller->peer, &caller->status_reply, span_of(&reply), -1);
	}
	peer_reply(caller->peer, &caller->status_reply, NO_BYTES);
}

static void status(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct caller *caller = state;
	if (caller->status_reply.is_open) {
		peer_refuse(caller->peer, &pending_reply);
		return;
	}
	caller->status_reply = pending_reply;
	caller->status_deadline_ms = 0;
	if (!wire_get_uint(arguments, STATUS_REQUEST_IS_QUICK)) {
		caller->status_deadline_ms = uv_now(caller->environment->loop) + REFRESH_TIMEOUT_MS;
		FOR_EACH_LINKED(session, caller->environment->sessions)
			standing_session_refresh(session);
	}
	answer_status(caller);
}

static void on_saved(void *context, const struct snapshot_result *result)
{
	struct caller *caller = context;
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&reply, SNAPSHOT_RESPONSE_PATH, or_empty(result->path));
	wire_string(&reply, SNAPSHOT_RESPONSE_ERROR, or_empty(result->error));
	if (result->verdict)
		verdict_encode(result->verdict, SNAPSHOT_RESPONSE_VERDICT, &reply);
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
	FOR_EACH_LINKED(session, caller->environment->sessions) {
		if (session->mode == &flight_recorder_mode && !session->is_ending &&
		    text_equal(session->plan->message->name, name)) {
			flight_recorder_save(session, "traceferry snapshot", on_saved, caller);
			return;
		}
	}
	on_saved(caller, &(struct snapshot_result){ .error = "no flight recorder has that name" });
}

static void *on_connect(void *context, struct peer *peer)
{
	struct caller *caller = xmalloc(sizeof(*caller));
	*caller = (struct caller){ .environment = context, .peer = peer };
	caller->status_timer = loop_timer_create(caller->environment->loop, answer_status, caller);
	return caller;
}

static void on_disconnect(void *state)
{
	struct caller *caller = state;
	caller->peer = NULL;
	loop_timer_destroy(caller->status_timer);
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

struct server *recorder_port_create(struct standing_environment *environment)
{
	return server_create(environment->loop, &port, environment);
}
