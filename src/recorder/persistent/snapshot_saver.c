// The steps of an attempt. MEASURE and WRITE read the clone, and the worker takes its packets.
// Those marked * are jobs of the same worker.
//
//   attempt --> MEASURE --> CHOOSE SIZE* --it fits--> WRITE --> FINISH* --> on_done
//     ^            ^          |    |                              |
//     |            +----------+    | nothing fits                 | the write has failed
//     |          a smaller part    v                              |
//     |          may fit         FAILED <-------------------------+
//     +------- after RETRY_MS -----+
//
// A repeated attempt knows the full size, and skips the first MEASURE. While another saver writes
// into the folder, CHOOSE SIZE starts the attempt over after BUSY_RETRY_MS. A failure of the last
// attempt, or of a read from the service, leads to on_done.
#include "recorder/persistent/snapshot_saver.h"

#include "account/positions.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "output/quota.h"
#include "output/trace_file.h"

enum {
	RETRY_MS = 5000,
	BUSY_RETRY_MS = 20,
	MIN_PERCENT = 5,	   // of the events; no smaller part is saved
	MIN_PERCENT_OF_BUDGET = 1, // the same if the budget is short, since no retry follows then
	// The service stamps some packets with the time of the reading, so two reads differ a
	// little.
	SLACK_BYTES = 512,
};

// What follows a job.
enum next_step {
	STEP_MEASURE,
	STEP_WRITE,
	STEP_WAIT_FOR_FOLDER,
	STEP_FAIL_ATTEMPT,
	STEP_END,
};

struct snapshot_saver {
	struct snapshot *snapshot;
	struct snapshot_saver_options options;
	struct buffer trailer;
	struct timer *timer;
	struct output_queue queue;
	bool is_busy;	       // an attempt is under way; otherwise the timer begins the next
	bool is_last_attempt;  // snapshot_saver_finish has been called
	bool was_last_attempt; // it had been called when the present attempt began

	uint32_t percent;   // the share of the events that the file is to have
	uint64_t size;	    // of a file with that share, once it is measured
	uint64_t full_size; // of a file with all events; 0 until it is measured
	bool is_cut_by_budget, is_withheld;
	struct output_chain meter;  // takes the packets while they are only measured
	struct trace_file *file;    // while it is being written
	struct account whole, kept; // of all the clone's packets, and of the latest read's

	enum next_step next_step;
	struct failure error;
	char *path;
};

static bool is_first_read(const struct snapshot_saver *saver)
{
	return !saver->full_size;
}

static struct output_chain *chain_of(struct snapshot_saver *saver)
{
	return saver->file ? &saver->file->chain : &saver->meter;
}

// The next functions run in jobs.

static void on_batch(void *context, struct span written, struct span unwritten)
{
	struct snapshot_saver *saver = context;
	struct account *account = is_first_read(saver) ? &saver->whole : &saver->kept;
	account_add_all(account, written);
	account_add_all_unwritten(account, unwritten, LOSS_DISK);
}

static void write_packets(void *context, struct span trace)
{
	output_chain_write(chain_of(context), trace);
}

static void write_last_packets(struct snapshot_saver *saver)
{
	struct output_chain *chain = chain_of(saver);
	AUTO(buffer_deinit) struct buffer trace = { 0 };
	buffer_append(&trace, saver->trailer.data, saver->trailer.size);
	positions_close_snapshot(&saver->whole, is_first_read(saver) ? &saver->whole : &saver->kept,
				 saver->is_cut_by_budget ? LOSS_BUDGET : LOSS_QUOTA,
				 snapshot_time(saver->snapshot), &trace);
	chain->on_batch = NULL;
	output_chain_write(chain, span_of(&trace));
	// The verdict is on what was written, and on what was not.
	if (saver->file)
		account_add_all(&saver->kept, span_of(&trace));
}

