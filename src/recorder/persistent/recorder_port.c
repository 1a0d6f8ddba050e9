#include "recorder/persistent/recorder_port.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/control/stats.h"
#include "recorder/persistent/standing.h"
#include "recorder/persistent/standing_session.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_CALLERS = 64,
	MAX_CALLERS_PER_USER = 16
};

// It outlives its connection while it waits for a snapshot.
struct caller {
	struct standing *standing;
	struct peer *peer; // NULL once it has gone
	struct pending_reply pending_reply;
	bool is_waiting;
};

// A flight recorder's trace is not read, so the kernel has to be asked.
static void describe_kernel(const struct standing_session *session, const struct tracefs *top,
			    struct buffer *out)
{
	uint64_t events = 0, lost = 0;
	const struct strings *instances = &session->plan->instances;
	FOR_EACH(name, instances->items, instances->count) {
		AUTO(tracefs_close) struct tracefs fs;
		AUTO(ftrace_stats_deinit) struct ftrace_stats stats = { 0 };
		struct failure err;
		if (tracefs_open_instance(&fs, top, *name, &err) < 0)
			return;
		ftrace_stats_init(&stats, &fs);
		FOR_EACH(cpu, stats.cpus, stats.cpu_count) {
			uint64_t missing = cpu->overrun + cpu->commit_overrun + cpu->dropped_events;
			events += cpu->entries + cpu->read_events + missing;
			lost += missing;
		}
	}
	if (instances->count) {
		wire_uint(out, STANDING_STATUS_KERNEL_EVENTS, events);
		wire_uint(out, STANDING_STATUS_KERNEL_LOST_EVENTS, lost);
	}
}

static void describe(struct standing_session *session, struct buffer *out)
{
	struct trace_folder *folder = &session->folder;
	trace_folder_rescan(folder);
	wire_string(out, STANDING_STATUS_NAME, session->plan->message->name);
	wire_string(out, STANDING_STATUS_MODE, session->mode->name);
	wire_string(out, STANDING_STATUS_DIRECTORY, folder->path);
	wire_uint(out, STANDING_STATUS_FILE_COUNT, folder->stored_count);
	wire_uint(out, STANDING_STATUS_DISK_BYTES, trace_folder_bytes(folder));
	wire_uint(out, STANDING_STATUS_DELETED_FILES, folder->deleted_count);
	wire_uint(out, STANDING_STATUS_QUOTA_BYTES, folder->quota_bytes);
	if (session->owner->options.fs)
		describe_kernel(session, session->owner->options.fs, out);
	session->mode->describe(session, out);
	if (*session->error.message)
		wire_string(out, STANDING_STATUS_ERROR, session->error.message);
}

static void status(void *state, struct span arguments, struct pending_reply pending_reply)
{
	(void)arguments;
	struct caller *caller = state;
	FOR_EACH_LINKED(session, caller->standing->sessions) {
		AUTO(buffer_deinit) struct buffer reply = { 0 };
		size_t begun = wire_begin(&reply, STATUS_RESPONSE_SESSION);
		describe(session, &reply);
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
	FOR_EACH_LINKED(session, caller->standing->sessions) {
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
	*caller = (struct caller){ .standing = context, .peer = peer };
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

const struct port recorder_calls = {
	.name = RECORDER_PORT,
	.methods = methods,
	.method_count = ARRAY_SIZE(methods),
	.max_peers = MAX_CALLERS,
	.max_peers_per_user = MAX_CALLERS_PER_USER,
	.on_connect = on_connect,
	.on_disconnect = on_disconnect,
};
