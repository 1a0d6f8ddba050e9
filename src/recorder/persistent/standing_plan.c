#include "recorder/persistent/standing_plan.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "config/options.h"
#include "ftrace/control/control.h"
#include "ftrace/control/selection.h"
#include "recorder/config_builder.h"
#include "recorder/flight_config.h"
#include "recorder/kernel_memory.h"
#include "recorder/persistent/counter_sources.h"
#include "symbols/binary_path.h"
#include "trace_numbers.h"
#include "version.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	MAX_NAME = 64,
	MAX_LABELS = 32,
	MAX_LABEL_VALUE = 256,
	MIN_KERNEL_BUFFER_KB = 32,
	MIN_FILE_KB = 32,
	DEFAULT_FILE_KB = 32 << 10,
	MIN_PERIOD_MS = 100,
	// Disabling thousands of events takes long on a slow board, and the last data follows that.
	STOP_TIMEOUT_MS = 30000,
	// How long the producers of untrusted users can delay a snapshot, a reload or a stop.
	UNTRUSTED_TIMEOUT_MS = 500,
};

uint64_t standing_plan_file_bytes(const struct standing_plan *plan)
{
	const Pb__StandingSession__Continuous *continuous = plan->message->continuous;
	if (continuous->has_file_kb)
		return MIN(continuous->file_kb * UINT64_C(1024), plan->quota_bytes / 2);
	return MIN(plan->quota_bytes / 8, DEFAULT_FILE_KB * UINT64_C(1024));
}

static int check_continuous(const Pb__StandingSession *session, struct failure *err)
{
	const Pb__StandingSession__Continuous *continuous = session->continuous;
	if (continuous->has_file_kb &&
	    (continuous->file_kb < MIN_FILE_KB || continuous->file_kb > session->quota_kb / 2))
		return refuse(err, "file_kb must be from %d to half of quota_kb, which is %" PRIu64,
			      MIN_FILE_KB, session->quota_kb / 2);
	if (continuous->flush_period_ms < MIN_PERIOD_MS)
		return refuse(err, "flush_period_ms must be at least %d", MIN_PERIOD_MS);
	return 0;
}

static int check_mode(struct standing_plan *plan, struct failure *err)
{
	const Pb__StandingSession *session = plan->message;
	bool is_continuous = session->continuous != NULL;
	bool is_flight_recorder = session->flight_recorder != NULL;
	if (is_continuous == is_flight_recorder)
		return refuse(err, "it needs either continuous { } or flight_recorder { }");
	if (session->quota_kb < PLAN_MIN_QUOTA_KB || session->quota_kb > PLAN_MAX_KB)
		return refuse(err, "quota_kb must be from %d to %" PRIu64, PLAN_MIN_QUOTA_KB,
			      PLAN_MAX_KB);
	if (session->counter_period_ms < MIN_PERIOD_MS)
		return refuse(err, "counter_period_ms must be at least %d", MIN_PERIOD_MS);
	return is_continuous ? check_continuous(session, err) : 0;
}

// Checks the trace_config block that the user may give. Also sets plan->compression.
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
	plan->compression = trace_config_compression(base);
	if (plan->message->compress && !plan->compression.codec)
		plan->compression.codec = CODEC_DEFLATE;
	return compression_prepare(plan->compression, err);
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

// A sixteenth of the limit for all CPUs together. 0 if the producer's default is within that.
static uint32_t default_kernel_buffer_kb(const struct plan_context *context)
{
	uint64_t size_kb = MAX(context->memory_kb / 16 / kernel_memory_cpus(context->fs),
			       MIN_KERNEL_BUFFER_KB);
	return context->memory_kb && size_kb < control_default_buffer_kb() ? (uint32_t)size_kb : 0;
}

// The name of the instance of the source, if that outlasts a reset. The caller frees it.
static char *persistent_instance_of(struct span source, const struct tracefs *fs)
{
	struct span ftrace = wire_get_bytes(source, DATA_SOURCE_CONFIG_FTRACE_CONFIG);
	AUTO_FREE char *name = wire_get_string(ftrace, FTRACE_CONFIG_INSTANCE_NAME);
	bool is_cleared = !wire_get_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER);
	return is_cleared && tracefs_is_persistent(fs, name) ? TAKE_PTR(name) : NULL;
}