static void finish_file(void *context)
{
	struct snapshot_saver *saver = context;
	bool was_read = !*saver->error.message;
	write_last_packets(saver);
	struct trace_file *file = TAKE_PTR(saver->file);
	// A file that is cut short lacks its newest events, which matter most. So it is kept only
	// if there can be no further attempt.
	if (file->chain.error && was_read && !saver->is_last_attempt) {
		failure_set(&saver->error, -file->chain.error, "cannot write a snapshot in %s",
			    file->folder->path);
		trace_file_discard(file);
	} else {
		trace_file_finish(file, &saver->path, &saver->error);
	}
	saver->next_step = saver->path || !was_read ? STEP_END : STEP_FAIL_ATTEMPT;
}

// The largest share of the events, in steps of a twentieth, that is likely to fit. The size is
// taken to be proportional to the share. 0 if nothing fits.
static uint32_t largest_fitting_percent(struct snapshot_saver *saver)
{
	struct trace_folder *folder = saver->options.folder;
	uint64_t budget_bytes = budget_left(&folder->share, saver->options.urgency);
	for (uint32_t percent = saver->percent; percent >= MIN_PERCENT_OF_BUDGET;
	     percent = percent * 19 / 20) {
		uint64_t estimate = saver->size * percent / saver->percent;
		if (estimate > budget_bytes) {
			saver->is_cut_by_budget = true;
			continue;
		}
		if (quota_has_room(folder, estimate, saver->options.class))
			return percent;
		saver->is_cut_by_budget = false;
		if (percent * 19 / 20 < MIN_PERCENT)
			break;
	}
	return 0;
}

// Creates the file if it fits as measured. Otherwise a smaller part is to be measured.
static enum next_step choose_next_step(struct snapshot_saver *saver)
{
	struct trace_folder *folder = saver->options.folder;
	// Savers write one at a time, so that each finds the quota and the reserve up to date.
	if (folder->open_files)
		return STEP_WAIT_FOR_FOLDER;

	trace_folder_rescan(folder);
	uint32_t percent = largest_fitting_percent(saver);
	if (!percent && saver->is_cut_by_budget) {
		saver->is_withheld = true;
		failure_set(&saver->error, 0,
			    "a snapshot is withheld, since today's budget for writing has no room "
			    "for it; raise write_kb_per_day, or use `snapshot -o`");
		return STEP_END;
	}
	if (!percent) {
		failure_set(
			&saver->error, 0,
			"no room for a snapshot in %s: the disk is full, or quota_kb is too small",
			folder->path);
		return STEP_FAIL_ATTEMPT;
	}
	if (percent != saver->percent) {
		saver->percent = percent;
		return STEP_MEASURE;
	}
	trace_files_prepay(folder, saver->size);
	quota_make_room(folder, saver->size, saver->options.class);
	if (trace_file_create(&saver->file, folder, saver->options.class, saver->options.trigger,
			      &saver->error) == 0)
		return STEP_WRITE;
	trace_files_settle(folder);
	return STEP_FAIL_ATTEMPT;
}

static void choose_size(void *context)
{
	struct snapshot_saver *saver = context;
	saver->next_step = choose_next_step(saver);
}

static void finish_measuring(void *context)
{
	struct snapshot_saver *saver = context;
	saver->next_step = STEP_END;
	if (*saver->error.message)
		return;
	write_last_packets(saver);
	AUTO(buffer_deinit) struct buffer header = { 0 };
	trace_file_write_header(saver->options.folder, saver->options.class, saver->options.trigger,
				&header);
	saver->size = header.size + saver->meter.size + SLACK_BYTES;
	if (saver->percent == 100)
		saver->full_size = saver->size;
	choose_size(saver);
}

// The rest run in the loop.

static void take_next_step(void *context);

static void on_read(void *context, const char *error)
{
	struct snapshot_saver *saver = context;
	failure_set(&saver->error, 0, "%s", or_empty(error));
	output_queue_then(&saver->queue, saver->file ? finish_file : finish_measuring,
			  take_next_step, saver);
}

