#include "recorder/persistent/recorder_port.h"

#include "base/cleanup.h"
#include "base/loop.h"
#include "base/text.h"
#include "ipc/address.h"
#include "ipc/service_state.h"
#include "recorder/persistent/continuous.h"
#include "recorder/persistent/flight_recorder.h"
#include "recorder/persistent/session_status.h"
#include "recorder/persistent/status_config.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_CALLERS = 64,
	MAX_CALLERS_PER_USER = 16,
	// Status waits this long for fresh figures, and then says who has not answered.
	REFRESH_TIMEOUT_MS = 4000,
	CONTROL_TIMEOUT_MS = 80000, // below systemd's for a reload
	FIRST_CHECK_MS = 2,
	MAX_PART_BYTES = 32 << 10,
};

// One connection, which has one call at a time. A call that takes time either polls its `check`
// function, or holds the caller until a callback comes. A held caller outlives its connection.
struct caller {
	struct recorder_port *port;
	struct peer *peer; // NULL once the peer has disconnected
	bool is_held;	   // by a snapshot or a job
	struct pending_reply pending_reply;
	struct buffer arguments, reply;
	char *name; // of the session

	// Replies and returns true once the call's work is done, and in any case if it `is_late`.
	bool (*check)(struct caller *caller, bool is_late);
	struct timer *timer;
	uint64_t begun_ms, timeout_ms;
	uint64_t awaited;	 // the number of the reload or the rotation
	bool wants_on;		 // of a Start or a Stop
	uint64_t finished_count; // of the session's files, before a rotation
};

char *recorder_port_socket_name(const char *consumer_socket, const char *suffix)
{
	return address_is_local(consumer_socket) ? xasprintf("%s%s", consumer_socket, suffix)
						 : NULL;
}

static void destroy_caller(struct caller *caller)
{
	buffer_deinit(&caller->arguments);
	buffer_deinit(&caller->reply);
	free(caller->name);
	free(caller);
}

// Ends the hold. If the peer has gone meanwhile, it destroys the caller and returns false.
static bool release_caller(struct caller *caller)
{
	caller->is_held = false;
	if (caller->peer)
		return true;
	destroy_caller(caller);
	return false;
}

// False if the call is refused, because another is under way.
static bool begin_call(struct caller *caller, struct span arguments,
		       struct pending_reply pending_reply)
{
	if (caller->pending_reply.is_open || caller->is_held || caller->check) {
		peer_refuse(caller->peer, &pending_reply);
		return false;
	}
	caller->pending_reply = pending_reply;
	caller->arguments.size = caller->reply.size = 0;
	buffer_append(&caller->arguments, arguments.data, arguments.size);
	free(caller->name);
	caller->name = wire_get_string(arguments, CONTROL_REQUEST_NAME);
	return true;
}

// Each field goes in a reply of its own, so that no frame is too large.
static void send_reply(struct caller *caller)
{
	FOR_EACH_FIELD(field, span_of(&caller->reply))
		peer_stream(caller->peer, &caller->pending_reply, field->whole, -1);
	peer_reply(caller->peer, &caller->pending_reply, NO_BYTES);
	buffer_deinit(&caller->reply);
}

// Polls `check`: the longer the call has taken, the less often.
static void on_timer(void *context)
{
	struct caller *caller = context;
	uint64_t waited_ms = uv_now(caller->port->standing->environment.loop) - caller->begun_ms;
	if (caller->check(caller, waited_ms >= caller->timeout_ms))
		caller->check = NULL;
	else
		timer_start(caller->timer, FIRST_CHECK_MS + waited_ms / 32);
}

static void poll_until_done(struct caller *caller,
			    bool (*check)(struct caller *caller, bool is_late), uint64_t timeout_ms)
{
	caller->check = check;
	caller->begun_ms = uv_now(caller->port->standing->environment.loop);
	caller->timeout_ms = timeout_ms;
	on_timer(caller);
}

static void add_in_parts(struct buffer *reply, uint32_t number, struct span bytes)
{
	for (size_t at = 0; at < bytes.size; at += MAX_PART_BYTES)
		wire_bytes(reply, number, span_from(bytes, at).data,
			   MIN(bytes.size - at, MAX_PART_BYTES));
}

// A job. After a failure the reply has no state, which the caller reports.
static void fetch_service_state(void *context)
{
	struct caller *caller = context;
	struct service_socket service = caller->port->standing->environment.service;
	AUTO(buffer_deinit) struct buffer state = { 0 };
	if (caller->peer &&
	    WAIT_FOR(service_state_fetch(service, &state, &(struct failure){ 0 })) == 0)
		add_in_parts(&caller->reply, STATUS_RESPONSE_SERVICE_STATE, span_of(&state));
	if (release_caller(caller))
		send_reply(caller);
}

