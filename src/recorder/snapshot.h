// A clone of a running session, which the service keeps for as long as this object is connected.
#pragma once

#include <uv.h>

#include "account/service_counters.h"
#include "base/failure.h"
#include "filter/trace_filter.h"
#include "output/output_queue.h"
#include "wire/sink.h"

struct snapshot;

// Reports the outcome of a clone or a read, with NULL for success. After an error the clone is
// gone, and every read fails. The callback always runs from the loop, and may destroy the snapshot.
typedef void snapshot_done(void *context, const char *error);

// Takes the socket, which is connected to the service, and calls `done` once the contents are
// fixed. `request` is a CloneSessionRequest, and is copied. A negative `fd` is an errno, which is
// returned. If this function fails, `done` is not called.
int snapshot_create(struct snapshot **out, uv_loop_t *loop, int fd, struct span request,
		    snapshot_done *done, void *context, struct failure *err);
void snapshot_destroy(struct snapshot *snapshot); // accepts NULL

// The session's counters at the time of the clone.
const struct service_counters *snapshot_stats(const struct snapshot *snapshot);
uint64_t snapshot_time(const struct snapshot *snapshot); // of its creation, on the boot clock

// The session's trace_filter, or NULL. What is read must go through it.
struct trace_filter *snapshot_filter(const struct snapshot *snapshot);
// False for upstream's service, which applies a filter without telling of it.
bool snapshot_knows_filter(const struct snapshot *snapshot);

// Writes the packets to the queue, which is borrowed, and then calls `done`. A clone whose request
// set is_held can be read repeatedly, and cut to its newest `keep_percent` of events. 0 keeps all.
void snapshot_read(struct snapshot *snapshot, struct output_queue *queue, uint32_t keep_percent,
		   snapshot_done *done, void *context);