static void find_persistent_instance(struct standing_plan *plan, const struct tracefs *fs)
{
	FOR_EACH(source, plan->config.sources, plan->config.source_count) {
		plan->persistent_instance = persistent_instance_of(source->config, fs);
		plan->persistent_source = source->config;
		if (plan->persistent_instance)
			return;
	}
}

// True if the session names no event, probe or data source beside its `counters`.
static bool has_only_counters(const Pb__StandingSession *session)
{
	return session->n_counters && !session->n_event && !session->n_optional_event &&
	       !session->from_boot && !session->n_markers && !session->n_probe &&
	       !session->stacks &&
	       !wire_get_bytes(message_span(session->trace_config), TRACE_CONFIG_DATA_SOURCES).data;
}

// Makes plan->config.
static int build_config(struct standing_plan *plan, const struct plan_context *context,
			struct failure *err)
{
	const struct tracefs *fs = context->fs;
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
	FOR_EACH(probe, session->probe, session->n_probe)
		*APPEND(options->probe, options->n_probe) = message_clone(*probe);
	FOR_EACH(binary, session->markers, session->n_markers)
		*APPEND(options->markers, options->n_markers) = xstrdup(*binary);

	AUTO(strings_deinit) struct strings events = { 0 };
	// A persistent buffer is not preserved: it has an earlier boot's events, or a wrong clock.
	bool is_persistent = session->instance && tracefs_is_persistent(fs, session->instance);
	FOR_EACH_NUMBERED(entry, span_of(&base), TRACE_CONFIG_DATA_SOURCES) {
		AUTO_FREE char *name = persistent_instance_of(
			wire_get_bytes(entry->bytes, TRACE_CONFIG_DATA_SOURCE_CONFIG), fs);
		is_persistent |= name != NULL;
	}
	if (session->from_boot && fs)
		add_boot_events(fs, or_empty(session->instance), &events);
	FOR_EACH(event, session->event, session->n_event)
		strings_add(&events, *event);
	FOR_EACH(event, session->optional_event, session->n_optional_event)
		strings_add(&events, *event);
	// Adding any source keeps the builder from adding the default ones.
	if (session->continuous && has_only_counters(session))
		config_builder_add_source(&base, "linux.system_info", 0, 0, NO_BYTES);

	struct config_builder builder = {
		.base = span_of(&base),
		.fs = fs,
		.buffer_kb = session->buffer_kb,
		.memory_kb = context->memory_kb,
		.events = events,
		.options = options,
		.instance = session->instance,
		.preserve = session->from_boot && !is_persistent,
		.is_persistent = is_persistent,
		.kernel_buffer_kb = session->kernel_buffer_kb,
		.default_kernel_buffer_kb = default_kernel_buffer_kb(context),
		.stacks = session->stacks,
		.wants_logs = session->logs,
	};
	if (session->flight_recorder &&
	    flight_config_add(session->flight_recorder, session->name, session->n_counters, &base,
			      options, &builder, err) < 0)
		return -EINVAL;
	AUTO(buffer_deinit) struct buffer config = { 0 };
	if (config_builder_build(&builder, &config, err) < 0)
		return -EINVAL;
	counter_sources_add(session, &config);
	if (trace_config_init(&plan->config, span_of(&config), err) < 0)
		return -EINVAL;
	if (session->flight_recorder && plan->config.buffer_bytes > session->quota_kb * 1024)
		return refuse(err,
			      "a snapshot can have %" PRIu64
			      " KiB, so quota_kb must be at least that",
			      plan->config.buffer_bytes / 1024);
	return 0;
}

// The name becomes a part of file names.
static int check_name(const char *name, struct failure *err)
{
	if (!text_only_has(name, TEXT_IDENTIFIER "-") || name[0] == '-' || strlen(name) > MAX_NAME)
		return refuse(err, "it needs a name of up to %d letters, digits, '_' and '-'",
			      MAX_NAME);
	return 0;
}