static bool check_status(struct caller *caller, bool is_late)
{
	struct standing *standing = caller->port->standing;
	struct span arguments = span_of(&caller->arguments);
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (!is_late && !standing_session_is_fresh(session))
			return false;
	FOR_EACH_LINKED(session, standing->environment.sessions) {
		size_t begun = wire_begin(&caller->reply, STATUS_RESPONSE_SESSION);
		standing_session_describe(session, &caller->reply);
		wire_end(&caller->reply, begun);
	}
	status_config_describe(&standing->config, &standing->environment.folders.budget,
			       caller->port->refusal.message, &caller->reply);
	AUTO(buffer_deinit) struct buffer text = { 0 };
	if (wire_get_uint(arguments, STATUS_REQUEST_WANTS_CONFIG_TEXT))
		status_config_write_files(&standing->config, &text);
	add_in_parts(&caller->reply, STATUS_RESPONSE_CONFIG_TEXT, span_of(&text));

	caller->is_held = wire_get_uint(arguments, STATUS_REQUEST_WANTS_SERVICE_STATE);
	if (caller->is_held)
		worker_post(caller->port->worker, fetch_service_state, NULL, caller);
	else
		send_reply(caller);
	return true;
}

static void status(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct caller *caller = state;
	if (!begin_call(caller, arguments, pending_reply))
		return;
	bool is_quick = wire_get_uint(arguments, STATUS_REQUEST_IS_QUICK);
	FOR_EACH_LINKED(session, caller->port->standing->environment.sessions)
		if (!is_quick)
			standing_session_refresh(session);
	poll_until_done(caller, check_status, is_quick ? 0 : REFRESH_TIMEOUT_MS);
}

static void on_saved(void *context, const struct snapshot_result *result)
{
	struct caller *caller = context;
	if (!release_caller(caller))
		return;
	wire_string(&caller->reply, SNAPSHOT_RESPONSE_PATH, or_empty(result->path));
	wire_string(&caller->reply, SNAPSHOT_RESPONSE_ERROR, or_empty(result->error));
	if (result->verdict)
		verdict_encode(result->verdict, SNAPSHOT_RESPONSE_VERDICT, &caller->reply);
	send_reply(caller);
}

// Replies when the file is written.
static void snapshot(void *state, struct span arguments, struct pending_reply pending_reply)
{
	_Static_assert(SNAPSHOT_REQUEST_NAME == CONTROL_REQUEST_NAME, "begin_call reads the name");
	struct caller *caller = state;
	if (!begin_call(caller, arguments, pending_reply))
		return;
	caller->is_held = true;
	struct standing_session *session = standing_find(caller->port->standing, caller->name);
	if (!session || session->mode != &flight_recorder_mode)
		on_saved(caller,
			 &(struct snapshot_result){ .error = "no flight recorder has that name" });
	else if (session->is_off)
		on_saved(caller, &(struct snapshot_result){
					 .error = "it is stopped; see `traceferry start`" });
	else
		flight_recorder_save(session, "traceferry snapshot", 0, on_saved, caller);
}

static void add_error(struct caller *caller, const char *name, const char *error)
{
	AUTO_FREE char *line = xasprintf("%s%s%s", name, *name ? ": " : "", error);
	if (*error)
		wire_string(&caller->reply, CONTROL_RESPONSE_ERROR, line);
}

// `error` may be empty. Returns true, for a `check`.
static bool finish_control(struct caller *caller, const char *error)
{
	add_error(caller, caller->name, error);
	send_reply(caller);
	return true;
}

static const char too_slow[] = "it is not done yet, but goes on; see `traceferry status`";

// Why the session is not running as its config says. Empty if it is.
static const char *start_error(const struct standing_session *session)
{
	if (session->is_recording || session->is_off)
		return session->shortfall.message;
	return *session->error.message ? session->error.message : too_slow;
}

// Reloads can overlap. The caller is told of a refusal only if no config has been applied since its
// request.
static bool check_reload(struct caller *caller, bool is_late)
{
	const struct recorder_port *port = caller->port;
	const struct standing *standing = port->standing;
	bool was_accepted = port->applied_reload >= caller->awaited;
	if (!was_accepted && port->refused_reload >= caller->awaited) {
		wire_uint(&caller->reply, CONTROL_RESPONSE_IS_INVALID, port->is_invalid);
		return finish_control(caller, port->refusal.message);
	}
	if (!was_accepted || !standing->is_applied)
		return is_late && finish_control(caller, too_slow);
	FOR_EACH(change, standing->changes.items, standing->changes.count)
		wire_string(&caller->reply, CONTROL_RESPONSE_RESULT, *change);
	FOR_EACH(problem, standing->config.problems.items, standing->config.problems.count)
		add_error(caller, "", *problem);
	FOR_EACH_LINKED(session, standing->environment.sessions)
		if (!session->is_ending)
			add_error(caller, session->plan->message->name, start_error(session));
	return finish_control(caller, "");
}

