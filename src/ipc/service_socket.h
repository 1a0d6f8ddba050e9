// Where a trace service listens, and whether to believe whoever listens there.
#pragma once

#include <stdbool.h>

#include "base/failure.h"

#define SERVICE_RUN_FOLDER "/run/perfetto"
#define SERVICE_TMP_PRODUCER_SOCKET "/tmp/perfetto-producer"

struct service_socket {
	const char *name;     // as ipc/address.h has it; borrowed
	const char *variable; // that can name it
	bool is_default;      // the user has not named it
};

// From PERFETTO_*_SOCK_NAME, else Android's socket, the one in SERVICE_RUN_FOLDER if that folder
// exists, or the one in /tmp. That changes when a service makes the folder, so ask again for each
// attempt.
struct service_socket service_socket_for_producers(void);
struct service_socket service_socket_for_consumers(void);

// True for the default that applies for want of SERVICE_RUN_FOLDER.
bool service_socket_is_in_tmp(struct service_socket socket);

// As address_connect. At a default path that any user could have taken, it gives -EPERM unless the
// listener is root, our own user or the user who ran sudo.
int service_socket_connect(struct service_socket socket, struct failure *err);
