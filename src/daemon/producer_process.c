#include "daemon/producer_process.h"

#include "base/log.h"
#include "base/loop.h"
#include "daemon/capabilities.h"
#include "daemon/daemon.h"
#include "daemon/readiness.h"
#include "producer/producer.h"

static void on_ready(void *context)
{
	(void)context;
	daemon_notify("TRACED_PROBES_NOTIFY_FD");
}

// Neither a boot nor a script must hang because no service is running yet.
static void on_waiting(void *context)
{
	(void)context;
	daemon_notify_manager();
}

bool producer_process_run(const struct producer_process_options *options)
{
	uv_loop_t loop;
	struct failure err;
	if ((options->background && daemon_detach(&err) < 0) || loop_init(&loop, &err) < 0) {
		log_error("%s", err.message);
		return false;
	}
	capabilities_keep_for_producer(options->source_settings.tracefs_path);
	const struct producer_options producer_options = {
		.source_types = options->source_types,
		.name = options->name,
		.source_settings = options->source_settings,
		.relay = options->relay,
		.on_ready = on_ready,
		.on_waiting = on_waiting,
	};
	struct producer *producer = producer_create(&loop, &producer_options);
	if (options->relay.address)
		daemon_notify_manager(); // a boot must not wait for another machine
	daemon_run(&loop, &(struct daemon_actions){ 0 });
	producer_destroy(producer);
	loop_finish(&loop);
	return true;
}
