// The port by which `traceferry status` and `traceferry snapshot` reach the standing sessions. Its
// methods are Status and Snapshot.
#pragma once

#include "ipc/server.h"

#define RECORDER_PORT "RecorderPort"

struct standing_environment;

// The name of the port's socket, for the caller to free. NULL if the consumer socket is not local.
char *recorder_port_socket_name(const char *consumer_socket);

// Makes the port's server, which does not listen yet. The environment must outlive it.
struct server *recorder_port_create(struct standing_environment *environment);
