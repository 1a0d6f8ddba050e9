#include "cli/record_config.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "config/config_file.h"
#include "config/options.h"
#include "config/unhonoured.h"
#include "ftrace/control/dynamic_events.h"
#include "ftrace/control/selection.h"
#include "producer/source_types.h"
#include "recorder/config_builder.h"
#include "recorder/flight_config.h"
#include "recorder/offered_sources.h"
#include "recorder/oneshot/stop_triggers.h"
#include "recorder/stack_sources.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

// Disabling thousands of events takes long on a slow board, and the last data follows that.
enum {
	STOP_TIMEOUT_MS = 30000
};

// Appends the TraceConfig that the file holds.
static int read_config_file(const char *path, struct buffer *out, struct failure *err)
{
	AUTO(config_file_deinit) struct config_file file = { 0 };
	if (config_file_read(&file, path, err) < 0)
		return -EINVAL;
	if (config_file_to_trace_config(&file, out, err) < 0)
		return -EINVAL;
	if (wire_get_bytes(span_of(out), TRACE_CONFIG_ACTIVATE_TRIGGERS).data)
		return refuse(err, "%s only activates triggers; use `traceferry trigger NAME`",
			      file.name);
	return 0;
}

// The recorder writes the file itself, so it takes over what the user's config says about files.
static void take_output_settings(struct span given, struct oneshot_options *options)
{
	// As in Perfetto, a config's own buffers bound the trace unless it says write_into_file.
	bool is_bounded = wire_get_bytes(given, TRACE_CONFIG_BUFFERS).data ||
			  wire_get_bytes(given, TRACE_CONFIG_TRIGGER_CONFIG).data;
	options->is_streaming = options->is_live || !is_bounded ||
				wire_get_uint(given, TRACE_CONFIG_WRITE_INTO_FILE);
	if (options->is_streaming)
		options->max_file_bytes = wire_get_uint(given, TRACE_CONFIG_MAX_FILE_SIZE_BYTES);
	if (!options->compression.codec && !options->is_live)
		options->compression = trace_config_compression(given);
	struct failure err;
	if (compression_prepare(options->compression, &err) < 0) {
		log_warning("the trace is not compressed: %s", err.message);
		options->compression.codec = CODEC_NONE;
	}
}

// Appends the TraceConfig for the config builder to start from: our defaults, then the user's file.
static int make_base(const struct record_request *request, struct oneshot_options *options,
		     struct buffer *base, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer given = { 0 };
	if (request->config_path) {
		if (read_config_file(request->config_path, &given, err) < 0)
			return -EINVAL;
	}
	take_output_settings(span_of(&given), options);

	if (!request->uses_system)
		wire_uint(base, TRACE_CONFIG_DATA_SOURCE_STOP_TIMEOUT_MS, STOP_TIMEOUT_MS);
	uint32_t overridden[] = { 0, 0 };
	if (options->duration_ms) // from --time
		overridden[0] = TRACE_CONFIG_DURATION_MS;
	wire_copy_except(base, span_of(&given), overridden);
	return 0;
}

// Warns of each data source that no producer has registered. Returns an exit status.
static int check_sources(const struct record_request *request, const struct trace_config *config,
			 const struct strings *registered, bool has_own_producer)
{
	if (record_request_has_stacks(request) && !strings_contain(registered, PERF_SOURCE)) {
		log_error("%s", request->uses_system
					? "the service has no producer of stacks; run `traceferry "
					  "producer --background`"
					: "stacks are not in this build: configure it with "
					  "-Dstacks=enabled");
		return STATUS_FAILED;
	}
	// Upstream's producer would ignore our options, and sample every process.
	if (record_request_has_stacks(request) && !has_own_producer) {
		log_error("these options for stacks need traceferry's producer");
		return STATUS_FAILED;
	}
	AUTO(strings_deinit) struct strings findings = { 0 };
	size_t found = offered_sources_check(config, registered, &findings);
	FOR_EACH(finding, findings.items, findings.count)
		log_warning("%s", *finding);
	if (findings.count && !request->uses_system)
		log_info("other programs' data sources need a running service, and --system");
	if (request->uses_system && !request->config_path &&
	    !strings_contain(registered, FTRACE_SOURCE)) {
		log_error("the service has no ftrace producer; run `traceferry producer "
			  "--background`");
		return STATUS_FAILED;
	}
	// Under a running service, a producer can still connect later.
	return found || request->uses_system ? STATUS_DONE : STATUS_USAGE;
}

