// traceferry check
#include <stdio.h>
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/ask.h"
#include "cli/check_config.h"
#include "cli/cli.h"
#include "ftrace/control/selection.h"
#include "perf/permission.h"
#include "stacks/library_rules.h"
#include "trace_numbers.h"
#include "version.h"
#include "wire/compression.h"
#include "wire/reader.h"

enum {
	PERSISTENT_MB_PER_CPU = 4
};

// Prints a line, or if `json` is not NULL, adds a member to its open object.
static void add_row(struct buffer *json, const char *name, const char *answer)
{
	if (json)
		json_string(json, name, answer);
	else
		cli_print("%-18s%s", name, answer);
}

struct feature {
	const char *name;
	const char *path;   // in tracefs; the feature is there if this exists
	const char *word;   // unless NULL, the file must also contain this
	const char *remedy; // what the feature needs
};

static bool has_feature(const struct tracefs *fs, const struct feature *feature)
{
	if (!feature->word)
		return file_exists(fs->fd, feature->path);
	AUTO_FREE char *text = file_text(fs->fd, "%s", feature->path);
	return text && strstr(text, feature->word);
}

static void print_features(const struct tracefs *fs, struct buffer *json)
{
	static const struct feature features[] = {
		{ "Scheduling", "events/sched/sched_switch", NULL, "CONFIG_EVENT_TRACING" },
		{ "CPU frequency", "events/power/cpu_frequency", NULL, "CONFIG_EVENT_TRACING" },
		{ "System calls", "events/raw_syscalls", NULL, "CONFIG_FTRACE_SYSCALLS" },
		{ "Instances", "instances", NULL,
		  "Linux 3.10; until then tracers share one buffer" },
		{ "Only a command", "options/event-fork", NULL, "Linux 4.7" },
		{ "Boot clock", "trace_clock", "boot",
		  "Linux 4.10; until then times are converted" },
		{ "Kernel probes", "kprobe_events", NULL, "CONFIG_KPROBE_EVENTS" },
		{ "User probes", "uprobe_events", NULL, "CONFIG_UPROBE_EVENTS" },
		{ "Function graph", "available_tracers", "function_graph",
		  "CONFIG_FUNCTION_GRAPH_TRACER" },
		{ "Synthetic events", "synthetic_events", NULL, "CONFIG_SYNTH_EVENTS" },
		{ "Swapping buffers", "snapshot", NULL,
		  "CONFIG_TRACER_SNAPSHOT; until then a trigger drains the buffer" },
		{ "Pressure", "/proc/pressure/cpu", "some",
		  "Linux 5.2 with CONFIG_PSI, and psi=1" },
	};
	FOR_EACH(feature, features, ARRAY_SIZE(features)) {
		AUTO_FREE char *lack = xasprintf("no; it needs %s", feature->remedy);
		add_row(json, feature->name, has_feature(fs, feature) ? "yes" : lack);
	}
}

// The alignment keeps the memory in one place if the kernel itself is placed at random.
static void print_persistence(const struct tracefs *fs, struct buffer *json)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	AUTO(strings_deinit) struct strings persistent = { 0 };
	file_list(fs->fd, "instances", &names);
	FOR_EACH(name, names.items, names.count)
		if (tracefs_is_persistent(fs, *name))
			strings_addf(&persistent, "instance: \"%s\"", *name);
	AUTO_FREE char *list = strings_join(&persistent, " or ");
	AUTO_FREE char *answer =
		persistent.count
			? xasprintf("yes, for a session with %s", list)
			: xasprintf("no; it needs %sthe kernel arguments "
				    "reserve_mem=%uM:0x2000000:trace "
				    "trace_instance=boot^traceoff@trace",
				    system_kernel_is_at_least(6, 12) ? "" : "Linux 6.12, and ",
				    PERSISTENT_MB_PER_CPU * (unsigned)system_cpu_count());
	add_row(json, "Across a panic", answer);
}

static void print_service(struct buffer *json)
{
	AUTO(buffer_deinit) struct buffer state = { 0 };
	struct failure err;
	int result = ask_service_state(&state, &err);
	AUTO_FREE char *version =
		wire_get_string(span_of(&state), TRACING_SERVICE_STATE_TRACING_SERVICE_VERSION);
	const char *answer = version;
	if (result == -ENOENT)
		answer = "none; `record` needs none";
	else if (result < 0)
		answer = err.message;
	add_row(json, "Running service", answer);
}

static void print_sampling(struct buffer *json)
{
	struct failure err = { "it needs a build with -Dstacks=enabled" }, unwinding = err;
	const char *extent = "no";
#if HAS_STACKS
	if (perf_check_sampling(true, &err) == 0)
		extent = "yes";
	else if (perf_check_sampling(false, &(struct failure){ 0 }) == 0)
		extent = "only of a command";
	if (library_rules_load(&unwinding) == 0)
		*unwinding.message = '\0';
#endif
	AUTO_FREE char *lack = xasprintf("%s; %s", extent, err.message);
	add_row(json, "Samples", text_equal(extent, "yes") ? extent : lack);
	AUTO_FREE char *rules = xasprintf("only by frame pointers; %s", unwinding.message);
	add_row(json, "Unwinding", *unwinding.message ? rules : "yes");
}

