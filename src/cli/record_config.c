#include "cli/record_config.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "config/config_file.h"
#include "producer/source_types.h"
#include "recorder/config_builder.h"
#include "recorder/config_check.h"
#include "trace_numbers.h"
#include "wire/deflate_sink.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/text_format.h"
#include "wire/writer.h"

// Giving back thousands of events takes long on a slow board, and the last data comes after that.
enum {
	STOP_TIMEOUT_MS = 30000
};

static int read_base(const char *path, struct buffer *base, struct oneshot_options *options,
		     struct failure *err)
{
	AUTO(config_file_deinit) struct config_file file = { 0 };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	if (path && (config_file_read(&file, path, err) < 0 ||
		     config_file_to_trace_config(&file, &bytes, err) < 0))
		return -EINVAL;
	struct span given = span_of(&bytes);
	if (wire_get_bytes(given, TRACE_CONFIG_ACTIVATE_TRIGGERS).data)
		return refuse(err, "%s only activates triggers; use `traceferry trigger NAME`",
			      file.name);

	// As in Perfetto, a config's own buffers bound the trace unless it says write_into_file.
	options->is_streaming = wire_get_uint(given, TRACE_CONFIG_WRITE_INTO_FILE) ||
				(!wire_get_bytes(given, TRACE_CONFIG_BUFFERS).data &&
				 !wire_get_bytes(given, TRACE_CONFIG_TRIGGER_CONFIG).data);
	if (options->is_streaming)
		options->max_file_bytes = wire_get_uint(given, TRACE_CONFIG_MAX_FILE_SIZE_BYTES);
	options->compress |= trace_config_asks_for_deflate(given);
	if (options->compress && !deflate_is_built_in)
		log_warning(
			"this traceferry was built without zlib, so the trace is not compressed");
	wire_copy_except(base, given,
			 (uint32_t[]){ options->duration_ms ? TRACE_CONFIG_DURATION_MS : 0, 0 });
	return 0;
}

static int check_sources(const struct record_request *request, const struct trace_config *config)
{
	AUTO(strings_deinit) struct strings offered = { 0 };
	AUTO(strings_deinit) struct strings findings = { 0 };
	struct failure err;
	if (!request->uses_system)
		producer_list_sources(&offered);
	else if (ask_offered_sources(&offered, &err) < 0)
		return cli_fail(&err);

	// Under a running service, a producer can still come later.
	size_t found = config_check_sources(config, &offered, &findings);
	FOR_EACH(finding, findings.items, findings.count)
		log_warning("%s", *finding);
	if (findings.count && !request->uses_system)
		log_info("other programs' data sources need a running service, and --system");
	if (request->uses_system && !request->config_path &&
	    !strings_contain(&offered, FTRACE_SOURCE)) {
		log_error("the service has no ftrace producer; run `traceferry producer "
			  "--background`");
		return STATUS_FAILED;
	}
	return found || request->uses_system ? STATUS_DONE : STATUS_USAGE;
}

static int check_events(const struct record_request *request, const struct trace_config *config,
			const struct tracefs *fs)
{
	AUTO(strings_deinit) struct strings findings = { 0 };
	FOR_EACH(event, request->events.items, request->events.count)
		config_check_event(fs, *event, &findings);
	bool is_mistyped = findings.count;
	// A config may well list events for other kernels too.
	if (!is_mistyped)
		config_check_events(config, fs, &findings);
	FOR_EACH(finding, findings.items, findings.count)
		log_line(is_mistyped ? LOG_LEVEL_ERROR : LOG_LEVEL_WARNING, "%s", *finding);
	return is_mistyped ? STATUS_USAGE : STATUS_DONE;
}

// Appends options in text format. Probes are resolved here, where a mistake can be told at once.
static int write_timeline(const struct record_request *request, struct buffer *out,
			  struct failure *err)
{
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	if (probe_requests_resolve(&request->probes, probes, err) < 0)
		return -EINVAL;
	AUTO(buffer_deinit) struct buffer options = { 0 };
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	FOR_EACH(probe, probes->probe, probes->n_probe)
		wire_span(&options, OPTIONS_RESOLVED_PROBE,
			  message_span(message_pack(*probe, &bytes)));
	FOR_EACH(plot, request->plots.items, request->plots.count) {
		const char *dot = strrchr(*plot, '.');
		if (!dot)
			return refuse(err, "--plot needs EVENT.FIELD, not \"%s\"", *plot);
		size_t begun = wire_begin(&options, OPTIONS_COUNTER);
		wire_bytes(&options, OPTIONS_COUNTER_EVENT, *plot, (size_t)(dot - *plot));
		wire_string(&options, OPTIONS_COUNTER_FIELD, dot + 1);
		wire_end(&options, begun);
	}
	if (request->with_libraries)
		wire_uint(&options, OPTIONS_LIBRARIES, true);
	text_format_write("Options", span_of(&options), out);
	return 0;
}

static int build(const struct record_request *request, const struct tracefs *fs,
		 struct trace_config *config, struct oneshot_options *options, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer base = { 0 };
	if (!request->uses_system)
		wire_uint(&base, TRACE_CONFIG_DATA_SOURCE_STOP_TIMEOUT_MS, STOP_TIMEOUT_MS);
	AUTO(buffer_deinit) struct buffer timeline = { 0 };
	if (read_base(request->config_path, &base, options, err) < 0 ||
	    write_timeline(request, &timeline, err) < 0)
		return -EINVAL;
	const struct config_builder builder = {
		.base = span_of(&base),
		.fs = fs,
		.is_ring = !options->is_streaming,
		.events = request->events,
		.options = timeline.size ? buffer_text(&timeline) : NULL,
		.kernel_buffer_kb = request->kernel_buffer_kb,
		.only_pid = request->only_command ? options->workload->pid : 0
	};
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	int result = config_builder_build(&builder, &bytes, NULL, err);
	if (result == 0)
		result = trace_config_init(config, span_of(&bytes), err);
	if (result == 0 && !request->uses_system)
		result = trace_config_check_honoured(config, err);
	if (result == 0 && config->trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT)
		result = refuse(err, "CLONE_SNAPSHOT makes many traces; use a flight_recorder of "
				     "`traceferry service -c`");
	if (result < 0 && request->config_path)
		failure_add_context(err, "%s", request->config_path);
	return result;
}

int record_config_make(const struct record_request *request, struct trace_config *config,
		       struct oneshot_options *options)
{
	AUTO(tracefs_close) struct tracefs fs;
	struct failure err, tracefs_err;
	bool can_trace = cli_open_tracefs(&fs, request->tracefs_path, !request->uses_system,
					  &tracefs_err) == 0;
	if (build(request, can_trace ? &fs : NULL, config, options, &err) < 0)
		return cli_refuse(&err);
	options->is_strict = request->events.count || request->probes.count || request->plots.count;

	if (!can_trace && !request->uses_system && trace_config_has_source(config, FTRACE_SOURCE))
		return cli_fail(&tracefs_err);
	if (request->only_command && can_trace && tracefs_has_foreign_pids(&fs)) {
		failure_set(
			&err, 0,
			"--only-command cannot work inside a pid namespace, since the "
			"kernel's filter takes the host's pids; run it outside, or leave that out");
		return cli_fail(&err);
	}
	int status = can_trace ? check_events(request, config, &fs) : STATUS_DONE;
	return status == STATUS_DONE ? check_sources(request, config) : status;
}
