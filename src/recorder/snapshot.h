// Copies what a running session holds into a sink, and leaves the session running.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "ipc/service_socket.h"
#include "wire/sink.h"

struct snapshot;

// `error` is NULL for success. It may destroy the snapshot.
typedef void snapshot_done(void *context, const char *error);

// `request` is a CloneSessionRequest. The sink is
// borrowed.
int snapshot_create(struct snapshot **out, uv_loop_t *loop, struct service_socket service,
		    struct span request, struct packet_sink *sink, snapshot_done *done,
		    void *context, struct failure *err);
void snapshot_destroy(struct snapshot *snapshot); // accepts NULL
