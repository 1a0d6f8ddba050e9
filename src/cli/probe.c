// traceferry probe: resolves, saves, adds, deletes and lists probes, without recording them.
#include "base/cleanup.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/probe_listings.h"
#include "cli/probe_target.h"
#include "cli/table.h"
#include "ftrace/control/selection.h"
#include "output/output.h"
#include "probe/install.h"
#include "probe/read_back.h"
#include "wire/message.h"

enum action {
	DRY_RUN = OPTION_FIRST_OWN,
	ADD,
	DELETE,
	LIST,
	FUNCTIONS,
	MARKERS,
	VARIABLES,
	SAVE,
	LAST_ACTION = SAVE
};

struct request {
	int action;
	struct probe_requests probes;
	const char *tracefs_path, *save_path;
	bool as_json;
};

// The first column, the only one without --json, is the kernel's line if `as_lines` is set, and
// otherwise the event.
static void print_probes(const Pb__Probes *probes, bool as_json, bool as_lines)
{
	const char *const keys[] = { as_lines ? "line" : "event",
				     as_lines ? "event" : "line",
				     "title",
				     "binary",
				     "build_id",
				     NULL };
	struct table table = { .keys = keys, .as_json = as_json, .shown_count = 1 };
	FOR_EACH(entry, probes->probe, probes->n_probe) {
		const Pb__Probe *probe = *entry;
		AUTO_FREE char *event = xasprintf("%s/%s", probe->group, probe->event);
		AUTO(buffer_deinit) struct buffer line = { 0 };
		buffer_printf(&line, "%c:%s ", probe->on_return ? 'r' : 'p', event);
		probe_write_body(probe, probe->binary, &line);
		const char *text = buffer_text(&line);
		const char *const cells[] = { as_lines ? text : event, as_lines ? event : text,
					      probe->title, probe->binary, probe->build_id };
		table_print_row(&table, cells);
	}
	table_finish(&table);
}

// Installs all of the probes, or none: after a failure, the earlier ones are removed.
static int add(const struct tracefs *top, Pb__Probes *probes)
{
	struct failure err;
	for (size_t done = 0; done < probes->n_probe; done++) {
		if (probe_install(top, probes->probe[done], &err) == 0)
			continue;
		cli_fail(&err);
		FOR_EACH(probe, probes->probe, done) {
			AUTO_FREE char *event =
				xasprintf("%s/%s", (*probe)->group, (*probe)->event);
			if (probe_remove(top, (*probe)->binary, event, &err) < 0)
				cli_fail(&err);
		}
		return STATUS_FAILED;
	}
	return STATUS_DONE;
}

static int save(const Pb__Probes *probes, const char *path)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	probes_write_text(probes, &text);
	struct failure err;
	return output_save(path, span_of(&text), &err) < 0 ? cli_fail(&err) : STATUS_DONE;
}

// For --dry-run, --save and --add. Only the last needs `top`.
static int resolve(const struct request *request, const struct tracefs *top)
{
	AUTO_MESSAGE Pb__Probes *probes = probes_create();
	struct failure err;
	if (probe_requests_resolve(&request->probes, probes, &err) < 0)
		return cli_refuse(&err);
	if (request->action == SAVE)
		return save(probes, request->save_path);
	int status = request->action == ADD ? add(top, probes) : STATUS_DONE;
	if (status == STATUS_DONE)
		print_probes(probes, request->as_json, request->action == DRY_RUN);
	return status;
}

struct deletion {
	const struct tracefs *top;
	const char *pattern;
	struct strings seen; // an event with several sites has a line for each
	struct table table;
	int status;
};

static void on_existing(void *context, const struct existing_probe *probe)
{
	struct deletion *deletion = context;
	struct failure err;
	if (!selection_matches_event(deletion->pattern, probe->event) ||
	    strings_contain(&deletion->seen, probe->event))
		return;
	strings_add(&deletion->seen, probe->event);
	if (probe_remove(deletion->top, probe->binary, probe->event, &err) < 0)
		deletion->status = cli_fail(&err);
	else
		table_print_row(&deletion->table, &probe->event);
}

static int delete_all(const struct request *request, const struct tracefs *top)
{
	static const char *const keys[] = { "event", NULL };
	struct deletion deletion = { .top = top,
				     .table = { .keys = keys, .as_json = request->as_json } };
	FOR_EACH(item, request->probes.items, request->probes.count) {
		deletion.pattern = item->text;
		read_back_probes(top, on_existing, &deletion);
		if (!deletion.seen.count) {
			log_error("no probe matches \"%s\"; `traceferry probe --list` shows them",
				  item->text);
			deletion.status = STATUS_FAILED;
		}
		strings_deinit(&deletion.seen);
	}
	table_finish(&deletion.table);
	return deletion.status;
}

