#include "daemon/service_process.h"

#include "base/cleanup.h"
#include "base/log.h"
#include "base/loop.h"
#include "daemon/capabilities.h"
#include "daemon/daemon.h"
#include "daemon/readiness.h"

bool service_process_run(const struct service_options *options)
{
	AUTO(service_sockets_close) struct service_sockets sockets;
	struct failure err;
	uv_loop_t loop;
	if (service_sockets_open(&sockets, &options->permissions, &err) < 0 ||
	    (options->background && daemon_detach(&err) < 0) || loop_init(&loop, &err) < 0) {
		log_error("%s", err.message);
		return false;
	}
	capabilities_keep_for_files();
	daemon_hold_signals();
	struct service *service = service_create(&loop, &options->settings);
	service_sockets_hand_over(&sockets, service);
	log_info("the service is listening");
	daemon_notify(SERVICE_NOTIFY_VARIABLE);
	daemon_run(&loop, &(struct daemon_actions){ 0 });
	service_destroy(service);
	loop_finish(&loop);
	return true;
}
