// The loop reads the recording into a queue, and jobs of the session's worker hand that to the
// rotation. A cut takes both sides:
//
//   job    rotation_cut --> on_cut                              complete_cuts: the file is finished
//                              |                                      ^
//   loop                       +--> recording_sync --> on_synced -----+
//
// `traceferry rotate` takes two such syncs. The first brings in all that has happened until the
// command, and its complete_cuts makes the cut. The second finishes the file.
#include "recorder/persistent/continuous.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "output/rotation.h"
#include "trace_numbers.h"
#include "wire/writer.h"

enum {
	READ_PERIOD_MS = 1000,
	LOSS_LOG_PERIOD_MS = 60000
};

// The files of one recording. They can outlast it, while the disk is slow.
struct files {
	struct standing_session *session;
	struct output_queue queue;
	struct rotation rotation;
	// Nothing is written until the recording has started, so that one which fails again and
	// again leaves no files to push out the good ones.
	bool may_write;
	struct buffer early_packets;
	uint64_t rotated;      // the number of the latest `rotate` for which the file has been cut
	uint64_t rotated_cuts; // rotation.cut_count after that cut
};

struct continuous {
	struct files *files;	 // NULL between recordings
	struct timer *age_timer; // cuts the file after file_seconds
	uint32_t file_seconds;
	// The sum of the losses in the last warning, and the loop's time then.
	uint64_t logged_losses, logged_ms;
	uint64_t rotations_asked, rotations_done; // count the `rotate` commands
};

static struct continuous *state_of(const struct standing_session *session)
{
	return session->state;
}

static void restart_age_timer(struct standing_session *session)
{
	uint32_t seconds = session->plan->message->continuous->file_seconds;
	state_of(session)->file_seconds = seconds;
	timer_stop(state_of(session)->age_timer);
	if (seconds)
		timer_start(state_of(session)->age_timer, (uint64_t)seconds * 1000);
}

// The next functions are jobs.

static void write_packets(void *context, struct span trace)
{
	struct files *files = context;
	if (files->may_write)
		rotation_write(&files->rotation, trace);
	else
		buffer_append(&files->early_packets, trace.data, trace.size);
}

static void begin_writing(void *context)
{
	struct files *files = context;
	files->may_write = true;
	rotation_write(&files->rotation, span_of(&files->early_packets));
	buffer_deinit(&files->early_packets);
}

static void flush_files(void *context)
{
	rotation_flush(&((struct files *)context)->rotation);
}

static void cut_file(void *context)
{
	rotation_cut(&((struct files *)context)->rotation);
}

// The counts of cuts and of `rotate` commands at the end of a sync.
struct synced_cuts {
	struct files *files;
	uint64_t count, rotations_asked;
};

static void complete_cuts(void *context)
{
	const struct synced_cuts *cuts = context;
	struct files *files = cuts->files;
	rotation_complete_cuts(&files->rotation, cuts->count);
	if (cuts->rotations_asked > files->rotated) {
		rotation_cut(&files->rotation);
		files->rotated = cuts->rotations_asked;
		files->rotated_cuts = files->rotation.cut_count;
	}
	if (cuts->count >= files->rotated_cuts)
		state_of(files->session)->rotations_done = files->rotated;
}

static void finish_files(void *context)
{
	struct files *files = context;
	rotation_deinit(&files->rotation);
}

// The rest run in the loop.

static void on_file_too_old(void *context)
{
	struct standing_session *session = context;
	struct files *files = state_of(session)->files;
	restart_age_timer(session);
	output_queue_then(&files->queue, cut_file, NULL, files);
}

// The old file stays open until the sources have cleared their incremental state, and all that they
// wrote before has been read. on_synced tells when that is.
static void on_cut(void *context)
{
	struct files *files = context;
	if (state_of(files->session)->files != files) // their recording has ended
		return;
	recording_sync(files->session->recording);
	restart_age_timer(files->session);
}

static void on_synced(void *context)
{
	struct files *files = state_of(context)->files;
	struct synced_cuts *cuts = xmalloc(sizeof(*cuts));
	*cuts = (struct synced_cuts){ files, files->rotation.cut_count,
				      state_of(context)->rotations_asked };
	output_queue_then(&files->queue, complete_cuts, free, cuts);
}