int standing_plan_check_labels(Pb__ConfigLabel *const *labels, size_t count, struct failure *err)
{
	if (count > MAX_LABELS)
		return refuse(err, "there may be %d labels at most", MAX_LABELS);
	FOR_EACH(label, labels, count) {
		const char *key = or_empty((*label)->key);
		if (!text_only_has(key, TEXT_IDENTIFIER "-./") || strlen(key) > MAX_NAME)
			return refuse(err,
				      "a label needs a key of up to %d letters, digits and any of "
				      "\"_-./\"",
				      MAX_NAME);
		if (strlen(or_empty((*label)->value)) > MAX_LABEL_VALUE)
			return refuse(err, "the label \"%s\" may have %d bytes at most", key,
				      MAX_LABEL_VALUE);
	}
	return 0;
}

// Appends those labels whose keys are not in `keys` yet. Of several with one key, the last counts.
static void add_labels(Pb__ConfigLabel *const *labels, size_t count, struct strings *keys,
		       struct buffer *out)
{
	while (count--) {
		if (strings_contain(keys, labels[count]->key))
			continue;
		strings_add(keys, labels[count]->key);
		size_t begun = wire_begin(out, IDENTITY_LABEL);
		wire_string(out, IDENTITY_LABEL_KEY, labels[count]->key);
		wire_string(out, IDENTITY_LABEL_VALUE, or_empty(labels[count]->value));
		wire_end(out, begun);
	}
}

// Appends what tells one version of the file from another. `cp -p` over the file keeps its inode
// and may keep its mtime, but not its ctime. `name` is NULL for the kernel.
static void describe_binary(const char *name, struct buffer *out)
{
	AUTO_FREE char *path = HAS_PROBES && name ? binary_find(name) : NULL;
	struct stat status = { 0 };
	stat(or_empty(path), &status);
	buffer_printf(out, " %ju %jd.%ld", (uintmax_t)status.st_ino,
		      (intmax_t)status.st_ctim.tv_sec, (long)status.st_ctim.tv_nsec);
}

// Sets plan->recorded: the block without the fields that only say when and how its data is saved,
// and then what else decides the recording. The bytes are only ever compared.
static void describe_recording(struct standing_plan *plan, const struct plan_context *context)
{
	Pb__StandingSession session = *plan->message;
	Pb__StandingSession__Continuous continuous = PB__STANDING_SESSION__CONTINUOUS__INIT;
	Pb__StandingSession__FlightRecorder recorder = { 0 };
	session.has_quota_kb = session.has_compress = session.has_autostart = false;
	session.n_label = 0;
	if (session.continuous) {
		PB_SET(&continuous, flush_period_ms, session.continuous->flush_period_ms);
		session.continuous = &continuous;
	} else {
		recorder = *session.flight_recorder;
		recorder.has_seconds = recorder.has_delay_ms = recorder.has_min_interval_seconds =
			false;
		recorder.n_trigger = 0;
		session.flight_recorder = &recorder;
	}
	message_pack(&session, &plan->recorded);
	bool has_default_size = !session.kernel_buffer_kb && plan->kernel_bytes;
	buffer_printf(&plan->recorded, "%" PRIu64 " %" PRIu32 " %s", plan->config.buffer_bytes,
		      has_default_size ? default_kernel_buffer_kb(context) : 0,
		      session.continuous || plan->persistent_instance ? plan->directory : "");
	// A uprobe is tied to an inode and an offset, so a changed program needs a new recording.
	FOR_EACH(binary, session.markers, session.n_markers)
		describe_binary(*binary, &plan->recorded);
	FOR_EACH(probe, session.probe, session.n_probe)
		describe_binary((*probe)->binary, &plan->recorded);
	FOR_EACH(call, recorder.slow_call, recorder.n_slow_call)
		describe_binary((*call)->binary, &plan->recorded);
}

