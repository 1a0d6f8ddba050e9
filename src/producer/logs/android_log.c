#include "producer/logs/android_log.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/loop.h"
#include "base/system.h"
#include "ipc/machine_info.h"
#include "producer/logs/android_entry.h"
#include "producer/source_account.h"
#include "wire/writer.h"

#define TAGS "/system/etc/event-log-tags"
#define STATS(name) ANDROID_LOG_PACKET_STATS_##name

enum {
	MAX_ENTRY_SIZE = 16 << 10, // logd's own limit is 5 KiB
	BATCH_MS = 100,
	RETRY_MS = 1000,
	ENTRIES_IN_A_TURN = 500,
	ENTRIES_IN_A_FLUSH = 100000,
	PACKET_SIZE = 32 << 10,
	MIN_JUMP_MS = 100,
};

struct android_log {
	int fd;
	struct watch *watch; // NULL while there is no connection
	struct timer *timer; // until the next read, or the next try to connect
	struct event_tags tags;
	uint64_t total, failed, skipped;
	struct buffer events; // for the next packet
	// Offsets from the wall clock to the boot clock.
	uint64_t events_offset;	 // that of `events`
	uint64_t offset;	 // the present one
	uint64_t earlier_offset; // the one before the latest jump
};

static const Pb__AndroidLogConfig *config_of(const struct source *source)
{
	static const Pb__AndroidLogConfig defaults = PB__ANDROID_LOG_CONFIG__INIT;
	return source->config->android_log_config ? source->config->android_log_config : &defaults;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return MIN(a - b, b - a);
}

static void send_events(struct source *source)
{
	struct android_log *log = source->state;
	if (!log->events.size)
		return;
	wire_span(&source->packet, TRACE_PACKET_ANDROID_LOG, span_of(&log->events));
	wire_uint(&source->packet, TRACE_PACKET_LOG_CLOCK_OFFSET, log->events_offset);
	source_send(source, clock_boot_ns());
	log->events.size = 0;
}

// Notices a jump of the wall clock, and writes a new clock snapshot after it.
static void check_clock(struct source *source)
{
	struct android_log *log = source->state;
	// The second reading of the boot clock shows whether we were interrupted in between.
	uint64_t boot = clock_boot_ns(), offset = boot - clock_ns(CLOCK_REALTIME);
	if (distance(offset, log->offset) < MIN_JUMP_MS * NS_PER_MS + (clock_boot_ns() - boot))
		return;
	log->earlier_offset = log->offset;
	log->offset = offset;
	outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED, "the wall clock",
		     "it has jumped, so Perfetto may misplace or drop entries of the log");
	size_t begun = wire_begin(&source->packet, TRACE_PACKET_CLOCK_SNAPSHOT);
	machine_info_write_clocks(&source->packet, CLOCK_SNAPSHOT_CLOCKS);
	wire_end(&source->packet, begun);
	source_send(source, boot);
}

// An entry that was stamped before a jump can arrive after it. It is then recent by the old clock.
static uint64_t offset_for(const struct android_log *log, uint64_t time)
{
	if (log->offset == log->earlier_offset)
		return log->offset;
	uint64_t now = clock_boot_ns();
	return distance(time + log->earlier_offset, now) < distance(time + log->offset, now)
		       ? log->earlier_offset
		       : log->offset;
}

static void add_entry(struct source *source, struct span entry, struct buffer *event)
{
	struct android_log *log = source->state;
	uint64_t time;
	event->size = 0;
	enum entry_result result =
		android_entry_encode(entry, config_of(source), &log->tags, event, &time);
	log->total++;
	log->skipped += result == ENTRY_SKIPPED;
	log->failed += result > ENTRY_SKIPPED;
	source->losses.by[LOSS_MALFORMED].gaps += result == ENTRY_MALFORMED;
	if (result == ENTRY_UNKNOWN_TAG)
		outcomes_add(&source->outcomes, OUTCOME_EVENT, OUTCOME_ABSENT,
			     "some binary entries", TAGS " lacks their tags");
	if (result != ENTRY_WRITTEN)
		return;
	uint64_t offset = offset_for(log, time);
	if (offset != log->events_offset || log->events.size >= PACKET_SIZE)
		send_events(source);
	log->events_offset = offset;
	wire_span(&log->events, ANDROID_LOG_PACKET_EVENTS, span_of(event));
}

static void disconnect(struct android_log *log)
{
	if (!log->watch)
		return;
	watch_destroy(TAKE_PTR(log->watch));
	close_fd(&log->fd);
}

// Entries are missed until on_timer has connected.
static void begin_gap(struct source *source, const char *why)
{
	struct android_log *log = source->state;
	source->losses.by[LOSS_NOT_RUNNING].gaps++;
	outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_LIMITED, source->type->name, "%s",
		     why);
	timer_start(log->timer, RETRY_MS);
}

