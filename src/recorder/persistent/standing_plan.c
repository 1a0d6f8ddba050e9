#include "recorder/persistent/standing_plan.h"

#include <inttypes.h>
#include <libgen.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "config/options.h"
#include "recorder/config_builder.h"
#include "trace_numbers.h"
#include "wire/deflate_sink.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define DEFAULT_DIRECTORY "/var/lib/traceferry"
#define MAX_QUOTA_KB (UINT64_C(1) << 40)

enum {
	FORMAT_VERSION = 1,
	MAX_SESSIONS = 16,
	MAX_NAME = 64,
	MIN_QUOTA_KB = 256,
	MIN_FILE_KB = 32,
	DEFAULT_FILE_KB = 32 << 10,
	MIN_FLUSH_PERIOD_MS = 100,
	MAX_CLEAR_PERIOD_MS = 10000,
	// Disabling thousands of events takes long on a slow board, and the last data follows that.
	STOP_TIMEOUT_MS = 30000,
	// How long the producers of untrusted users can delay a snapshot, a reload or a stop.
	UNTRUSTED_TIMEOUT_MS = 500,
};

// Also sets plan->file_bytes.
static int check_continuous(struct standing_plan *plan, struct failure *err)
{
	const Pb__StandingSession__Continuous *continuous = plan->message->continuous;
	uint64_t quota_kb = plan->message->quota_kb;
	uint64_t file_kb =
		continuous->has_file_kb ? continuous->file_kb : MIN(quota_kb / 8, DEFAULT_FILE_KB);
	if (file_kb < MIN_FILE_KB || file_kb > quota_kb / 2)
		return refuse(err, "file_kb must be from %d to half of quota_kb, which is %" PRIu64,
			      MIN_FILE_KB, quota_kb / 2);
	if (continuous->flush_period_ms < MIN_FLUSH_PERIOD_MS)
		return refuse(err, "flush_period_ms must be at least %d", MIN_FLUSH_PERIOD_MS);
	plan->file_bytes = file_kb * 1024;
	return 0;
}

static int check_mode(struct standing_plan *plan, struct failure *err)
{
	const Pb__StandingSession *session = plan->message;
	bool is_continuous = session->continuous != NULL;
	bool is_flight_recorder = session->flight_recorder != NULL;
	if (is_continuous == is_flight_recorder)
		return refuse(err, "it needs either continuous { } or flight_recorder { }");
	if (session->quota_kb < MIN_QUOTA_KB || session->quota_kb > MAX_QUOTA_KB)
		return refuse(err, "quota_kb must be from %d to %" PRIu64, MIN_QUOTA_KB,
			      MAX_QUOTA_KB);
	if (is_continuous)
		return check_continuous(plan, err);
	if (session->flight_recorder->n_kernel_event > OPTIONS_MAX_TRIGGERS)
		return refuse(err, "there may be %d kernel_event at most", OPTIONS_MAX_TRIGGERS);
	return 0;
}

// Checks the trace_config block that the user may give. Also sets plan->compress.
static int check_base(struct standing_plan *plan, struct failure *err)
{
	static const struct {
		uint32_t number;
		const char *name;
	} forbidden[] = {
		{ TRACE_CONFIG_DURATION_MS, "duration_ms" },
		{ TRACE_CONFIG_TRIGGER_CONFIG, "trigger_config" },
		{ TRACE_CONFIG_OUTPUT_PATH, "output_path" },
		{ TRACE_CONFIG_MAX_FILE_SIZE_BYTES, "max_file_size_bytes" },
		{ TRACE_CONFIG_UNIQUE_SESSION_NAME, "unique_session_name" },
		{ TRACE_CONFIG_EXCLUSIVE_PRIO, "exclusive_prio" },
	};
	struct span base = message_span(plan->message->trace_config);
	FOR_EACH_FIELD(field, base)
		FOR_EACH(entry, forbidden, ARRAY_SIZE(forbidden))
			if (field->number == entry->number)
				return refuse(
					err, "%s has no place in a standing session's trace_config",
					entry->name);
	if (plan->message->has_buffer_kb &&
	    (!plan->message->buffer_kb || wire_get_bytes(base, TRACE_CONFIG_BUFFERS).data))
		return refuse(err,
			      "buffer_kb cannot be 0, or stand beside buffers in trace_config");
	plan->compress = plan->message->compress || trace_config_asks_for_deflate(base);
	if (plan->compress && !deflate_is_built_in)
		return refuse(err, "this traceferry was built without zlib, so it cannot compress");
	return 0;
}