static int run_action(const struct request *request)
{
	int action = request->action;
	size_t count = request->probes.count;
	bool is_listing =
		action == LIST || action == FUNCTIONS || action == MARKERS || action == VARIABLES;
	if (is_listing && count > 1)
		return cli_usage_error(&probe_command, "a listing takes one pattern or location");
	if (!count && action == DELETE)
		return cli_usage_error(&probe_command, "name the probes to delete");
	if (!count && (!is_listing || action == VARIABLES))
		return cli_usage_error(&probe_command, "give a definition");
	if (action == MARKERS && !request->probes.current.binary)
		return cli_usage_error(&probe_command,
				       "markers are in programs and libraries; name one with -x");

	const char *pattern = count ? request->probes.items[0].text : "*";
	if (action == FUNCTIONS)
		return probe_list_functions(request->probes.current, pattern, request->as_json);
	if (action == MARKERS)
		return probe_list_markers(request->probes.current, pattern, request->as_json);
	if (action == VARIABLES)
		return probe_list_variables(request->probes.current, pattern, request->as_json);
	if (action == DRY_RUN || action == SAVE)
		return resolve(request, NULL);

	AUTO(tracefs_close) struct tracefs top;
	struct failure err;
	if (cli_open_tracefs(&top, request->tracefs_path, action != LIST, &err) < 0)
		return cli_fail(&err);
	if (action == LIST)
		return probe_list_existing(&top, pattern, request->as_json);
	return action == ADD ? resolve(request, &top) : delete_all(request, &top);
}

static int parse(int argc, char **argv, struct request *request)
{
	enum {
		JSON = LAST_ACTION + 1,
		LOAD,
		TRACEFS
	};
	static const struct option table[] = {
		COMMON_OPTIONS,
		TARGET_OPTIONS,
		{ "dry-run", no_argument, NULL, DRY_RUN },
		{ "add", no_argument, NULL, ADD },
		{ "del", no_argument, NULL, DELETE },
		{ "list", no_argument, NULL, LIST },
		{ "functions", no_argument, NULL, FUNCTIONS },
		{ "markers", no_argument, NULL, MARKERS },
		{ "vars", no_argument, NULL, VARIABLES },
		{ "save", required_argument, NULL, SAVE },
		{ "load", required_argument, NULL, LOAD },
		{ "json", no_argument, NULL, JSON },
		{ "tracefs", required_argument, NULL, TRACEFS },
		{ 0 },
	};
	// With the leading dash, each definition comes as option 1, in its place among the targets.
	for (int option; (option = cli_next_option(&probe_command, argc, argv, "-" TARGET_LETTERS,
						   table)) >= 0;) {
		probe_requests_set_target(&request->probes, option, optarg);
		if (option == 1 || option == LOAD)
			probe_requests_add(&request->probes, optarg, option == LOAD);
		if (option >= DRY_RUN && option <= LAST_ACTION) {
			if (request->action && request->action != option)
				return cli_usage_error(&probe_command, "choose one thing to do");
			request->action = option;
		}
		if (option == SAVE)
			request->save_path = optarg;
		else if (option == TRACEFS)
			request->tracefs_path = optarg;
		else if (option == JSON)
			request->as_json = true;
	}
	for (; optind < argc; optind++)
		probe_requests_add(&request->probes, argv[optind], false);
	probe_requests_finish(&request->probes);
	if (!request->action)
		return cli_usage_error(&probe_command,
				       "say what to do, such as --dry-run or --add");
	return STATUS_DONE;
}

static int run(int argc, char **argv)
{
	struct request request = { 0 };
	int status = parse(argc, argv, &request);
	if (status == STATUS_DONE)
		status = run_action(&request);
	probe_requests_deinit(&request.probes);
	return status;
}

const struct command probe_command = {
	.name = "probe",
	.summary = "Resolve, add and list probes on kernel and user functions",
	.help = "Usage: traceferry probe [TARGET] ACTION [--json] [DEFINITION]...\n"
		"Work with probes. To record some, `traceferry record -p DEFINITION` is enough.\n"
		"\n"
		"A definition is [[GROUP:]EVENT=]LOCATION [ARGUMENT]...\n"
		"  LOCATION  FUNCTION[+OFFSET|:LINE|%return][@FILE], FILE:LINE or PROVIDER:MARKER\n"
		"  ARGUMENT  [NAME=]VALUE[:TYPE]; a value is a C variable such as a->b.c[2],\n"
		"            $params, $retval, $arg1, or one of the kernel's fetch arguments\n"
		"\n"
		"The target of the definitions that follow; by default the running kernel:\n"
		"  -x, --exec BINARY     a program or library, by path or name; or `kernel`\n"
		"  -k, --vmlinux FILE    a kernel image, for its DWARF\n"
		"  -m, --module MODULE   a kernel module, by name or by its file\n"
		"\n"
		"Actions:\n"
		"  --dry-run             print the kernel's lines; needs neither root nor tracefs\n"
		"  --add                 define them until they are deleted, and print their "
		"events\n"
		"  --save FILE           write them, resolved, for a device without DWARF\n"
		"  --del PATTERN...      delete probes by GROUP:EVENT, with globs\n"
		"  --list [PATTERN]      the probes that the kernel has\n"
		"  --functions [GLOB]    the target's functions\n"
		"  --markers [GLOB]      its SDT markers\n"
		"  --vars LOCATION       the variables that can be read there\n"
		"\n"
		"  --load FILE           take saved probes, in place of a definition\n"
		"  --tracefs DIR         where tracefs is, if not under /sys/kernel\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry probe -x libc --dry-run 'malloc%return size=$arg1:u64 $retval'\n"
		"  traceferry probe --add 'demo:open=do_sys_openat2 path=$arg2:ustring'\n"
		"  traceferry probe --list\n"
		"  traceferry probe --del demo:open\n",
	.run = run,
};