int standing_plan_create(struct standing_plan **out, const Pb__StandingSession *session,
			 const struct plan_context *context, struct failure *err)
{
	AUTO(standing_plan_release) struct standing_plan *plan = xmalloc(sizeof(*plan));
	*plan = (struct standing_plan){ .users = 1,
					.message = message_clone(session),
					.file = xstrdup(context->file),
					.directory = xstrdup(context->directory),
					.quota_bytes = session->quota_kb * 1024 };
	if (check_name(or_empty(session->name), err) < 0 || check_mode(plan, err) < 0 ||
	    check_base(plan, err) < 0 ||
	    standing_plan_check_labels(session->label, session->n_label, err) < 0 ||
	    build_config(plan, context, err) < 0)
		return -EINVAL;
	// A snapshot takes as much memory again until it is written.
	plan->service_bytes = plan->config.buffer_bytes * (session->flight_recorder ? 2 : 1);
	plan->kernel_bytes = kernel_memory_bytes(&plan->config, context->fs);
	find_persistent_instance(plan, context->fs);
	describe_recording(plan, context);
	AUTO(strings_deinit) struct strings keys = { 0 };
	add_labels(session->label, session->n_label, &keys, &plan->labels);
	add_labels(context->settings->label, context->settings->n_label, &keys, &plan->labels);
	*out = TAKE_PTR(plan);
	return 0;
}

struct standing_plan *standing_plan_share(struct standing_plan *plan)
{
	plan->users++;
	return plan;
}

void standing_plan_release(struct standing_plan **place)
{
	struct standing_plan *plan = TAKE_PTR(*place);
	if (!plan || --plan->users)
		return;
	message_free(plan->message);
	free(plan->file);
	free(plan->directory);
	free(plan->persistent_instance);
	buffer_deinit(&plan->recorded);
	buffer_deinit(&plan->labels);
	trace_config_deinit(&plan->config);
	free(plan);
}

// True if one of the entries has that name. An outcome names a trigger with its filter, and an
// event without.
static bool lists(char *const *entries, size_t count, const char *name)
{
	FOR_EACH(entry, entries, count) {
		const char *filter;
		AUTO_FREE char *pattern = selection_split_filter(*entry, &filter);
		if (text_equal(*entry, name) || text_equal(pattern, name))
			return true;
	}
	return false;
}

static bool is_optional(const Pb__StandingSession *session, const struct outcome *outcome)
{
	const Pb__StandingSession__FlightRecorder *recorder = session->flight_recorder;
	if (outcome->result != OUTCOME_ABSENT)
		return false;
	if (outcome->kind == OUTCOME_TRIGGER)
		return recorder && lists(recorder->optional_kernel_event,
					 recorder->n_optional_kernel_event, outcome->name);
	return outcome->kind == OUTCOME_EVENT &&
	       lists(session->optional_event, session->n_optional_event, outcome->name) &&
	       !lists(session->event, session->n_event, outcome->name);
}

// The outcome that explains a source's outcome. For a source that has nothing to record, that is
// the first event that it lacks, or NULL if all that it lacks is optional.
static const struct outcome *reason_for(const struct standing_plan *plan,
					const struct outcomes *outcomes,
					const struct outcome *source)
{
	if (source->result != OUTCOME_ABSENT)
		return source;
	const struct outcome *reason = source;
	FOR_EACH(outcome, outcomes->items, outcomes->count) {
		if (is_optional(plan->message, outcome))
			reason = NULL;
		else if (outcome->kind == OUTCOME_EVENT || outcome->kind == OUTCOME_FILTER)
			return outcome;
	}
	return reason;
}

bool standing_plan_excuses(const struct standing_plan *plan, const struct outcomes *all,
			   const struct outcome *outcome)
{
	return outcome->kind == OUTCOME_SOURCE ? !reason_for(plan, all, outcome)
					       : is_optional(plan->message, outcome);
}

int standing_plan_check_outcomes(const struct standing_plan *plan, const struct outcomes *outcomes,
				 struct failure *err)
{
	const Pb__StandingSession *session = plan->message;
	// Other sources may have a use without the one that finds nothing to record.
	bool has_others = session->trace_config.len || session->n_counters;
	FOR_EACH(outcome, outcomes->items, outcomes->count) {
		if (outcome->kind != OUTCOME_SOURCE ||
		    (outcome->result == OUTCOME_ABSENT && has_others) ||
		    standing_plan_excuses(plan, outcomes, outcome))
			continue;
		AUTO_FREE char *what = outcome_describe(reason_for(plan, outcomes, outcome));
		return refuse(err, "cannot record %s", what);
	}
	return 0;
}