// The trigger has no stop_delay_ms. The snapshot queue waits for delay_ms itself, and has to hear
// of each trigger at once.
static void add_trigger(struct buffer *config, const char *name, bool is_kernel_event)
{
	size_t begun = wire_begin(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGERS);
	wire_string(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_NAME, name);
	if (is_kernel_event)
		wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_KERNEL_EVENT_ONLY, true);
	wire_end(config, begun);
}

// Has the producer activate the trigger `name` whenever the kernel event occurs.
static void add_producer_trigger(Pb__Options *options, const char *name, const char *event)
{
	Pb__Options__Trigger *trigger = xmalloc(sizeof(*trigger));
	pb__options__trigger__init(trigger);
	trigger->name = xstrdup(name);
	trigger->event = xstrdup(event);
	*APPEND(options->trigger, options->n_trigger) = trigger;
}

// A ring overwrites the interned names that later events refer to. So the sources clear their
// incremental state, and write it again, at least four times within a snapshot's `seconds`.
static void add_clear_period(uint32_t seconds, struct buffer *config)
{
	uint64_t period_ms = MAX_CLEAR_PERIOD_MS;
	if (seconds)
		period_ms = MIN((uint64_t)seconds * 1000 / 4, period_ms);
	size_t begun = wire_begin(config, TRACE_CONFIG_INCREMENTAL_STATE_CONFIG);
	wire_uint(config, TRACE_CONFIG_INCREMENTAL_STATE_CONFIG_CLEAR_PERIOD_MS, period_ms);
	wire_end(config, begun);
}

// Adds a flight recorder's settings to a TraceConfig, and to the options of its ftrace source.
static void add_flight_recorder(const Pb__StandingSession *session, struct buffer *config,
				Pb__Options *options)
{
	const Pb__StandingSession__FlightRecorder *recorder = session->flight_recorder;
	if (!wire_get_bytes(span_of(config), TRACE_CONFIG_INCREMENTAL_STATE_CONFIG).data)
		add_clear_period(recorder->seconds, config);

	size_t begun = wire_begin(config, TRACE_CONFIG_TRIGGER_CONFIG);
	wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_MODE,
		  TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT);
	wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_TIMEOUT_MS, TRIGGER_TIMEOUT_NEVER);
	FOR_EACH(name, recorder->trigger, recorder->n_trigger)
		add_trigger(config, *name, false);
	FOR_EACH(event, recorder->kernel_event, recorder->n_kernel_event) {
		AUTO_FREE char *name = xasprintf("%s: %s", session->name, *event);
		add_trigger(config, name, true);
		add_producer_trigger(options, name, *event);
	}
	wire_end(config, begun);
}

// Adds the events that have been enabled since boot. The preserved buffer is full of them, and the
// producer translates only the events that a session asks for.
static void add_boot_events(const struct tracefs *top, const char *instance, struct strings *events)
{
	AUTO(tracefs_close) struct tracefs fs;
	if (tracefs_open_instance(&fs, top, instance, &(struct failure){ 0 }) < 0)
		return; // the producer will report it, for this session alone
	AUTO_FREE char *list = file_text(fs.fd, "set_event");
	if (!list)
		return;
	char *cursor = list;
	for (char *event = text_next_word(&cursor); event; event = text_next_word(&cursor))
		strings_add(events, event);
	// Markers need no enabling, so set_event never lists them.
	if (events->count)
		strings_add(events, "ftrace/print");
}

