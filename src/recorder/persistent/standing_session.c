#include "recorder/persistent/standing_session.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "ftrace/control/stats.h"
#include "recorder/unread_events.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	RETRY_S = 10,
	MAX_UNREAD_FILES = 8,
};

void standing_session_notify(const struct standing_session *session)
{
	session->environment->on_change(session->environment->context);
}

static void on_started(void *context)
{
	struct standing_session *session = context;
	log_info("%s is recording", session->plan->message->name);
	session->has_tried = true;
	session->unread_count = 0;
	session->error.message[0] = '\0';
	standing_session_notify(session);
}

static void on_done(void *context, const char *error)
{
	struct standing_session *session = context;
	session->mode->on_ended(session);
	session->has_tried = true;
	failure_set(&session->error, 0, "%s", error ? error : "the service ended the session");
	if (session->is_ending) {
		session->has_stopped = true;
	} else {
		recording_destroy(TAKE_PTR(session->recording));
		log_error("%s: %s; trying again in %d s", session->plan->message->name,
			  session->error.message, RETRY_S);
		timer_start(session->retry_timer, (uint64_t)RETRY_S * 1000);
	}
	standing_session_notify(session);
}

// The files' names start with a dot, so that a program that uploads the traces passes them over.
static int save_unread_events(struct standing_session *session, struct failure *err)
{
	const struct standing_plan *plan = session->plan;
	const struct tracefs *fs = session->environment->fs;
	if (!fs)
		return 0;
	AUTO_FREE char *prefix = xasprintf("%s/.%s.unread-", plan->directory, plan->message->name);
	struct unread_destination destination = {
		.prefix = prefix,
		.max_files = MAX_UNREAD_FILES,
		.saved_count = session->unread_count,
	};
	int result = unread_events_save(fs, &plan->config, &destination, err);
	session->unread_count = destination.saved_count;
	return result;
}

static int create_recording(struct standing_session *session, struct failure *err)
{
	struct recording_options options = { .config = &session->plan->config };
	struct recording_handler handler = {
		.on_started = on_started,
		.on_done = on_done,
		.context = session,
	};
	session->mode->prepare(session, &options, &handler);

	int result = save_unread_events(session, err);
	if (result < 0)
		return result;
	int fd = service_socket_connect(session->environment->service, err);
	if (fd < 0)
		return fd;
	return recording_create(&session->recording, session->environment->loop, fd, &options,
				&handler, err);
}

static void start_recording(void *context)
{
	struct standing_session *session = context;
	struct failure err;
	if (create_recording(session, &err) < 0)
		on_done(session, err.message);
}

struct standing_session *standing_session_create(struct standing_environment *environment,
						 struct standing_plan *plan,
						 const struct standing_mode *mode)
{
	struct standing_session *session = xmalloc(sizeof(*session));
	*session = (struct standing_session){
		.environment = environment,
		.plan = plan,
		.mode = mode,
		.folder = { .path = plan->directory,
			    .session = plan->message->name,
			    .quota_bytes = plan->message->quota_kb * 1024,
			    .compress = plan->compress,
			    .all = &environment->folders },
		.retry_timer = loop_timer_create(environment->loop, start_recording, session),
	};
	trace_folder_init(&session->folder);
	mode->init(session);
	start_recording(session);
	return session;
}

void standing_session_destroy(struct standing_session *session)
{
	log_info("%s has stopped", session->plan->message->name);
	session->mode->deinit(session);
	recording_destroy(session->recording);
	loop_timer_destroy(session->retry_timer);
	trace_folder_deinit(&session->folder);
	standing_plans_destroy(&session->plan);
	free(session);
}

void standing_session_end(struct standing_session *session)
{
	session->is_ending = true;
	timer_stop(session->retry_timer);
}

bool standing_session_wind_down(struct standing_session *session)
{
	bool is_saved = true;
	if (session->mode->finish_saving)
		is_saved = session->mode->finish_saving(session);
	// A trigger can fire until the recording has stopped, so only then is `is_saved` final. The
	// service keeps a stopped session's buffers for as long as we stay connected.
	if (session->recording && !session->has_stopped) {
		recording_stop(session->recording);
		return false;
	}
	return is_saved;
}

// Nobody reads a flight recorder's trace while it runs, so the counts come from the kernel.
static void describe_kernel(const struct tracefs *top, const struct strings *instances,
			    struct buffer *out)
{
	uint64_t events = 0, lost = 0;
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
	wire_uint(out, STANDING_STATUS_KERNEL_EVENTS, events);
	wire_uint(out, STANDING_STATUS_KERNEL_LOST_EVENTS, lost);
}

void standing_session_describe(struct standing_session *session, struct buffer *out)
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
	if (session->environment->fs && session->plan->instances.count)
		describe_kernel(session->environment->fs, &session->plan->instances, out);
	session->mode->describe(session, out);
	// This comes last, so that it overrides an error of the mode.
	if (*session->error.message)
		wire_string(out, STANDING_STATUS_ERROR, session->error.message);
}
