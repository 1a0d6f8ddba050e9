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
#include "wire/text_format.h"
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
	CLEAR_PERIOD_MS = 10000,
	STOP_TIMEOUT_MS = 30000,
	UNTRUSTED_TIMEOUT_MS = 500,
};

static int check_mode(struct standing_plan *plan, struct failure *err)
{
	const Pb__StandingSession *session = plan->message;
	if (!session->continuous == !session->flight_recorder)
		return refuse(err, "it needs either continuous { } or flight_recorder { }");
	if (session->quota_kb < MIN_QUOTA_KB || session->quota_kb > MAX_QUOTA_KB)
		return refuse(err, "quota_kb must be from %d to %" PRIu64, MIN_QUOTA_KB,
			      MAX_QUOTA_KB);
	if (session->flight_recorder) {
		if (session->flight_recorder->n_kernel_event > OPTIONS_MAX_TRIGGERS)
			return refuse(err, "there may be %d kernel_event at most",
				      OPTIONS_MAX_TRIGGERS);
		return 0;
	}
	uint64_t file_kb = session->continuous->has_file_kb
				   ? session->continuous->file_kb
				   : MIN(session->quota_kb / 8, DEFAULT_FILE_KB);
	if (file_kb < MIN_FILE_KB || file_kb > session->quota_kb / 2)
		return refuse(err, "file_kb must be from %d to half of quota_kb, which is %" PRIu64,
			      MIN_FILE_KB, session->quota_kb / 2);
	if (session->continuous->flush_period_ms < MIN_FLUSH_PERIOD_MS)
		return refuse(err, "flush_period_ms must be at least %d", MIN_FLUSH_PERIOD_MS);
	plan->file_bytes = file_kb * 1024;
	return 0;
}

static int check_base(struct standing_plan *plan, struct failure *err)
{
	static const struct {
		uint32_t number;
		const char *name;
	} foreign[] = {
		{ TRACE_CONFIG_DURATION_MS, "duration_ms" },
		{ TRACE_CONFIG_TRIGGER_CONFIG, "trigger_config" },
		{ TRACE_CONFIG_OUTPUT_PATH, "output_path" },
		{ TRACE_CONFIG_MAX_FILE_SIZE_BYTES, "max_file_size_bytes" },
		{ TRACE_CONFIG_UNIQUE_SESSION_NAME, "unique_session_name" },
		{ TRACE_CONFIG_EXCLUSIVE_PRIO, "exclusive_prio" },
	};
	struct span base = message_span(plan->message->trace_config);
	FOR_EACH_FIELD(field, base)
		FOR_EACH(entry, foreign, ARRAY_SIZE(foreign))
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

// The flight recorder sees to delay_ms itself, so it hears of each trigger at once.
static void add_trigger(struct buffer *config, const char *name, bool is_kernel_event)
{
	size_t begun = wire_begin(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGERS);
	wire_string(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_NAME, name);
	if (is_kernel_event)
		wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_KERNEL_EVENT_ONLY, true);
	wire_end(config, begun);
}

// Adds to a TraceConfig, and to the text of the ftrace source's options.
static void add_triggers(const Pb__StandingSession *session, struct buffer *config,
			 struct buffer *options)
{
	const Pb__StandingSession__FlightRecorder *recorder = session->flight_recorder;
	if (!wire_get_bytes(span_of(config), TRACE_CONFIG_INCREMENTAL_STATE_CONFIG).data) {
		// So that what a snapshot's events rely on is no older than the events.
		size_t begun = wire_begin(config, TRACE_CONFIG_INCREMENTAL_STATE_CONFIG);
		wire_uint(config, TRACE_CONFIG_INCREMENTAL_STATE_CONFIG_CLEAR_PERIOD_MS,
			  recorder->seconds
				  ? MIN((uint64_t)recorder->seconds * 250, CLEAR_PERIOD_MS)
				  : CLEAR_PERIOD_MS);
		wire_end(config, begun);
	}
	size_t begun = wire_begin(config, TRACE_CONFIG_TRIGGER_CONFIG);
	wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_MODE,
		  TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT);
	wire_uint(config, TRACE_CONFIG_TRIGGER_CONFIG_TRIGGER_TIMEOUT_MS, TRIGGER_TIMEOUT_NEVER);
	FOR_EACH(name, recorder->trigger, recorder->n_trigger)
		add_trigger(config, *name, false);
	FOR_EACH(event, recorder->kernel_event, recorder->n_kernel_event) {
		AUTO_FREE char *name = xasprintf("%s: %s", session->name, *event);
		add_trigger(config, name, true);
		buffer_printf(options, "trigger { name: ");
		text_format_quote(options, name);
		buffer_printf(options, " event: ");
		text_format_quote(options, *event);
		buffer_printf(options, " }\n");
	}
	wire_end(config, begun);
}