// Reads into the file if there is one, and otherwise into the meter.
static void read_clone(struct snapshot_saver *saver)
{
	account_deinit(&saver->kept);
	output_chain_deinit(&saver->meter);
	output_chain_init(&saver->meter, OUTPUT_ONLY_MEASURES, &saver->options.folder->encoding);
	output_chain_use_filter(chain_of(saver), snapshot_filter(saver->snapshot));
	chain_of(saver)->on_batch = on_batch;
	chain_of(saver)->context = saver;
	snapshot_read(saver->snapshot, &saver->queue, saver->percent, on_read, saver);
}

static uint64_t count_packets(const struct account *account)
{
	uint64_t count = 0;
	FOR_EACH_LINKED(stream, account->streams)
		count += stream->found.packets;
	return count;
}

static void report_result(struct snapshot_saver *saver)
{
	if (saver->path && saver->percent < 100)
		log_warning("%s has only the newest %u%% of its %s, for want of %s", saver->path,
			    (unsigned)saver->percent, units_bytes(saver->full_size).text,
			    saver->is_cut_by_budget ? "budget" : "room");
	// The handler may destroy the saver.
	AUTO_FREE char *path = TAKE_PTR(saver->path);
	AUTO(verdict_deinit) struct verdict verdict = account_judge(&saver->kept);
	struct failure error = saver->error;
	struct snapshot_result result = { path, *error.message ? error.message : NULL,
					  path ? &verdict : NULL,
					  verdict.losses.by[LOSS_BUDGET].items,
					  saver->is_withheld };
	const struct account *whole = &saver->whole;
	if (saver->is_withheld)
		result.withheld = (struct items){ account_events(whole), count_packets(whole) };
	saver->options.on_done(saver->options.context, &result);
}

static void take_next_step(void *context)
{
	struct snapshot_saver *saver = context;
	saver->is_busy = saver->next_step == STEP_MEASURE || saver->next_step == STEP_WRITE;
	if (saver->is_busy) {
		read_clone(saver);
	} else if (saver->next_step == STEP_WAIT_FOR_FOLDER) {
		timer_start(saver->timer, BUSY_RETRY_MS);
	} else if (saver->next_step == STEP_END || saver->was_last_attempt) {
		report_result(saver);
	} else {
		timer_start(saver->timer, saver->is_last_attempt ? 0 : RETRY_MS);
		saver->options.on_attempt_failed(saver->options.context, saver->error.message);
	}
}

static void attempt(void *context)
{
	struct snapshot_saver *saver = context;
	saver->is_busy = true;
	saver->was_last_attempt = saver->is_last_attempt;
	saver->error.message[0] = '\0';
	saver->percent = 100;
	saver->is_cut_by_budget = false;
	saver->size = saver->full_size;
	if (saver->size)
		worker_post(saver->queue.worker, choose_size, take_next_step, saver);
	else
		read_clone(saver);
}

struct snapshot_saver *snapshot_saver_create(struct snapshot *snapshot, struct span trailer,
					     const struct snapshot_saver_options *options)
{
	struct snapshot_saver *saver = xmalloc(sizeof(*saver));
	*saver = (struct snapshot_saver){
		.snapshot = snapshot,
		.options = *options,
		.timer = loop_timer_create(options->loop, attempt, saver),
	};
	output_queue_init(&saver->queue, options->worker, write_packets, saver);
	buffer_append(&saver->trailer, trailer.data, trailer.size);
	timer_start(saver->timer, 0);
	return saver;
}

void snapshot_saver_destroy(struct snapshot_saver *saver)
{
	snapshot_destroy(saver->snapshot);
	output_queue_deinit(&saver->queue);
	output_chain_deinit(&saver->meter);
	account_deinit(&saver->whole);
	account_deinit(&saver->kept);
	buffer_deinit(&saver->trailer);
	loop_timer_destroy(saver->timer);
	free(saver);
	memory_release(); // an idle recorder should be small
}

void snapshot_saver_finish(struct snapshot_saver *saver)
{
	saver->is_last_attempt = true;
	if (!saver->is_busy)
		timer_start(saver->timer, 0);
}
