// The process of `traceferry service` without a config. standing_process.h has the one with.
#pragma once

#include <stdbool.h>

#include "base/string_list.h"
#include "daemon/sockets.h"

// The environment variable that can name a descriptor for daemon_notify.
#define SERVICE_NOTIFY_VARIABLE "TRACED_NOTIFY_FD"

// The command line of `traceferry service`.
struct service_options {
	struct socket_permissions permissions;
	struct service_settings settings;
	bool background;

	// These apply only with a config.
	struct strings config_paths; // of files and folders
	bool is_limit_given;	     // settings.max_buffer_bytes is the user's
	const char *tracefs_path;    // NULL to look in the usual places
	bool allows_probes;
};

// Runs the service until a signal ends the process. False if the process could not start, which has
// been logged.
bool service_process_run(const struct service_options *options);
