#include "producer/logs/journald.h"

#include <systemd/sd-journal.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/library.h"
#include "base/loop.h"
#include "base/text.h"
#include "producer/source_account.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define EVENT(name) SYSTEMD_JOURNALD_EVENT_##name

#define FUNCTIONS(X, prefix)            \
	X(prefix, close)                \
	X(prefix, get_data)             \
	X(prefix, get_fd)               \
	X(prefix, get_monotonic_usec)   \
	X(prefix, has_persistent_files) \
	X(prefix, has_runtime_files)    \
	X(prefix, next)                 \
	X(prefix, open)                 \
	X(prefix, previous)             \
	X(prefix, process)              \
	X(prefix, seek_head)            \
	X(prefix, seek_tail)
LIBRARY_DEFINE(sd, "libsystemd.so.0", FUNCTIONS, sd_journal_)

enum {
	ENTRIES_IN_A_TURN = 200,
	ENTRIES_IN_A_FLUSH = 100000,
	DEFAULT_PRIORITY = 6, // as journald takes an entry that has none
};

struct journald {
	sd_journal *journal; // NULL if there is none
	int fd;		     // the journal's own
	struct watch *watch;
	struct timer *timer; // for the rest of a long read
	uint64_t total, failed;
};

static const struct journal_field {
	const char *name;
	uint32_t number;
	bool is_text;
} fields[] = {
	{ "_PID", EVENT(PID), false },		{ "_TID", EVENT(TID), false },
	{ "_UID", EVENT(UID), false },		{ "_GID", EVENT(GID), false },
	{ "PRIORITY", EVENT(PRIO), false },	{ "SYSLOG_IDENTIFIER", EVENT(TAG), true },
	{ "MESSAGE", EVENT(MESSAGE), true },	{ "_COMM", EVENT(COMM), true },
	{ "_EXE", EVENT(EXE), true },		{ "_SYSTEMD_UNIT", EVENT(SYSTEMD_UNIT), true },
	{ "_HOSTNAME", EVENT(HOSTNAME), true }, { "_TRANSPORT", EVENT(TRANSPORT), true },
};

static void encode_field(sd_journal *journal, const struct journal_field *field, struct buffer *out)
{
	struct span data; // NAME=VALUE
	size_t start = strlen(field->name) + 1;
	if (sd.get_data(journal, field->name, &data.data, &data.size) < 0 || data.size <= start)
		return;
	data = span_from(data, start);
	if (field->is_text) {
		wire_span(out, field->number, data);
		return;
	}
	AUTO_FREE char *digits = xstrndup(data.data, data.size);
	uint64_t value;
	if (text_to_u64(digits, &value) && value <= UINT32_MAX)
		wire_uint(out, field->number, value);
}

static bool is_listed(struct span event, uint32_t number, struct strings wanted)
{
	AUTO_FREE char *value = wire_get_string(event, number);
	return !wanted.count || strings_contain(&wanted, value);
}

// The library's own matches are not used: with those it loses its place at the journal's end if no
// earlier entry matches.
static bool is_wanted(const Pb__SystemdJournaldConfig *config, struct span event)
{
	if (!config)
		return true;
	if (config->has_min_prio &&
	    wire_get_uint_or(event, EVENT(PRIO), DEFAULT_PRIORITY) > config->min_prio)
		return false;
	return is_listed(event, EVENT(TAG),
			 (struct strings){ config->filter_identifiers,
					   config->n_filter_identifiers }) &&
	       is_listed(event, EVENT(SYSTEMD_UNIT),
			 (struct strings){ config->filter_units, config->n_filter_units });
}

