// The steps of an attempt:
//
//   attempt --> MEASURE --> CHOOSE SIZE --it fits--> WRITE --> on_done
//     ^            ^          |    |                   |
//     |            +----------+    | nothing fits      | the write fails
//     |          a smaller part    v                   |
//     |          may fit         FAILED <--------------+
//     +------- after RETRY_MS -----+
//
// A repeated attempt knows the full size, and skips the first MEASURE. While another saver writes
// into the folder, CHOOSE SIZE starts the attempt over after BUSY_RETRY_MS. A failure of the last
// attempt, or of a read from the service, leads to on_done.
#include "recorder/persistent/snapshot_saver.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/units.h"
#include "output/quota.h"
#include "wire/reader.h"

enum {
	RETRY_MS = 5000,
	BUSY_RETRY_MS = 20,
	MIN_PERCENT = 5, // of the events; no smaller part is saved
	// The service stamps some packets with the time of the reading, so two reads differ a
	// little.
	SLACK_BYTES = 512,
};

struct snapshot_saver {
	struct output_meter meter;
	struct snapshot *snapshot;
	struct trace_folder *folder;
	enum file_class class;
	struct buffer trailer;
	struct snapshot_saver_handler handler;
	struct timer *timer;
	bool is_reading, is_last_attempt;

	uint32_t percent;	 // the share of the events that the file is to have
	uint64_t size;		 // of a file with that share, once it is measured
	uint64_t full_size;	 // of a file with all events; 0 until it is measured
	struct trace_file *file; // while it is being written
};

static void write_trailer(const struct snapshot_saver *saver, struct packet_sink *sink)
{
	FOR_EACH_FIELD(packet, span_of(&saver->trailer))
		sink_write(sink, packet->bytes);
}

static void fail_attempt(struct snapshot_saver *saver, const char *error)
{
	if (saver->is_last_attempt) {
		saver->handler.on_done(saver->handler.context, NULL, error);
		return;
	}
	timer_start(saver->timer, RETRY_MS);
	saver->handler.on_attempt_failed(saver->handler.context, error);
}

static void on_written(void *context, const char *read_error)
{
	struct snapshot_saver *saver = context;
	struct trace_file *file = TAKE_PTR(saver->file);
	saver->is_reading = false;
	write_trailer(saver, file->chain.sink);

	struct failure err;
	int result = output_chain_flush(&file->chain);
	// A file that is cut short lacks its newest events, which matter most. So it is kept only
	// if there can be no further attempt.
	if (result < 0 && !read_error && !saver->is_last_attempt) {
		trace_file_discard(file);
		failure_set(&err, -result, "cannot write a snapshot in %s", saver->folder->path);
		fail_attempt(saver, err.message);
		return;
	}
	AUTO_FREE char *path = NULL;
	const char *error = read_error;
	if (trace_file_finish(file, &path, &err) < 0)
		error = err.message;
	if (path && saver->percent < 100)
		log_warning("%s has only the newest %u%% of its %s, for want of room", path,
			    (unsigned)saver->percent, units_bytes(saver->full_size).text);
	if (path || read_error)
		saver->handler.on_done(saver->handler.context, path, error);
	else
		fail_attempt(saver, error);
}

static void write_file(struct snapshot_saver *saver)
{
	struct failure err;
	quota_make_room(saver->folder, saver->size, saver->class);
	if (trace_file_create(&saver->file, saver->folder, saver->class, &err) < 0) {
		fail_attempt(saver, err.message);
		return;
	}
	saver->is_reading = true;
	snapshot_read(saver->snapshot, saver->file->chain.sink, saver->percent, on_written, saver);
}

static void choose_size(struct snapshot_saver *saver);

static void on_measured(void *context, const char *error)
{
	struct snapshot_saver *saver = context;
	saver->is_reading = false;
	if (error) {
		saver->handler.on_done(saver->handler.context, NULL, error);
		return;
	}
	write_trailer(saver, saver->meter.sink);
	saver->size = output_meter_take_size(&saver->meter) + SLACK_BYTES;
	if (saver->percent == 100)
		saver->full_size = saver->size;
	choose_size(saver);
}

static void measure(struct snapshot_saver *saver, uint32_t percent)
{
	saver->percent = percent;
	saver->is_reading = true;
	snapshot_read(saver->snapshot, saver->meter.sink, percent, on_measured, saver);
}

// The largest share of the events, in steps of a twentieth, that is likely to fit. The size is
// taken to be proportional to the share. The result is below MIN_PERCENT if nothing fits.
static uint32_t largest_fitting_percent(const struct snapshot_saver *saver)
{
	uint32_t percent = saver->percent;
	while (percent >= MIN_PERCENT) {
		uint64_t estimate = saver->size * percent / saver->percent;
		if (quota_has_room(saver->folder, estimate, saver->class))
			break;
		percent = percent * 19 / 20;
	}
	return percent;
}

// Writes the file if it fits as measured. Otherwise measures a smaller part.
static void choose_size(struct snapshot_saver *saver)
{
	struct trace_folder *folder = saver->folder;
	// Savers write one at a time, so that each finds the quota and the reserve up to date.
	if (folder->open_files) {
		timer_start(saver->timer, BUSY_RETRY_MS);
		return;
	}
	trace_folder_rescan(folder);
	uint32_t percent = largest_fitting_percent(saver);
	if (percent == saver->percent) {
		write_file(saver);
	} else if (percent >= MIN_PERCENT) {
		measure(saver, percent);
	} else {
		struct failure err;
		failure_set(
			&err, 0,
			"no room for a snapshot in %s: the disk is full, or quota_kb is too small",
			folder->path);
		fail_attempt(saver, err.message);
	}
}

static void attempt(void *context)
{
	struct snapshot_saver *saver = context;
	saver->percent = 100;
	saver->size = saver->full_size;
	if (saver->size)
		choose_size(saver);
	else
		measure(saver, 100);
}

struct snapshot_saver *snapshot_saver_create(uv_loop_t *loop, struct snapshot *snapshot,
					     struct trace_folder *folder, enum file_class class,
					     struct span trailer,
					     struct snapshot_saver_handler handler)
{
	struct snapshot_saver *saver = xmalloc(sizeof(*saver));
	*saver = (struct snapshot_saver){
		.snapshot = snapshot,
		.folder = folder,
		.class = class,
		.handler = handler,
		.timer = loop_timer_create(loop, attempt, saver),
	};
	output_meter_init(&saver->meter, folder->compress);
	buffer_append(&saver->trailer, trailer.data, trailer.size);
	timer_start(saver->timer, 0);
	return saver;
}

void snapshot_saver_destroy(struct snapshot_saver *saver)
{
	snapshot_destroy(saver->snapshot);
	output_meter_deinit(&saver->meter);
	buffer_deinit(&saver->trailer);
	loop_timer_destroy(saver->timer);
	free(saver);
}

void snapshot_saver_finish(struct snapshot_saver *saver)
{
	saver->is_last_attempt = true;
	if (!saver->is_reading)
		timer_start(saver->timer, 0);
}