// Warns when the losses have changed, but no more than once a minute.
static void log_losses(void *context)
{
	const struct files *files = context;
	struct standing_session *session = files->session;
	struct continuous *continuous = state_of(session);
	uint64_t now_ms = uv_now(session->environment->loop);
	if (continuous->logged_ms && now_ms - continuous->logged_ms < LOSS_LOG_PERIOD_MS)
		return;

	AUTO(verdict_deinit)
	struct verdict verdict = account_judge_so_far(&files->rotation.positions.account);
	struct loss_count total = losses_total(&verdict.losses);
	uint64_t losses = total.items.events + total.items.packets + total.gaps;
	if (!losses || losses == continuous->logged_losses)
		return;
	losses_log(&verdict.losses, session->plan->message->name);
	continuous->logged_losses = losses;
	continuous->logged_ms = now_ms;
}

static void on_read(void *context)
{
	struct files *files = state_of(context)->files;
	output_queue_then(&files->queue, flush_files, log_losses, files);
}

static void prepare(struct standing_session *session, struct recording_options *options,
		    struct recording_handler *handler)
{
	const Pb__StandingSession__Continuous *settings = session->plan->message->continuous;
	struct files *files = xcalloc(1, sizeof(*files));
	state_of(session)->files = files;
	files->session = session;
	files->rotated = state_of(session)->rotations_asked;
	output_queue_init(&files->queue, session->worker, write_packets, files);
	rotation_init(
		&files->rotation,
		&(struct rotation_options){ .folder = &session->folder,
					    .file_bytes = standing_plan_file_bytes(session->plan),
					    .sync_period_ms = settings->sync_period_ms,
					    .on_cut = on_cut,
					    .context = files });

	options->queue = &files->queue;
	options->is_streaming = true;
	options->flush_period_ms = settings->flush_period_ms;
	options->period_ms = MIN(READ_PERIOD_MS, options->flush_period_ms);
	handler->on_read = on_read;
	handler->on_synced = on_synced;
	restart_age_timer(session);
}

static void on_started(struct standing_session *session)
{
	struct files *files = state_of(session)->files;
	output_queue_then(&files->queue, begin_writing, NULL, files);
	output_queue_then(&files->queue, flush_files, NULL, files);
}

static void on_changed(struct standing_session *session)
{
	struct files *files = state_of(session)->files;
	if (!files)
		return;
	struct rotation_options *options = &files->rotation.options;
	options->file_bytes = standing_plan_file_bytes(session->plan);
	options->sync_period_ms = session->plan->message->continuous->sync_period_ms;
	// A reload that does not change file_seconds must not put off the next cut.
	if (state_of(session)->file_seconds != session->plan->message->continuous->file_seconds)
		restart_age_timer(session);
}

uint64_t continuous_rotate(struct standing_session *session)
{
	recording_sync(session->recording);
	return ++state_of(session)->rotations_asked;
}

uint64_t continuous_rotations(const struct standing_session *session)
{
	return state_of(session)->rotations_done;
}

static void free_files(void *context)
{
	struct files *files = context;
	output_queue_deinit(&files->queue);
	buffer_deinit(&files->early_packets);
	free(files);
}

static void on_ended(struct standing_session *session)
{
	struct continuous *continuous = state_of(session);
	struct files *files = TAKE_PTR(continuous->files);
	timer_stop(continuous->age_timer);
	if (files)
		output_queue_then(&files->queue, finish_files, free_files, files);
}

static void describe(struct standing_session *session, struct running_session *running,
		     struct buffer *out)
{
	const struct files *files = state_of(session)->files;
	wire_uint(out, STANDING_STATUS_UNWRITTEN_BYTES,
		  files ? files->rotation.unwritten_bytes : 0);
	if (!files)
		return;
	running->written = &files->rotation.positions.account;
	if (files->rotation.is_over_budget)
		wire_string(out, STANDING_STATUS_ERROR, STANDING_BUDGET_IS_SPENT);
	if (*files->rotation.error.message)
		wire_string(out, STANDING_STATUS_ERROR, files->rotation.error.message);
}

static void init(struct standing_session *session)
{
	struct continuous *continuous = xcalloc(1, sizeof(*continuous));
	continuous->age_timer =
		loop_timer_create(session->environment->loop, on_file_too_old, session);
	session->state = continuous;
}

static void deinit(struct standing_session *session)
{
	struct continuous *continuous = state_of(session);
	loop_timer_destroy(continuous->age_timer);
	free(continuous);
}

const struct standing_mode continuous_mode = {
	.name = "continuous",
	.init = init,
	.deinit = deinit,
	.prepare = prepare,
	.on_started = on_started,
	.on_changed = on_changed,
	.on_ended = on_ended,
	.describe = describe,
};
