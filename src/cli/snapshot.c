// traceferry snapshot
//
// Without -o, the flight recorders are asked over the recorder port to save their own snapshots.
// With -o, this process clones the session as a consumer of the service, and writes the file.
#include "recorder/snapshot.h"

#include <stdio.h>

#include "base/cleanup.h"
#include "base/json.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "daemon/daemon.h"
#include "ipc/service_socket.h"
#include "output/output.h"
#include "output/trace_writing.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	JSON_VERSION = 1
};

struct snapshot_request {
	const char *name, *path; // either may be NULL
	bool as_json;
};

// Prints the path and the verdict of a file that was saved. Returns an exit status, which is a
// failure if a stalled source has kept its newest events out of the file.
static int report(const struct snapshot_request *request, const char *path,
		  const struct verdict *verdict)
{
	verdict_log(verdict, NULL);
	verdict_log_history(verdict, path);
	AUTO_FREE char *headline = verdict_headline(verdict);
	log_info("%s: %s", path, headline);
	if (request->as_json) {
		AUTO(buffer_deinit) struct buffer json = { 0 };
		json_open(&json, NULL, '{');
		json_uint(&json, "version", JSON_VERSION);
		json_string(&json, "path", path);
		json_open(&json, "loss", '{');
		verdict_write_json(verdict, &json);
		json_close(&json, '}');
		json_close(&json, '}');
		bool trace_has_stdout = text_equal(path, "-") || text_equal(path, "/dev/stdout");
		fprintf(trace_has_stdout ? stderr : stdout, "%s\n", buffer_text(&json));
	} else if (!request->path) {
		cli_print("%s", path);
	}
	return verdict->is_stalled ? STATUS_FAILED : STATUS_DONE;
}

// Returns an exit status.
static int save_in_its_folder(const struct snapshot_request *request, const char *name)
{
	AUTO(buffer_deinit) struct buffer arguments = { 0 };
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&arguments, SNAPSHOT_REQUEST_NAME, name);
	struct failure err;
	if (ask_recorder("Snapshot", span_of(&arguments), &reply, &err) < 0)
		return cli_fail(&err);

	AUTO_FREE char *path = wire_get_string(span_of(&reply), SNAPSHOT_RESPONSE_PATH);
	AUTO_FREE char *error = wire_get_string(span_of(&reply), SNAPSHOT_RESPONSE_ERROR);
	AUTO(verdict_deinit)
	struct verdict verdict = verdict_decode(span_of(&reply), SNAPSHOT_RESPONSE_VERDICT);
	int status = *path ? report(request, path, &verdict) : STATUS_FAILED;
	if (*error)
		log_error("%s: %s", name, error);
	return *error ? STATUS_FAILED : status;
}

// One clone on its way from the service into a file.
struct copy {
	uv_loop_t loop;
	struct snapshot *snapshot; // NULL once it has been read
	struct trace_writing writing;
	struct failure error;
};

static void on_done(void *context, const char *error)
{
	struct copy *copy = context;
	failure_set(&copy->error, 0, "%s", or_empty(error));
	snapshot_destroy(TAKE_PTR(copy->snapshot));
	trace_writing_finish(&copy->writing);
}

static void on_cloned(void *context, const char *error)
{
	struct copy *copy = context;
	if (error) {
		on_done(copy, error);
		return;
	}
	output_chain_use_filter(&copy->writing.output->chain, snapshot_filter(copy->snapshot));
	// A filter that we cannot apply may be meant to hide the device's identity.
	if (!snapshot_knows_filter(copy->snapshot))
		copy->writing.first_packets.size = 0;
	copy->writing.snapshot_time = snapshot_time(copy->snapshot);
	snapshot_read(copy->snapshot, &copy->writing.queue, 0, on_done, copy);
}

static void on_signal(void *context)
{
	struct copy *copy = context;
	if (copy->snapshot)
		on_done(copy, "interrupted");
	trace_writing_hurry(&copy->writing);
}

// Clones the session that the CloneSessionRequest names, and writes the clone. The caller frees
// *verdict.
static int copy_into(struct output *output, struct span clone_request,
		     const struct file_identity *identity, struct verdict *verdict,
		     struct failure *err)
{
	struct copy copy = { 0 };
	int result = loop_init(&copy.loop, err);
	if (result < 0)
		return result;
	trace_writing_init(&copy.writing, &copy.loop, output, 0, identity);
	if (snapshot_create(&copy.snapshot, &copy.loop,
			    service_socket_connect(service_socket_for_consumers(), &copy.error),
			    clone_request, on_cloned, &copy, &copy.error) == 0)
		daemon_run(&copy.loop,
			   &(struct daemon_actions){ .on_end = on_signal, .context = &copy });
	// The thread that waits for the output cannot be stopped, and still uses our memory.
	if (copy.writing.is_abandoned)
		_exit(STATUS_FAILED);

	*verdict = copy.writing.verdict;
	copy.writing.verdict = (struct verdict){ 0 };
	trace_writing_deinit(&copy.writing);
	loop_finish(&copy.loop);
	*err = copy.error;
	return *err->message ? -EIO : 0;
}