// An unknown event is an error on the command line. In a config, which may well list events for
// other kernels too, it is one of the producer's outcomes. Returns an exit status.
static int check_events(const struct record_request *request, const struct tracefs *fs)
{
	int status = STATUS_DONE;
	FOR_EACH(entry, request->events.items, request->events.count) {
		const char *filter;
		AUTO_FREE char *pattern = selection_split_filter(*entry, &filter);
		AUTO(strings_deinit) struct strings matches = { 0 };
		// The producer defines the synthetic events that it knows, so they need not exist
		// yet.
		if (synthetic_is_known(or_empty(text_after(pattern, SYNTHETIC_GROUP "/"))) ||
		    selection_add_pattern(fs, pattern, &matches))
			continue;
		AUTO_FREE char *why = selection_explain_missing(fs, pattern);
		log_error("cannot record \"%s\": %s", pattern, why);
		status = STATUS_USAGE;
	}
	return status;
}

// Builds the config, and refuses one that `record` cannot run.
static int build_and_validate(const struct config_builder *builder,
			      const struct record_request *request, struct trace_config *config,
			      struct failure *err)
{
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (config_builder_build(builder, &bytes, err) < 0)
		return -EINVAL;
	if (trace_config_init(config, span_of(&bytes), err) < 0)
		return -EINVAL;
	if (config->trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT &&
	    !request->stop_triggers.count)
		return refuse(err, "CLONE_SNAPSHOT makes many traces; use a flight_recorder of "
				   "`traceferry service -c`");
	return 0;
}

// For --stop-on: makes the session a flight recorder, whose first snapshot is the trace.
static int add_stop_triggers(const struct record_request *request, struct oneshot_options *options,
			     struct buffer *base, Pb__Options *timeline,
			     struct config_builder *builder, struct failure *err)
{
	if (!options->has_own_producer)
		return refuse(err, "--stop-on needs traceferry's service and producer");
	if (wire_get_bytes(span_of(base), TRACE_CONFIG_TRIGGER_CONFIG).data)
		return refuse(err, "--stop-on cannot stand beside a config's trigger_config");
	AUTO_MESSAGE Pb__StandingSession__FlightRecorder *recorder = NULL;
	if (stop_triggers_parse(&request->stop_triggers, &recorder, err) < 0)
		return -EINVAL;
	recorder->seconds = (uint32_t)MIN((options->keep_ms + 999) / 1000, UINT32_MAX);
	// The clone finds its session by name.
	AUTO_FREE char *name = wire_get_string(span_of(base), TRACE_CONFIG_UNIQUE_SESSION_NAME);
	if (!*name) {
		free(name);
		name = request->uses_system ? xasprintf("record-%d", (int)getpid())
					    : xstrdup("record");
		wire_string(base, TRACE_CONFIG_UNIQUE_SESSION_NAME, name);
	}
	options->is_streaming = false;
	options->max_file_bytes = 0;
	return flight_config_add(recorder, name, false, base, timeline, builder, err);
}