static void reload(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct caller *caller = state;
	if (!begin_call(caller, arguments, pending_reply))
		return;
	caller->awaited = caller->port->reloads_begun + 1;
	caller->port->reload(caller->port->context);
	poll_until_done(caller, check_reload, CONTROL_TIMEOUT_MS);
}

static const char no_such_session[] =
	"no standing session has that name; `traceferry status` lists them";

static bool check_switch(struct caller *caller, bool is_late)
{
	const struct standing *standing = caller->port->standing;
	const struct standing_session *session = standing_find(standing, caller->name);
	if (!plan_set_find(&standing->config, caller->name))
		return finish_control(caller, no_such_session);
	if (!session || !session->is_settled)
		return is_late && finish_control(caller, too_slow);
	if (session->is_off == caller->wants_on)
		return finish_control(caller, "another command has undone that");
	return finish_control(caller, start_error(session));
}

static void switch_session(struct caller *caller, struct span arguments,
			   struct pending_reply pending_reply, bool on)
{
	if (!begin_call(caller, arguments, pending_reply))
		return;
	caller->wants_on = on;
	standing_switch(caller->port->standing, caller->name, on);
	poll_until_done(caller, check_switch, CONTROL_TIMEOUT_MS);
}

static void start(void *state, struct span arguments, struct pending_reply pending_reply)
{
	switch_session(state, arguments, pending_reply, true);
}

static void stop(void *state, struct span arguments, struct pending_reply pending_reply)
{
	switch_session(state, arguments, pending_reply, false);
}

// NULL if the session can be rotated.
static const char *why_not_rotate(const struct standing_session *session)
{
	if (!session)
		return no_such_session;
	if (session->mode != &continuous_mode)
		return "a flight recorder has no open file; use `traceferry snapshot`";
	return session->is_recording ? NULL : "it is not recording; see `traceferry status`";
}

static bool check_rotation(struct caller *caller, bool is_late)
{
	const struct standing_session *session =
		standing_find(caller->port->standing, caller->name);
	if (why_not_rotate(session))
		return finish_control(caller, why_not_rotate(session));
	if (continuous_rotations(session) < caller->awaited)
		return is_late && finish_control(caller, too_slow);
	if (session->folder.finished_count == caller->finished_count)
		return finish_control(caller, "it has no file to finish; see `traceferry status`");
	wire_string(&caller->reply, CONTROL_RESPONSE_RESULT, session->folder.last_finished);
	return finish_control(caller, "");
}

static void rotate(void *state, struct span arguments, struct pending_reply pending_reply)
{
	struct caller *caller = state;
	if (!begin_call(caller, arguments, pending_reply))
		return;
	struct standing_session *session = standing_find(caller->port->standing, caller->name);
	if (!why_not_rotate(session)) {
		caller->finished_count = session->folder.finished_count;
		caller->awaited = continuous_rotate(session);
	}
	poll_until_done(caller, check_rotation, CONTROL_TIMEOUT_MS);
}

static void *on_connect(void *context, struct peer *peer)
{
	struct caller *caller = xmalloc(sizeof(*caller));
	*caller = (struct caller){ .port = context, .peer = peer };
	caller->timer =
		loop_timer_create(caller->port->standing->environment.loop, on_timer, caller);
	return caller;
}

static void on_disconnect(void *state)
{
	struct caller *caller = state;
	caller->peer = NULL;
	loop_timer_destroy(caller->timer);
	if (!caller->is_held)
		destroy_caller(caller);
}

// Status comes first, since the status socket offers only the first method.
static const struct port_method methods[] = { { "Status", status }, { "Snapshot", snapshot },
					      { "Reload", reload }, { "Start", start },
					      { "Stop", stop },	    { "Rotate", rotate } };

#define PORT_WITH(count)                                                              \
	{                                                                             \
		.name = RECORDER_PORT, .methods = methods, .method_count = (count),   \
		.max_peers = MAX_CALLERS, .max_peers_per_user = MAX_CALLERS_PER_USER, \
		.on_connect = on_connect, .on_disconnect = on_disconnect              \
	}

struct server *recorder_port_serve(struct recorder_port *port, bool only_status)
{
	static const struct port whole = PORT_WITH(ARRAY_SIZE(methods)), for_status = PORT_WITH(1);
	return server_create(port->standing->environment.loop, only_status ? &for_status : &whole,
			     port);
}
