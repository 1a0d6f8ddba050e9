#include "cli/perfetto/options.h"

#include <fcntl.h>
#include <limits.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cli.h"
#include "wire/writer.h"

// Perfetto's numbers for the fields that only label a trace.
enum {
	STATSD_METADATA = 7,
	TRACE_ATTRIBUTES = 48,
	ATTRIBUTE = 1,
	ATTRIBUTE_KEY = 1,
	ATTRIBUTE_TEXT = 3,
};

enum {
	// These four are in the order of their fields in StatsdMetadata, which start at 1.
	ALERT_ID = OPTION_FIRST_OWN,
	CONFIG_UID,
	CONFIG_ID,
	SUBSCRIPTION_ID,
	ADD_ATTRIBUTE,
	ATTACH,
	CLONE,
	CLONE_BY_NAME,
	DETACH,
	FOR_BUGREPORT,
	IS_DETACHED,
	LONG,
	NEEDS_FRAMEWORK,
	NOTIFY_FD,
	NO_CLOBBER,
	NO_GUARDRAILS,
	QUERY,
	QUERY_RAW,
	RESET_GUARDRAILS,
	SAVE_BUGREPORT,
	STOP,
	TEXT,
};

static const struct option table[] = {
	COMMON_OPTIONS,
	{ "add-attribute", required_argument, NULL, ADD_ATTRIBUTE },
	{ "alert-id", required_argument, NULL, ALERT_ID },
	{ "app", required_argument, NULL, 'a' },
	{ "attach", required_argument, NULL, ATTACH },
	{ "background", no_argument, NULL, 'd' },
	{ "background-wait", no_argument, NULL, 'D' },
	{ "buffer", required_argument, NULL, 'b' },
	{ "clone", required_argument, NULL, CLONE },
	{ "clone-by-name", required_argument, NULL, CLONE_BY_NAME },
	{ "clone-for-bugreport", no_argument, NULL, FOR_BUGREPORT },
	{ "config", required_argument, NULL, 'c' },
	{ "config-id", required_argument, NULL, CONFIG_ID },
	{ "config-uid", required_argument, NULL, CONFIG_UID },
	{ "detach", required_argument, NULL, DETACH },
	{ "dropbox", required_argument, NULL, NEEDS_FRAMEWORK },
	{ "is_detached", required_argument, NULL, IS_DETACHED },
	{ "long", no_argument, NULL, LONG },
	{ "no-clobber", no_argument, NULL, NO_CLOBBER },
	{ "no-guardrails", no_argument, NULL, NO_GUARDRAILS },
	{ "notify-fd", required_argument, NULL, NOTIFY_FD },
	{ "out", required_argument, NULL, 'o' },
	{ "query", no_argument, NULL, QUERY },
	{ "query-raw", no_argument, NULL, QUERY_RAW },
	{ "reset-guardrails", no_argument, NULL, RESET_GUARDRAILS },
	{ "save-all-for-bugreport", no_argument, NULL, NEEDS_FRAMEWORK },
	{ "save-for-bugreport", no_argument, NULL, SAVE_BUGREPORT },
	{ "size", required_argument, NULL, 's' },
	{ "stop", no_argument, NULL, STOP },
	{ "subscription-id", required_argument, NULL, SUBSCRIPTION_ID },
	{ "time", required_argument, NULL, 't' },
	{ "txt", no_argument, NULL, TEXT },
	{ "upload", no_argument, NULL, NEEDS_FRAMEWORK },
	{ 0 },
};