static int build(const struct record_request *request, const struct tracefs *fs,
		 struct trace_config *config, struct oneshot_options *options, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer base = { 0 };
	if (make_base(request, options, &base, err) < 0)
		return -EINVAL;
	AUTO_MESSAGE Pb__Options *timeline = options_create();
	if (timeline_request_fill(&request->timeline, options->has_own_producer, timeline, err) < 0)
		return -EINVAL;

	Pb__StandingSession__Stacks stacks = PB__STANDING_SESSION__STACKS__INIT;
	stacks.profile_hz = request->profile_hz;
	stacks.event = request->stack_events.items;
	stacks.n_event = request->stack_events.count;
	stacks.off_cpu = request->off_cpu;
	stacks.has_stack_kb = (stacks.stack_kb = request->stack_kb) != 0;
	struct config_builder builder = {
		.base = span_of(&base),
		.fs = fs,
		.is_ring = !options->is_streaming,
		.has_foreign_producer = !options->has_own_producer,
		.events = request->events,
		.options = timeline,
		.kernel_buffer_kb = request->kernel_buffer_kb,
		.only_pid = request->only_command ? options->workload->pid : 0,
		.wants_logs = request->wants_logs,
		.stacks = record_request_has_stacks(request) ? &stacks : NULL,
	};
	if (request->stop_triggers.count &&
	    add_stop_triggers(request, options, &base, timeline, &builder, err) < 0)
		return -EINVAL;
	int result = build_and_validate(&builder, request, config, err);
	if (result < 0 && request->config_path)
		failure_add_context(err, "%s", request->config_path);
	// A running service may be upstream's, which can do more.
	if (result == 0 && request->config_path && !request->uses_system)
		unhonoured_log(config, span_of(&base), request->config_path);
	return result;
}

// For --only-command, the kernel keeps an event only if it fires while the command is running on
// that CPU. This names the chosen groups whose events about the command may fire in other tasks.
static void log_hidden_events(const struct record_request *request, const struct tracefs *fs)
{
	static const char *const own_groups[] = { "sched",    "task",	"raw_syscalls",
						  "syscalls", "ftrace", "exceptions" };
	AUTO(strings_deinit) struct strings events = { 0 };
	AUTO(strings_deinit) struct strings groups = { 0 };
	FOR_EACH(entry, request->events.items, request->events.count) {
		const char *filter;
		AUTO_FREE char *pattern = selection_split_filter(*entry, &filter);
		selection_add_pattern(fs, pattern, &events);
	}
	FOR_EACH(event, events.items, events.count) {
		*strchrnul(*event, '/') = '\0';
		bool is_own = false;
		FOR_EACH(group, own_groups, ARRAY_SIZE(own_groups))
			is_own |= text_equal(*group, *event);
		if (!is_own)
			strings_add(&groups, *event);
	}
	strings_sort(&groups);
	AUTO_FREE char *list = strings_join(&groups, ", ");
	if (groups.count)
		log_info("--only-command hides the events of %.200s that fire while another task "
			 "runs, as the completions of the command's I/O may",
			 list);
}

int record_config_make(const struct record_request *request, struct trace_config *config,
		       struct oneshot_options *options)
{
	AUTO(tracefs_close) struct tracefs fs;
	struct failure err, tracefs_err;
	bool can_trace = cli_open_tracefs(&fs, request->tracefs_path, !request->uses_system,
					  &tracefs_err) == 0;
	AUTO(strings_deinit) struct strings registered = { 0 };
	struct failure sources_err;
	int sources_result = 0;
	if (request->uses_system)
		sources_result = ask_registered_sources(&registered, &sources_err);
	else
		producer_list_sources(&registered);
	options->has_helpers = !request->uses_system;
	// Upstream's producer has the same name as ours, but not this source.
	options->has_own_producer = strings_contain(&registered, "traceferry.libraries");

	if (build(request, can_trace ? &fs : NULL, config, options, &err) < 0)
		return cli_refuse(&err);
	options->required_kinds = (request->events.count ? 1U << OUTCOME_FILTER : 0) |
				  (request->stop_triggers.count ? 1U << OUTCOME_TRIGGER : 0) |
				  timeline_request_kinds(&request->timeline);

	if (!can_trace && !request->uses_system && trace_config_has_source(config, FTRACE_SOURCE))
		return cli_fail(&tracefs_err);
	if (request->only_command && can_trace && tracefs_has_foreign_pids(&fs)) {
		failure_set(
			&err, 0,
			"--only-command cannot work inside a pid namespace, since the "
			"kernel's filter takes the host's pids; run it outside, or leave that out");
		return cli_fail(&err);
	}
	if (can_trace) {
		int status = check_events(request, &fs);
		if (status != STATUS_DONE)
			return status;
		if (request->only_command)
			log_hidden_events(request, &fs);
	}
	return sources_result < 0
		       ? cli_fail(&sources_err)
		       : check_sources(request, config, &registered, options->has_own_producer);
}