// Makes plan->config.
static int build_config(struct standing_plan *plan, const struct tracefs *fs, struct failure *err)
{
	const Pb__StandingSession *session = plan->message;
	AUTO(buffer_deinit) struct buffer base = { 0 };
	AUTO_MESSAGE Pb__Options *options = options_create();
	// The defaults come first, so that the same fields in the user's config override them.
	wire_uint(&base, TRACE_CONFIG_DATA_SOURCE_STOP_TIMEOUT_MS, STOP_TIMEOUT_MS);
	// A config that sets its own timeout has chosen to wait for its programs.
	if (!wire_get_uint(message_span(session->trace_config), TRACE_CONFIG_FLUSH_TIMEOUT_MS))
		wire_uint(&base, TRACE_CONFIG_UNTRUSTED_TIMEOUT_MS, UNTRUSTED_TIMEOUT_MS);
	buffer_append(&base, session->trace_config.data, session->trace_config.len);
	wire_string(&base, TRACE_CONFIG_UNIQUE_SESSION_NAME, session->name);
	if (session->flight_recorder)
		add_flight_recorder(session, &base, options);

	AUTO(strings_deinit) struct strings events = { 0 };
	if (session->from_boot && fs)
		add_boot_events(fs, or_empty(session->instance), &events);
	FOR_EACH(event, session->event, session->n_event)
		strings_add(&events, *event);

	const struct config_builder builder = {
		.base = span_of(&base),
		.fs = fs,
		.buffer_kb = session->buffer_kb,
		.is_ring = session->flight_recorder != NULL,
		.events = events,
		.options = options,
		.instance = session->instance,
		.preserve = session->from_boot,
		.kernel_buffer_kb = session->kernel_buffer_kb,
	};
	AUTO(buffer_deinit) struct buffer config = { 0 };
	if (config_builder_build(&builder, &config, err) < 0)
		return -EINVAL;
	if (trace_config_init(&plan->config, span_of(&config), err) < 0)
		return -EINVAL;
	if (session->flight_recorder && plan->config.buffer_bytes > session->quota_kb * 1024)
		return refuse(err,
			      "a snapshot can have %" PRIu64
			      " KiB, so quota_kb must be at least that",
			      plan->config.buffer_bytes / 1024);
	return trace_config_check_honoured(&plan->config, err);
}

// The name becomes a part of file names. `plan` is the last of the list `plans`.
static int check_name(const struct standing_plan *plans, const struct standing_plan *plan,
		      struct failure *err)
{
	const char *name = or_empty(plan->message->name);
	if (!text_only_has(name, TEXT_IDENTIFIER "-") || name[0] == '-' || strlen(name) > MAX_NAME)
		return refuse(err, "it needs a name of up to %d letters, digits, '_' and '-'",
			      MAX_NAME);
	for (const struct standing_plan *other = plans; other != plan; other = other->next)
		if (text_equal(other->message->name, name))
			return refuse(err, "another session has that name");
	return 0;
}

// Fills in a plan that has its message, and is the last of the list `plans`.
static int complete_plan(const struct standing_plan *plans, struct standing_plan *plan,
			 const struct tracefs *fs, struct failure *err)
{
	if (check_name(plans, plan, err) < 0)
		return -EINVAL;
	if (check_mode(plan, err) < 0)
		return -EINVAL;
	if (check_base(plan, err) < 0)
		return -EINVAL;
	return build_config(plan, fs, err);
}

// The caller frees the result.
static char *locate_directory(const char *directory, const char *config_path)
{
	if (!directory)
		return xstrdup(DEFAULT_DIRECTORY);
	if (directory[0] == '/')
		return xstrdup(directory);
	AUTO_FREE char *copy = xstrdup(config_path);
	AUTO_FREE char *folder = realpath(dirname(copy), NULL);
	return xasprintf("%s/%s", folder ? folder : ".", directory);
}