static const char help[] =
	"Usage: perfetto [OPTION]... [GROUP/EVENT | CATEGORY]...\n"
	"traceferry in place of Perfetto's client. It needs a running service.\n"
	"\n"
	"  -c, --config FILE      a binary TraceConfig; - is standard input\n"
	"  --txt                  the config is text\n"
	"  -o, --out FILE         the trace; - is standard output\n"
	"  --no-clobber           fail if that file exists\n"
	"  -d, --background       detach, and print the pid\n"
	"  -D, --background-wait  the same, once all data sources have started\n"
	"  --notify-fd FD         gets a byte then: 0, or 1 for a failure\n"
	"  --add-attribute K=V    label the trace\n"
	"\n"
	"In place of a config:\n"
	"  -t, --time N[ms,s,m,h]    10s by default\n"
	"  -b, --buffer N[kb,mb,gb]  32mb by default\n"
	"  -s, --size N[kb,mb,gb]    write while recording, up to this size\n"
	"  -a, --app NAME            an app for atrace\n"
	"\n"
	"Other sessions:\n"
	"  --detach KEY           leave a session with write_into_file running\n"
	"  --attach KEY [--stop]  wait for its end, or end it\n"
	"  --is_detached KEY      exit with 0 if there is one, and with 2 if not\n"
	"  --clone ID, --clone-by-name NAME, --save-for-bugreport\n"
	"                         save what a running session holds\n"
	"  --query [--long]       list the producers, data sources and sessions\n"
	"  --query-raw            the same as a binary TracingServiceState\n";

// Perfetto's client has the same status for wrong usage as for a failure.
#define WRONG(...) (log_error(__VA_ARGS__), STATUS_FAILED)

static int add_attribute(struct buffer *attributes, const char *text)
{
	size_t key_size = strcspn(text, "=");
	if (!key_size)
		return WRONG("--add-attribute needs KEY or KEY=VALUE");
	size_t begun = wire_begin(attributes, ATTRIBUTE);
	wire_bytes(attributes, ATTRIBUTE_KEY, text, key_size);
	wire_string(attributes, ATTRIBUTE_TEXT, text + key_size + (text[key_size] == '='));
	wire_end(attributes, begun);
	return PERFETTO_GOES_ON;
}

static int take_notify_fd(struct perfetto_options *options)
{
	uint64_t fd;
	if (!text_to_u64(optarg, &fd) || fd > INT_MAX || fcntl((int)fd, F_GETFD) < 0)
		return WRONG("--notify-fd needs an open descriptor, not \"%s\"", optarg);
	options->notify_fd = (int)fd;
	return PERFETTO_GOES_ON;
}

// Handles an option that only sets members of the struct. False for any other option.
static bool take_plain_option(struct perfetto_options *o, int option)
{
	const struct {
		int option;
		const char **text;
		bool *flag;
	} members[] = {
		{ 'b', &o->buffer_size, &o->has_light_options },
		{ 'c', &o->config_path, NULL },
		{ 'd', NULL, &o->is_background },
		{ 'D', NULL, &o->waits_for_start },
		{ 'o', &o->output_path, NULL },
		{ 's', &o->file_size, &o->has_light_options },
		{ 't', &o->time, &o->has_light_options },
		{ ATTACH, &o->attach_key, NULL },
		{ CLONE, &o->clone_id, NULL },
		{ CLONE_BY_NAME, &o->clone_name, NULL },
		{ DETACH, &o->detach_key, NULL },
		{ FOR_BUGREPORT, NULL, &o->is_for_bugreport },
		{ IS_DETACHED, &o->attach_key, &o->only_checks },
		{ LONG, NULL, &o->is_long },
		{ NO_CLOBBER, NULL, &o->keeps_existing_file },
		{ NO_GUARDRAILS, NULL, NULL }, // they apply only to uploads
		{ QUERY, NULL, &o->is_query },
		{ QUERY_RAW, NULL, &o->is_raw },
		{ SAVE_BUGREPORT, NULL, &o->saves_bugreport },
		{ STOP, NULL, &o->stops },
		{ TEXT, NULL, &o->is_text },
	};
	FOR_EACH(member, members, ARRAY_SIZE(members)) {
		if (member->option != option)
			continue;
		if (member->text)
			*member->text = optarg;
		if (member->flag)
			*member->flag = true;
		return true;
	}
	return false;
}

