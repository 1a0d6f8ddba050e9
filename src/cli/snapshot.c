// traceferry snapshot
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

struct copy {
	uv_loop_t loop;
	struct snapshot *snapshot;
	struct packet_sink *sink;
	struct failure error;
};

static void on_done(void *context, const char *error)
{
	struct copy *copy = context;
	failure_set(&copy->error, 0, "%s", error ? error : "");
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

static int copy_into(struct packet_sink *sink, struct span request, struct failure *err)
{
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

// `name` and `path` may be NULL.
static int snapshot(const char *name, const char *path)
{
	AUTO(buffer_deinit) struct buffer status = { 0 };
	AUTO(buffer_deinit) struct buffer request = { 0 };
	AUTO(strings_deinit) struct strings recorders = { 0 };
	struct failure err;
	if (ask_recorder("Status", NO_BYTES, &status, &err) < 0 && !(name && path))
		return cli_fail(&err);
	FOR_EACH_NUMBERED(session, span_of(&status), STATUS_RESPONSE_SESSION) {
		AUTO_FREE char *own_name = wire_get_string(session->bytes, STANDING_STATUS_NAME);
		struct span own_request =
			wire_get_bytes(session->bytes, STANDING_STATUS_CLONE_REQUEST);
		if (own_request.data && (!name || text_equal(name, own_name))) {
			strings_add(&recorders, own_name);
			buffer_append(&request, own_request.data, own_request.size);
		}
	}
	if (!recorders.count && !(name && path)) {
		log_error("there is no %sflight recorder; `traceferry status` lists the sessions, "
			  "and NAME with -o copies any of them",
			  name ? "such " : "");
		return STATUS_FAILED;
	}
	if (path && recorders.count > 1)
		return cli_usage_error(&snapshot_command,
				       "there are several flight recorders, so -o needs a NAME");

	uint64_t id;
	if (!recorders.count && text_to_u64(name, &id))
		wire_uint(&request, CLONE_SESSION_REQUEST_SESSION_ID, id);
	else if (!recorders.count)
		wire_string(&request, CLONE_SESSION_REQUEST_UNIQUE_SESSION_NAME, name);
	if (path)
		return save_as(path, span_of(&request));

	int result = STATUS_DONE;
	FOR_EACH(recorder, recorders.items, recorders.count)
		result |= save_in_its_folder(*recorder);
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