static void write_entry(struct source *source, struct buffer *event)
{
	struct journald *state = source->state;
	uint64_t time_us;
	if (sd.get_monotonic_usec(state->journal, &time_us, NULL) < 0) { // it is of another boot
		state->failed++;
		return;
	}
	event->size = 0;
	FOR_EACH(field, fields, ARRAY_SIZE(fields))
		encode_field(state->journal, field, event);
	if (!is_wanted(source->config->journald_config, span_of(event)))
		return;
	state->total++;
	wire_span(&source->packet, TRACE_PACKET_JOURNALD_EVENT, span_of(event));
	wire_uint(&source->packet, TRACE_PACKET_TIMESTAMP_CLOCK_ID, BUILTIN_CLOCK_MONOTONIC);
	uint64_t monotonic = clock_kernel_ns(CLOCK_MONOTONIC);
	wire_uint(&source->packet, TRACE_PACKET_LOG_CLOCK_OFFSET, clock_boot_ns() - monotonic);
	source_send(source, time_us * 1000);
}

static void read_entries(struct source *source, size_t limit)
{
	struct journald *state = source->state;
	if (!state->timer) // it has not started
		return;
	sd.process(state->journal);
	AUTO(buffer_deinit) struct buffer event = { 0 };
	int result = 0;
	for (; limit && (result = sd.next(state->journal)) > 0; limit--)
		write_entry(source, &event);
	source->losses.by[LOSS_MALFORMED].gaps += result < 0;
	if (!limit)
		timer_start(state->timer, 0);
	source_account_update(source);
}

static void on_timer(void *context)
{
	read_entries(context, ENTRIES_IN_A_TURN);
}

static void on_changed(void *context, int events)
{
	(void)events;
	read_entries(context, ENTRIES_IN_A_TURN);
}

// Returns the descriptor that tells of changes.
static int open_journal(struct journald *state, struct failure *err)
{
	const char *problem = load_sd();
	if (problem)
		return refuse(err, "libsystemd cannot be loaded: %s", problem);
	int result = sd.open(&state->journal, SD_JOURNAL_LOCAL_ONLY);
	int fd = result < 0 ? result : sd.get_fd(state->journal);
	if (fd < 0)
		return fail(err, -fd, "cannot open the journal");
	if (sd.has_runtime_files(state->journal) <= 0 &&
	    sd.has_persistent_files(state->journal) <= 0)
		return refuse(err, "there is no journal that we may read");
	return fd;
}

// A journal must stay with the thread that opened it, so this is no job.
static void setup(struct source *source)
{
	struct journald *state = source->state;
	struct failure err;
	state->fd = open_journal(state, &err);
	if (state->fd >= 0)
		return;
	outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name, "%s",
		     err.message);
	if (state->journal)
		sd.close(TAKE_PTR(state->journal));
}

static void start(struct source *source)
{
	struct journald *state = source->state;
	if (!state->journal)
		return;
	sd.process(state->journal); // files may have come since the setup
	sd.seek_tail(state->journal);
	if (sd.previous(state->journal) <= 0)
		sd.seek_head(state->journal);
	state->timer = loop_timer_create(source->host->loop, on_timer, source);
	state->watch = watch_create(source->host->loop, state->fd, on_changed, source);
	if (state->watch) // or else each flush reads
		watch_set(state->watch, UV_READABLE);
}

static void flush(struct source *source)
{
	struct journald *state = source->state;
	read_entries(source, ENTRIES_IN_A_FLUSH);
	size_t begun = wire_begin(&source->packet, TRACE_PACKET_JOURNALD_EVENT);
	wire_uint(&source->packet, EVENT(NUM_TOTAL), state->total);
	wire_uint(&source->packet, EVENT(NUM_FAILED), state->failed);
	wire_end(&source->packet, begun);
	wire_uint(&source->packet, TRACE_PACKET_TIMESTAMP_CLOCK_ID, BUILTIN_CLOCK_BOOTTIME);
	source_send(source, clock_boot_ns());
}

static void stop(struct source *source)
{
	struct journald *state = source->state;
	read_entries(source, ENTRIES_IN_A_FLUSH);
	watch_destroy(state->watch);
	loop_timer_destroy(state->timer);
	if (state->journal)
		sd.close(state->journal);
}

const struct source_type journald_source = {
	.name = "linux.systemd_journald",
	.state_size = sizeof(struct journald),
	.setup = setup,
	.start = start,
	.flush = flush,
	.stop = stop,
};
