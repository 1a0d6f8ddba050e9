// traceferry snapshot
//
// Without -o, the flight recorders are asked over the recorder port to save their own snapshots.
// With -o, this process clones the session as a consumer of the service, and writes the file.
#include "recorder/persistent/snapshot.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/ask.h"
#include "cli/cli.h"
#include "daemon/daemon.h"
#include "output/output.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

// Returns an exit status.
static int save_in_its_folder(const char *name)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_string(&request, SNAPSHOT_REQUEST_NAME, name);
	struct failure err;
	if (ask_recorder("Snapshot", span_of(&request), &reply, &err) < 0)
		return cli_fail(&err);
	AUTO_FREE char *path = wire_get_string(span_of(&reply), SNAPSHOT_RESPONSE_PATH);
	AUTO_FREE char *error = wire_get_string(span_of(&reply), SNAPSHOT_RESPONSE_ERROR);
	if (*path)
		cli_print("%s", path);
	if (*error)
		log_error("%s: %s", name, error);
	return *error ? STATUS_FAILED : STATUS_DONE;
}

// One clone on its way from the service into a sink.
struct copy {
	uv_loop_t loop;
	struct snapshot *snapshot;
	struct packet_sink *sink;
	struct failure error;
};

static void on_done(void *context, const char *error)
{
	struct copy *copy = context;
	failure_set(&copy->error, 0, "%s", or_empty(error));
	uv_stop(&copy->loop);
}

static void on_cloned(void *context, const char *error)
{
	struct copy *copy = context;
	if (error)
		on_done(copy, error);
	else
		snapshot_read(copy->snapshot, copy->sink, 0, on_done, copy);
}

// Clones the session that the CloneSessionRequest names, and reads the clone into the sink.
static int copy_into(struct packet_sink *sink, struct span request, struct failure *err)
{
	// This error stays if a signal ends the loop before on_done.
	struct copy copy = { .sink = sink, .error = { "interrupted" } };
	int result = loop_init(&copy.loop, err);
	if (result < 0)
		return result;
	if (snapshot_create(&copy.snapshot, &copy.loop, service_socket_for_consumers(), request,
			    on_cloned, &copy, &copy.error) == 0)
		daemon_run(&copy.loop, &(struct daemon_actions){ 0 });
	snapshot_destroy(copy.snapshot);
	loop_finish(&copy.loop);
	*err = copy.error;
	return *err->message ? -EIO : 0;
}

static int save_as(const char *path, struct span request)
{
	AUTO(output_deinit) struct output output;
	struct failure err;
	daemon_hold_signals();
	if (output_open_trace(&output, path, false, &err) < 0)
		return cli_fail(&err);
	if (copy_into(output.chain.sink, request, &err) < 0)
		return cli_fail(&err);
	if (output_flush_trace(&output, &err) < 0)
		return cli_fail(&err);
	if (output_commit(&output, &err) < 0)
		return cli_fail(&err);
	log_info("wrote %s to %s; open it at https://ui.perfetto.dev",
		 units_bytes(output.chain.file.size).text, path);
	return STATUS_DONE;
}

// Lists the flight recorders in a StatusResponse, or only the one with `name` if that is not NULL.
// Returns the CloneSessionRequest of the last of them, which points into `status`.
static struct span find_flight_recorders(struct span status, const char *name,
					 struct strings *recorders)
{
	struct span last_request = NO_BYTES;
	FOR_EACH_NUMBERED(session, status, STATUS_RESPONSE_SESSION) {
		// Only a flight recorder has such a request.
		struct span request = wire_get_bytes(session->bytes, STANDING_STATUS_CLONE_REQUEST);
		AUTO_FREE char *session_name =
			wire_get_string(session->bytes, STANDING_STATUS_NAME);
		if (request.data && (!name || text_equal(name, session_name))) {
			strings_add(recorders, session_name);
			last_request = request;
		}
	}
	return last_request;
}

// For a session that is no flight recorder. `name` is its id or its unique name.
static int save_other_session_as(const char *path, const char *name)
{
	AUTO(buffer_deinit) struct buffer request = { 0 };
	uint64_t id;
	if (text_to_u64(name, &id))
		wire_uint(&request, CLONE_SESSION_REQUEST_SESSION_ID, id);
	else
		wire_string(&request, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME, name);
	return save_as(path, span_of(&request));
}

// `name` and `path` may be NULL. Returns an exit status.
static int snapshot(const char *name, const char *path)
{
	// With both, any session can be copied, so there need be no recorder port.
	bool allows_any_session = name && path;
	AUTO(buffer_deinit) struct buffer status = { 0 };
	struct failure err;
	if (ask_recorder("Status", NO_BYTES, &status, &err) < 0 && !allows_any_session)
		return cli_fail(&err);

	AUTO(strings_deinit) struct strings recorders = { 0 };
	struct span request = find_flight_recorders(span_of(&status), name, &recorders);
	if (!recorders.count) {
		if (allows_any_session)
			return save_other_session_as(path, name);
		log_error("there is no %sflight recorder; `traceferry status` lists the sessions, "
			  "and NAME with -o copies any of them",
			  name ? "such " : "");
		return STATUS_FAILED;
	}
	if (path && recorders.count > 1)
		return cli_usage_error(&snapshot_command,
				       "there are several flight recorders, so -o needs a NAME");
	if (path)
		return save_as(path, request);

	int result = STATUS_DONE;
	FOR_EACH(recorder, recorders.items, recorders.count)
		if (save_in_its_folder(*recorder) != STATUS_DONE)
			result = STATUS_FAILED;
	return result;
}

static int run(int argc, char **argv)
{
	static const struct option table[] = { COMMON_OPTIONS,
					       { "output", required_argument, NULL, 'o' },
					       { 0 } };
	const char *path = NULL;
	while (cli_next_option(&snapshot_command, argc, argv, "o:", table) >= 0)
		path = optarg;
	if (argc - optind > 1)
		return cli_usage_error(&snapshot_command, "name one session at most");
	return snapshot(argv[optind], path);
}

const struct command snapshot_command = {
	.name = "snapshot",
	.summary = "Save what a flight recorder holds",
	.help = "Usage: traceferry snapshot [NAME] [-o FILE]\n"
		"Have the flight recorders of `traceferry service -c`, or the one named, save "
		"what\n"
		"they hold in their folder, and print each file's path. They go on recording. The\n"
		"rate limit does not apply.\n"
		"\n"
		"  -o, --output FILE  write here instead; - is standard output. NAME may then be "
		"the\n"
		"                     name or id of any session, of our service or upstream's\n"
		"\n"
		"Examples, as root:\n"
		"  traceferry snapshot\n"
		"  traceferry snapshot crash -o now.pftrace\n",
	.run = run,
};