static int read_options(struct perfetto_options *options, int argc, char **argv)
{
	AUTO(buffer_deinit) struct buffer statsd = { 0 };
	AUTO(buffer_deinit) struct buffer attributes = { 0 };
	int status = PERFETTO_GOES_ON, index = 0;
	for (int option;
	     status == PERFETTO_GOES_ON &&
	     (option = getopt_long(argc, argv, "hc:o:dDt:b:s:a:", table, &index)) >= 0;) {
		if (take_plain_option(options, option))
			continue;
		if (option == 'a') {
			strings_add(&options->apps, optarg);
		} else if (option >= ALERT_ID && option <= SUBSCRIPTION_ID) {
			wire_int(&statsd, (uint32_t)(option - ALERT_ID + 1),
				 strtoll(optarg, NULL, 10));
		} else if (option == ADD_ATTRIBUTE) {
			status = add_attribute(&attributes, optarg);
		} else if (option == NOTIFY_FD) {
			status = take_notify_fd(options);
		} else if (option == NEEDS_FRAMEWORK) {
			status = WRONG("--%s needs Android's framework; use Android's own perfetto",
				       table[index].name);
		} else if (option == OPTION_VERSION || option == RESET_GUARDRAILS) {
			if (option == OPTION_VERSION)
				cli_print_version();
			status = STATUS_DONE;
		} else {
			fputs(help, stderr);
			status = STATUS_FAILED;
		}
	}
	if (statsd.size)
		wire_span(&options->config_fields, STATSD_METADATA, span_of(&statsd));
	if (attributes.size)
		wire_span(&options->config_fields, TRACE_ATTRIBUTES, span_of(&attributes));
	return status;
}

// NULL if the options go together.
static const char *find_conflict(const struct perfetto_options *o)
{
	bool has_config = o->config_path || o->has_light_options;
	if (o->is_query && (o->detach_key || o->attach_key || o->is_background))
		return "--query goes with no other action";
	if (o->is_long && !o->is_query)
		return "--long goes with --query";
	if (o->detach_key && (o->attach_key || o->is_background))
		return "--detach excludes --attach and --background";
	if ((o->detach_key && !*o->detach_key) || (o->attach_key && !*o->attach_key))
		return "a session's key cannot be empty";
	if (o->stops && !o->attach_key)
		return "--stop goes with --attach";
	if (o->saves_bugreport && (o->attach_key || o->detach_key || o->is_query ||
				   o->has_light_options || o->waits_for_start))
		return "--save-for-bugreport goes with no other action";
	if (o->clone_id && o->clone_name)
		return "--clone excludes --clone-by-name";
	if (o->is_for_bugreport && !perfetto_is_clone(o))
		return "--clone-for-bugreport goes with --clone or --clone-by-name";
	if ((o->attach_key || o->is_query) && (has_config || o->output_path))
		return "--attach, --is_detached and --query take no config and no --out";
	if (o->config_path && o->has_light_options)
		return "--config excludes --time, --size, --buffer, --app, events and categories";
	if (!has_config && !o->attach_key && !o->is_query && !perfetto_is_clone(o))
		return "give a config with -c, or events and categories to record";
	return NULL;
}

int perfetto_options_parse(struct perfetto_options *options, int argc, char **argv)
{
	*options = (struct perfetto_options){ .notify_fd = -1 };
	if (argc < 2) {
		fputs(help, stderr);
		return STATUS_FAILED;
	}
	int status = read_options(options, argc, argv);
	if (status != PERFETTO_GOES_ON)
		return status;
	for (int i = optind; i < argc; i++)
		strings_add(&options->categories, argv[i]);
	options->has_light_options |= options->apps.count || options->categories.count;
	options->is_background |= options->waits_for_start;
	options->is_query |= options->is_raw;
	const char *conflict = find_conflict(options);
	return conflict ? WRONG("%s", conflict) : PERFETTO_GOES_ON;
}

void perfetto_options_deinit(struct perfetto_options *options)
{
	buffer_deinit(&options->config_fields);
	strings_deinit(&options->apps);
	strings_deinit(&options->categories);
}