static int list_system(const char *tracefs_path, struct buffer *json)
{
	struct utsname system;
	if (system_uname(&system)) {
		AUTO_FREE char *kernel = xasprintf("%s on %s", system.release, system.machine);
		add_row(json, "Kernel", kernel);
	}
	struct failure missing;
	bool can_deflate =
		compression_prepare((struct compression){ .codec = CODEC_DEFLATE }, &missing) == 0;
	add_row(json, "Compression", can_deflate ? "yes" : "no; it needs a build with zlib");
	bool has_zstd =
		compression_prepare((struct compression){ .codec = CODEC_ZSTD }, &missing) == 0;
	AUTO_FREE char *zstd = has_zstd ? xstrdup("yes") : xasprintf("no; %s", missing.message);
	add_row(json, "zstd", zstd);
	print_service(json);
	print_sampling(json);

	AUTO(tracefs_close) struct tracefs fs;
	struct failure err;
	if (cli_open_tracefs(&fs, tracefs_path, true, &err) < 0)
		return cli_fail(&err);
	AUTO(strings_deinit) struct strings events = { 0 };
	selection_add_pattern(&fs, "*/*", &events);
	AUTO_FREE char *place = xasprintf("%s, with %zu events", fs.path, events.count);
	add_row(json, "tracefs", place);
	print_features(&fs, json);
	print_persistence(&fs, json);
	if (tracefs_has_foreign_pids(&fs))
		add_row(json, "Process names", "no; this is inside a pid namespace");
	return STATUS_DONE;
}

static int check_system(const struct check_request *request)
{
	if (!request->as_json)
		return list_system(request->tracefs_path, NULL);
	AUTO(buffer_deinit) struct buffer json = { 0 };
	json_open(&json, NULL, '{');
	json_uint(&json, "version", CHECK_JSON_VERSION);
	json_open(&json, "system", '{');
	int status = list_system(request->tracefs_path, &json);
	printf("%s}}\n", buffer_text(&json));
	return status;
}

static int run(int argc, char **argv)
{
	enum {
		ENCODE = OPTION_FIRST_OWN,
		TRACEFS,
		NO_TRACEFS,
		JSON
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		{ "config", required_argument, NULL, 'c' },
		{ "encode", required_argument, NULL, ENCODE },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ "no-tracefs", no_argument, NULL, NO_TRACEFS },
		{ "json", no_argument, NULL, JSON },
		{ 0 },
	};
	AUTO(strings_deinit) struct strings paths = { 0 };
	struct check_request request = { .paths = &paths };
	const char *encoded_path = NULL;
	for (int option;
	     (option = cli_next_option(&check_command, argc, argv, "c:", table)) >= 0;) {
		if (option == 'c')
			strings_add(&paths, optarg);
		else if (option == ENCODE)
			encoded_path = optarg;
		else if (option == TRACEFS)
			request.tracefs_path = optarg;
		request.ignores_kernel |= option == NO_TRACEFS;
		request.as_json |= option == JSON;
	}
	if (optind < argc)
		return cli_usage_error(&check_command, "unexpected \"%s\"; a config goes after -c",
				       argv[optind]);
	if (encoded_path && (paths.count != 1 || request.as_json))
		return cli_usage_error(&check_command, "--encode needs -c once, and no --json");
	if (request.ignores_kernel && (request.tracefs_path || !paths.count))
		return cli_usage_error(&check_command, "--no-tracefs needs -c, and no --tracefs");
	if (encoded_path)
		return check_and_encode(*paths.items, encoded_path);
	return paths.count ? check_configs(&request) : check_system(&request);
}

const struct command check_command = {
	.name = "check",
	.summary = "Show what this kernel can do, or what is wrong with a config",
	.help = "Usage: traceferry check [-c CONFIG]... [OPTION]...\n"
		"Show what this system offers for tracing. With a config, for `record` or for\n"
		"`service`, show its mistakes and what it names that does not exist here. No\n"
		"setting is changed; filters are tested in a temporary instance.\n"
		"\n"
		"  -c, --config PATH  text or binary; - is standard input; may repeat, and name a\n"
		"                     folder, as for `service`\n"
		"  --encode FILE      write the config in binary form, and look at no kernel\n"
		"  --tracefs DIR      another tracefs, or a board's saved event formats\n"
		"  --no-tracefs       look at no kernel, as where there is no tracefs\n"
		"  --json             one JSON object\n"
		"\n"
		"Exit status: 0 all is well; 1 something is missing here or has no effect;\n"
		"2 the config is invalid.\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry check\n"
		"  echo 'data_sources { config { name: \"linux.ftrace\" } }' | traceferry check -c "
		"-\n",
	.run = run,
};
