// traceferry probe: resolves, saves, adds, deletes and lists probes, without recording them.
#include <signal.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/program.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/probe_listings.h"
#include "cli/probe_target.h"
#include "cli/table.h"
#include "ftrace/control/selection.h"
#include "output/output.h"
#include "probe/install.h"
#include "probe/read_back.h"
#include "probe/returns.h"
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

// True for two exits of one function, which returns_expand has given the same event.
static bool is_same_event(const Pb__Probe *a, const Pb__Probe *b)
{
	return a->function && b->function && text_equal(a->function, b->function) &&
	       text_equal(a->event, b->event) && text_equal(a->group, b->group);
}

static void remove_all(const struct tracefs *top, const Pb__Probes *added)
{
	struct failure err;
	FOR_EACH(probe, added->probe, added->n_probe) {
		AUTO_FREE char *event = xasprintf("%s/%s", (*probe)->group, (*probe)->event);
		if (probe_remove(top, (*probe)->binary, event, &err) < 0)
			cli_fail(&err);
	}
}

// Installs the probes, and lists the first site of each event in `added`. A match of a glob that
// the kernel refuses is left out. After any other failure, the earlier ones are removed.
static int add(const struct tracefs *top, Pb__Probes *probes, Pb__Probes *added)
{
	struct failure err;
	for (size_t at = 0, end; at < probes->n_probe; at = end) {
		Pb__Probe *probe = probes->probe[at];
		end = at + 1;
		while (end < probes->n_probe && probe_events_have_sites() &&
		       is_same_event(probe, probes->probe[end]))
			end++;
		if (probe_install(top, probes->probe + at, end - at, &err) == 0) {
			probes_add_copy(added, probe);
		} else if (probe->is_optional) {
			log_warning("%s is left out: %s", probe->title, err.message);
		} else {
			cli_fail(&err);
			remove_all(top, added);
			return STATUS_FAILED;
		}
	}
	return added->n_probe ? STATUS_DONE : STATUS_FAILED;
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
	AUTO_MESSAGE Pb__Probes *sites = returns_expand(probes);
	AUTO_MESSAGE Pb__Probes *added = probes_create();
	int status = request->action == ADD ? add(top, sites, added) : STATUS_DONE;
	if (status == STATUS_DONE)
		print_probes(request->action == ADD ? added : sites, request->as_json,
			     request->action == DRY_RUN);
	return status;
}

static const char *pattern_of(const struct request *request)
{
	return request->probes.count ? request->probes.items[0].text : "*";
}

// Runs in a child process, and replies with the exit status.
static void list_target(void *context, struct buffer *reply)
{
	const struct request *request = context;
	int (*list)(struct target_name, const char *, bool) = probe_list_variables;
	if (request->action == FUNCTIONS)
		list = probe_list_functions;
	else if (request->action == MARKERS)
		list = probe_list_markers;
	signal(SIGPIPE, SIG_IGN);
	int status = list(request->probes.current, pattern_of(request), request->as_json);
	buffer_printf(reply, "%c", cli_flush_output(status));
}

// As in isolated.h, a damaged file may crash what reads it.
static int list_in_child(const struct request *request)
{
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	struct failure err;
	if (program_call("the process that reads the file", list_target, (void *)request, &reply,
			 &err) < 0)
		return cli_fail(&err);
	return *buffer_text(&reply);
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

	if (is_listing && action != LIST)
		return list_in_child(request);
	if (action == DRY_RUN || action == SAVE)
		return resolve(request, NULL);

	AUTO(tracefs_close) struct tracefs top;
	struct failure err;
	if (cli_open_tracefs(&top, request->tracefs_path, action != LIST, &err) < 0)
		return cli_fail(&err);
	if (action == LIST)
		return probe_list_existing(&top, pattern_of(request), request->as_json);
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
		"  -k, --vmlinux FILE    a kernel image, or a file of BTF\n"
		"  -m, --module MODULE   a kernel module, by name or by its file\n"
		"\n"
		"Actions:\n"
		"  --dry-run             print the kernel's lines; needs neither root nor tracefs\n"
		"  --add                 define them until they are deleted; print their events\n"
		"  --save FILE           write them, resolved, for a device without DWARF\n"
		"  --del PATTERN...      delete probes by GROUP:EVENT, with globs\n"
		"  --list [PATTERN]      the probes that the kernel has\n"
		"  --functions [GLOB]    the target's functions\n"
		"  --markers [GLOB]      its SDT markers\n"
		"  --vars LOCATION       the variables, or a marker's arguments, there\n"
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
