// `traceferry service -c FILE`
#pragma once

#include "daemon/sockets.h"

#define SERVICE_NOTIFY_VARIABLE "TRACED_NOTIFY_FD"

struct service_options {
	const char *config_path, *tracefs_path;
	struct socket_permissions permissions;
	struct service_settings settings;
	bool background, allows_probes;
};

// Returns the exit status.
int service_run_standing(const struct service_options *options);
