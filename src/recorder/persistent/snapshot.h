// A copy of what a session holds, which the service keeps while we are connected. The session goes
// on running.
#pragma once

#include <uv.h>

#include "base/failure.h"
#include "ipc/service_socket.h"
#include "recorder/trace_statistics.h"
#include "wire/sink.h"

struct snapshot;

// `error` is NULL for success; after any other outcome the copy is gone. It may destroy the
// snapshot.
typedef void snapshot_done(void *context, const char *error);

// Calls back once the contents are fixed. `request` is a CloneSessionRequest.
int snapshot_create(struct snapshot **out, uv_loop_t *loop, struct service_socket service,
		    struct span request, snapshot_done *done, void *context, struct failure *err);
void snapshot_destroy(struct snapshot *snapshot); // accepts NULL

// The session's figures at that moment.
const struct service_losses *snapshot_stats(const struct snapshot *snapshot);

// Writes the packets to the sink, which is borrowed. Only a held clone can be read again, or cut to
// `keep_percent`; 0 keeps all.
void snapshot_read(struct snapshot *snapshot, struct packet_sink *sink, uint32_t keep_percent,
		   snapshot_done *done, void *context);
