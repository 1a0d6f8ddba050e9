// Finds the socket of a trace service, and checks that the process that listens there can be
// trusted.
#pragma once

#include <stdbool.h>

#include "base/failure.h"

#define SERVICE_RUN_FOLDER "/run/perfetto"
#define SERVICE_TMP_PRODUCER_SOCKET "/tmp/perfetto-producer"

struct service_socket {
	const char *name;     // in a form of ipc/address.h; borrowed
	const char *variable; // the environment variable that can set the name
	bool is_default;      // the user has not named it
};

// The first that applies of: PERFETTO_*_SOCK_NAME, Android's socket, the one in SERVICE_RUN_FOLDER
// if that folder exists, and the one in /tmp. A service can make the folder at any time, so call
// these again for each attempt to connect.
struct service_socket service_socket_for_producers(void);
struct service_socket service_socket_for_consumers(void);

// True for the default in /tmp, which applies when SERVICE_RUN_FOLDER is missing.
bool service_socket_is_in_tmp(struct service_socket socket);

// As address_connect. At a default path that any user could have taken, it gives -EPERM unless the
// listener is root, our own user or the user who ran sudo.
int service_socket_connect(struct service_socket socket, struct failure *err);