// Reads up to that many entries, and arranges for the next read.
static void read_entries(struct source *source, size_t limit)
{
	struct android_log *log = source->state;
	check_clock(source);
	AUTO_FREE uint8_t *entry = xmalloc(MAX_ENTRY_SIZE);
	AUTO(buffer_deinit) struct buffer event = { 0 };
	ssize_t size = 0;
	for (; limit && (size = recv(log->fd, entry, MAX_ENTRY_SIZE, 0)) > 0; limit--)
		add_entry(source, (struct span){ entry, (size_t)size }, &event);
	bool has_ended = limit && (size == 0 || (errno != EAGAIN && errno != EINTR));
	send_events(source);
	if (has_ended) {
		disconnect(log);
		begin_gap(source, "logd has closed the connection");
	} else if (!limit) {
		timer_start(log->timer, 0);
	} else {
		timer_stop(log->timer);
		watch_set(log->watch, UV_READABLE);
	}
	source_account_update(source);
}

// The read is put off for a moment, so that one wake-up serves many entries.
static void on_readable(void *context, int events)
{
	(void)events;
	struct android_log *log = ((struct source *)context)->state;
	watch_set(log->watch, 0);
	timer_start_aligned(log->timer, BATCH_MS);
}

// Returns 0 or a negative errno.
static int connect_to_logd(struct source *source)
{
	struct android_log *log = source->state;
	const Pb__AndroidLogConfig *config = config_of(source);
	bool wants_history = config->preserve_log_buffer && !log->total; // or entries would repeat
	AUTO(buffer_deinit) struct buffer command = { 0 };
	buffer_printf(&command, "stream %slids=", wants_history ? "" : "tail=1 ");
	for (size_t i = 0; i < config->n_log_ids; i++)
		buffer_printf(&command, "%s%d", i ? "," : "", (int)config->log_ids[i]);
	if (!config->n_log_ids)
		buffer_printf(&command, "0,2,3,4,7"); // main, events, system, crash and kernel

	const struct sockaddr_un address = { AF_UNIX, SYSTEM_LOGD_SOCKET };
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    send(fd, command.data, command.size, MSG_NOSIGNAL) < 0)
		return -errno;
	log->watch = watch_create(source->host->loop, fd, on_readable, source);
	if (!log->watch)
		return -EIO;
	log->fd = take_fd(&fd);
	watch_set(log->watch, UV_READABLE);
	return 0;
}

static void on_timer(void *context)
{
	struct source *source = context;
	struct android_log *log = source->state;
	if (log->watch) {
		read_entries(source, ENTRIES_IN_A_TURN);
	} else if (connect_to_logd(source) < 0) {
		timer_start(log->timer, RETRY_MS);
	} else {
		// The gap's reason goes into the trace here, and does not apply to later files.
		source_account_report(source, false);
		outcomes_remove(&source->outcomes, source->type->name);
	}
}

static void tell_absent(struct source *source, int error)
{
	outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name,
		     "cannot connect to " SYSTEM_LOGD_SOCKET ": %s", strerror(error));
}

static void setup(struct source *source)
{
	if (source->host->settings.is_trial && !file_exists(AT_FDCWD, SYSTEM_LOGD_SOCKET))
		tell_absent(source, ENOENT);
}

static void start(struct source *source)
{
	struct android_log *log = source->state;
	log->timer = loop_timer_create(source->host->loop, on_timer, source);
	log->offset = log->earlier_offset = clock_boot_ns() - clock_ns(CLOCK_REALTIME);
	AUTO_FREE char *tags = file_text(AT_FDCWD, TAGS);
	if (tags)
		event_tags_parse(&log->tags, tags);
	int result = connect_to_logd(source);
	if (result == 0)
		return;
	bool may_yet_start = system_is_android() && (result == -ENOENT || result == -ECONNREFUSED);
	if (may_yet_start)
		begin_gap(source, "logd was not running at the start");
	else
		tell_absent(source, -result);
}

static void flush(struct source *source)
{
	struct android_log *log = source->state;
	if (log->watch)
		read_entries(source, ENTRIES_IN_A_FLUSH);
	size_t packet = wire_begin(&source->packet, TRACE_PACKET_ANDROID_LOG);
	size_t stats = wire_begin(&source->packet, ANDROID_LOG_PACKET_STATS);
	wire_uint(&source->packet, STATS(NUM_TOTAL), log->total);
	wire_uint(&source->packet, STATS(NUM_FAILED), log->failed);
	wire_uint(&source->packet, STATS(NUM_SKIPPED), log->skipped);
	wire_end(&source->packet, stats);
	wire_end(&source->packet, packet);
	source_send(source, clock_boot_ns());
}

static void stop(struct source *source)
{
	struct android_log *log = source->state;
	if (log->watch)
		read_entries(source, ENTRIES_IN_A_FLUSH);
	disconnect(log);
	loop_timer_destroy(log->timer);
	event_tags_deinit(&log->tags);
	buffer_deinit(&log->events);
}

const struct source_type android_log_source = {
	.name = "android.log",
	.state_size = sizeof(struct android_log),
	.setup = setup,
	.start = start,
	.flush = flush,
	.stop = stop,
};