// `standing` is the session's StandingStatus, if it is a flight recorder.
static int save_as(const struct snapshot_request *request, struct span clone_request,
		   struct span standing)
{
	AUTO_FREE char *session =
		wire_get_string(clone_request, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME);
	const struct file_identity identity = {
		.session = session,
		.trigger = "traceferry snapshot",
		.labels = wire_get_bytes(standing, STANDING_STATUS_LABELS),
		.hides_system = wire_get_uint(standing, STANDING_STATUS_HIDES_SYSTEM)
	};
	AUTO(output_deinit) struct output output;
	AUTO(verdict_deinit) struct verdict verdict = { 0 };
	struct failure err;
	if (daemon_open_trace(&output, request->path, NULL, &err) < 0 ||
	    copy_into(&output, clone_request, &identity, &verdict, &err) < 0 ||
	    output_flush_trace(&output, &err) < 0 || output_commit(&output, &err) < 0)
		return cli_fail(&err);
	int status = report(request, request->path, &verdict);
	log_info("wrote %s to %s; open it at https://ui.perfetto.dev",
		 units_bytes(output.chain.size).text, request->path);
	return status;
}

// Lists the flight recorders in a StatusResponse, or only the one with `name` if that is not NULL.
// A stopped one is listed only if it is named. Returns the StandingStatus of the last, which points
// into `status`.
static struct span find_flight_recorders(struct span status, const char *name,
					 struct strings *recorders)
{
	struct span last = NO_BYTES;
	FOR_EACH_NUMBERED(session, status, STATUS_RESPONSE_SESSION) {
		// Only a flight recorder has such a request.
		struct span request = wire_get_bytes(session->bytes, STANDING_STATUS_CLONE_REQUEST);
		AUTO_FREE char *session_name =
			wire_get_string(session->bytes, STANDING_STATUS_NAME);
		AUTO_FREE char *state = wire_get_string(session->bytes, STANDING_STATUS_STATE);
		if (request.data &&
		    (name ? text_equal(name, session_name) : !text_equal(state, "stopped"))) {
			strings_add(recorders, session_name);
			last = session->bytes;
		}
	}
	return last;
}

// For a session that is no flight recorder. `name` is its id or its unique name.
static int save_other_session(const struct snapshot_request *wanted)
{
	const char *name = wanted->name;
	AUTO(buffer_deinit) struct buffer request = { 0 };
	uint64_t id;
	if (text_to_u64(name, &id))
		wire_uint(&request, CLONE_SESSION_REQUEST_SESSION_ID, id);
	else
		wire_string(&request, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME, name);
	return save_as(wanted, span_of(&request), NO_BYTES);
}

// Returns an exit status.
static int snapshot(const struct snapshot_request *wanted)
{
	const char *name = wanted->name, *path = wanted->path;
	// With both, any session can be copied, so there need be no recorder port.
	bool allows_any_session = name && path;
	AUTO(buffer_deinit) struct buffer status = { 0 };
	struct failure err;
	AUTO(buffer_deinit) struct buffer arguments = { 0 };
	wire_uint(&arguments, STATUS_REQUEST_IS_QUICK, true);
	if (ask_recorder("Status", span_of(&arguments), &status, &err) < 0 && !allows_any_session)
		return cli_fail(&err);

	AUTO(strings_deinit) struct strings recorders = { 0 };
	struct span found = find_flight_recorders(span_of(&status), name, &recorders);
	if (!recorders.count) {
		if (allows_any_session)
			return save_other_session(wanted);
		log_error("there is no %sflight recorder; `traceferry status` lists the sessions, "
			  "and NAME with -o copies any of them",
			  name ? "such " : "");
		return STATUS_FAILED;
	}
	if (path && recorders.count > 1)
		return cli_usage_error(&snapshot_command,
				       "there are several flight recorders, so -o needs a NAME");
	if (path)
		return save_as(wanted, wire_get_bytes(found, STANDING_STATUS_CLONE_REQUEST), found);

	int result = STATUS_DONE;
	FOR_EACH(recorder, recorders.items, recorders.count)
		if (save_in_its_folder(wanted, *recorder) != STATUS_DONE)
			result = STATUS_FAILED;
	return result;
}

static int run(int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS,
					       { "output", required_argument, NULL, 'o' },
					       { "json", no_argument, NULL, OPTION_FIRST_OWN },
					       { 0 } };
	struct snapshot_request request = { 0 };
	for (int option;
	     (option = cli_next_option(&snapshot_command, argc, argv, "o:", table)) >= 0;) {
		if (option == 'o')
			request.path = optarg;
		else
			request.as_json = true;
	}
	if (argc - optind > 1)
		return cli_usage_error(&snapshot_command, "name one session at most");
	request.name = argv[optind];
	return snapshot(&request);
}

const struct command snapshot_command = {
	.name = "snapshot",
	.summary = "Save what a flight recorder holds",
	.help = "Usage: traceferry snapshot [NAME] [-o FILE] [--json]\n"
		"Have the flight recorders of `traceferry service -c`, or the one named, save\n"
		"what they hold in their folder, and print each file's path. They go on\n"
		"recording. The rate limit does not apply.\n"
		"\n"
		"  -o, --output FILE  write here instead; - is standard output. NAME may then be\n"
		"                     the name or id of any session, of our service or upstream's\n"
		"  --json             for each file, one JSON object with its path and its loss\n"
		"\n"
		"The exit status is 1 also if a file lacks the events of a stalled producer.\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry snapshot\n"
		"  traceferry snapshot crash -o now.pftrace\n",
	.run = run,
};