static int add_plans(struct standing_plan **plans, const Pb__ServiceConfig *config,
		     const char *path, const struct tracefs *fs, uint64_t max_buffer_bytes,
		     struct failure *err)
{
	if (config->version > FORMAT_VERSION)
		return refuse(err, "it is of version %" PRIu32 ", and this traceferry reads %d",
			      config->version, FORMAT_VERSION);
	if (!config->n_session || config->n_session > MAX_SESSIONS)
		return refuse(err, "it needs from 1 to %d blocks of session { }", MAX_SESSIONS);
	uint64_t needed_bytes = 0;
	struct standing_plan **end = plans;
	FOR_EACH(session, config->session, config->n_session) {
		struct standing_plan *plan = xcalloc(1, sizeof(*plan));
		*end = plan;
		end = &plan->next;
		plan->message = message_clone(*session);
		plan->directory = locate_directory(config->directory, path);
		message_pack(*session, &plan->identity);
		buffer_printf(&plan->identity, "%s", plan->directory);
		if (complete_plan(*plans, plan, fs, err) < 0) {
			failure_add_context(err, "session \"%.100s\"", or_empty((*session)->name));
			return -EINVAL;
		}
		needed_bytes += plan->config.buffer_bytes;
		// A snapshot takes as much memory again until it is written.
		if ((*session)->flight_recorder)
			needed_bytes += plan->config.buffer_bytes;
	}
	if (needed_bytes > max_buffer_bytes)
		return refuse(err,
			      "its buffers and snapshots need %" PRIu64
			      " KiB, and the limit is %" PRIu64
			      "; lower buffer_kb, or raise --max-buffer-kb",
			      needed_bytes / 1024, max_buffer_bytes / 1024);
	return 0;
}

int standing_plans_create(struct standing_plan **out, const struct config_file *file,
			  const struct tracefs *fs, uint64_t max_buffer_bytes, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (config_file_to_standing(file, &bytes, err) < 0)
		return -EINVAL;
	AUTO_MESSAGE Pb__ServiceConfig *config =
		pb__service_config__unpack(NULL, bytes.size, bytes.data);
	if (!config)
		return fail(err, ENOMEM, "cannot read %s", file->name);
	AUTO(standing_plans_destroy) struct standing_plan *plans = NULL;
	if (add_plans(&plans, config, file->name, fs, max_buffer_bytes, err) < 0) {
		failure_add_context(err, "%s", file->name);
		return -EINVAL;
	}
	*out = TAKE_PTR(plans);
	return 0;
}

static bool leaves_no_use(const struct standing_plan *plan, const struct outcome *outcome)
{
	if (outcome->kind == OUTCOME_TRIGGER)
		return true;
	// A config's own sources may have a use without the one that finds nothing to record.
	return outcome->kind == OUTCOME_SOURCE &&
	       (outcome->result != OUTCOME_ABSENT || !plan->message->trace_config.len);
}

// A source that has nothing to record is explained by the first event that it lacks.
static const struct outcome *reason_for(const struct outcomes *outcomes,
					const struct outcome *fatal)
{
	if (fatal->result == OUTCOME_ABSENT)
		FOR_EACH(outcome, outcomes->items, outcomes->count)
			if (outcome->kind == OUTCOME_EVENT || outcome->kind == OUTCOME_FILTER)
				return outcome;
	return fatal;
}

int standing_plan_check_outcomes(const struct standing_plan *plan, const struct outcomes *outcomes,
				 struct failure *err)
{
	FOR_EACH(outcome, outcomes->items, outcomes->count) {
		if (!leaves_no_use(plan, outcome))
			continue;
		AUTO_FREE char *what = outcome_describe(reason_for(outcomes, outcome));
		return refuse(err, "cannot record %s", what);
	}
	return 0;
}

void standing_plans_destroy(struct standing_plan **plans)
{
	FOR_EACH_LINKED(plan, *plans) {
		message_free(plan->message);
		free(plan->directory);
		buffer_deinit(&plan->identity);
		trace_config_deinit(&plan->config);
		free(plan);
	}
	*plans = NULL;
}