// The buffer is full of them, and only events that a session asks for are translated.
static int add_boot_events(const struct tracefs *top, const char *instance, struct strings *events,
			   struct failure *err)
{
	AUTO(tracefs_close) struct tracefs fs;
	int result = tracefs_open_instance(&fs, top, instance, err);
	if (result < 0)
		return result;
	AUTO_FREE char *list = file_text(fs.fd, "set_event");
	for (char *cursor = list, *event; list && (event = text_next_word(&cursor));)
		strings_add(events, event);
	if (events->count)
		strings_add(events, "ftrace/print");
	return 0;
}

static int build(struct standing_plan *plan, const struct tracefs *fs, struct failure *err)
{
	const Pb__StandingSession *session = plan->message;
	AUTO(buffer_deinit) struct buffer base = { 0 };
	AUTO(buffer_deinit) struct buffer options = { 0 };
	wire_uint(&base, TRACE_CONFIG_DATA_SOURCE_STOP_TIMEOUT_MS, STOP_TIMEOUT_MS);
	// A config that sets its own timeout has chosen to wait for its programs.
	if (!wire_get_uint(message_span(session->trace_config), TRACE_CONFIG_FLUSH_TIMEOUT_MS))
		wire_uint(&base, TRACE_CONFIG_UNTRUSTED_TIMEOUT_MS, UNTRUSTED_TIMEOUT_MS);
	buffer_append(&base, session->trace_config.data, session->trace_config.len);
	wire_string(&base, TRACE_CONFIG_UNIQUE_SESSION_NAME, session->name);
	if (session->flight_recorder)
		add_triggers(session, &base, &options);

	AUTO(strings_deinit) struct strings events = { 0 };
	if (session->from_boot && fs &&
	    add_boot_events(fs, or_empty(session->instance), &events, err) < 0)
		return -EINVAL;
	FOR_EACH(event, session->event, session->n_event)
		strings_add(&events, *event);

	const struct config_builder builder = {
		.base = span_of(&base),
		.fs = fs,
		.buffer_kb = session->buffer_kb,
		.is_ring = session->flight_recorder,
		.events = events,
		.options = options.size ? buffer_text(&options) : NULL,
		.instance = session->instance,
		.preserve = session->from_boot,
		.kernel_buffer_kb = session->kernel_buffer_kb,
	};
	AUTO(buffer_deinit) struct buffer config = { 0 };
	if (config_builder_build(&builder, &config, &plan->instances, err) < 0 ||
	    trace_config_init(&plan->config, span_of(&config), err) < 0)
		return -EINVAL;
	if (session->flight_recorder && plan->config.buffer_bytes > session->quota_kb * 1024)
		return refuse(err,
			      "a snapshot can have %" PRIu64
			      " KiB, so quota_kb must be at least that",
			      plan->config.buffer_bytes / 1024);
	return trace_config_check_honoured(&plan->config, err);
}

static int check_name(const struct standing_plan *all, const struct standing_plan *plan,
		      struct failure *err)
{
	const char *name = or_empty(plan->message->name);
	if (!text_only_has(name, TEXT_IDENTIFIER "-") || name[0] == '-' || strlen(name) > MAX_NAME)
		return refuse(err, "it needs a name of up to %d letters, digits, '_' and '-'",
			      MAX_NAME);
	for (; all != plan; all = all->next)
		if (text_equal(all->message->name, name))
			return refuse(err, "another session has that name");
	return 0;
}

static char *locate_directory(const char *directory, const char *config_path)
{
	if (!directory || directory[0] == '/')
		return xstrdup(directory ? directory : DEFAULT_DIRECTORY);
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
		struct standing_plan *plan = *end = xcalloc(1, sizeof(*plan));
		end = &plan->next;
		plan->message = message_clone(*session);
		plan->directory = locate_directory(config->directory, path);
		message_pack(*session, &plan->identity);
		buffer_printf(&plan->identity, "%s", plan->directory);
		if (check_name(*plans, plan, err) < 0 || check_mode(plan, err) < 0 ||
		    check_base(plan, err) < 0 || build(plan, fs, err) < 0) {
			failure_add_context(err, "session \"%.100s\"", or_empty((*session)->name));
			return -EINVAL;
		}
		// A snapshot counts as much again while it is being written.
		needed_bytes += plan->config.buffer_bytes * ((*session)->flight_recorder ? 2 : 1);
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

void standing_plans_destroy(struct standing_plan **plans)
{
	FOR_EACH_LINKED(plan, *plans) {
		message_free(plan->message);
		free(plan->directory);
		buffer_deinit(&plan->identity);
		trace_config_deinit(&plan->config);
		strings_deinit(&plan->instances);
		free(plan);
	}
	*plans = NULL;
}
