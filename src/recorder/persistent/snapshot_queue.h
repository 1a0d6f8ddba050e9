// Turns requests for snapshots, called causes, into files. It keeps to one rate limit, and never
// drops a cause for that.
//
//   cause --at once--> held clone --when the delay and the rate limit allow--> saver --> file
//
// A clone fixes the contents, so the ring may go on overwriting. Each further cause, and the end of
// the delay, makes a new clone. The new clone replaces the held one if it still has the earlier
// events. Otherwise the held clone is saved early, since the rate limit must not cost a cause its
// events.
#pragma once

#include <uv.h>

#include "ipc/service_socket.h"
#include "output/trace_folder.h"
#include "recorder/persistent/snapshot_saver.h"

struct snapshot_queue_options {
	uv_loop_t *loop;
	struct service_socket service;
	struct trace_folder *folder;
	struct worker *worker; // the folder's
	enum file_class class;
	uint64_t clone_gap_ns; // the least time between two clones for one file
	// Cloning takes data out of this session. So make no early clone, only the one that is
	// saved.
	bool clones_late;
	// Report a failed clone or write as final, rather than trying again until it works.
	bool never_retries;

	// Appends a CloneSessionRequest that reaches `extra_ms` further back than usual.
	void (*write_request)(void *context, uint64_t extra_ms, struct buffer *out);
	// A clone has failed, perhaps for lack of memory in the service. True if some will come
	// free.
	bool (*free_memory)(void *context);
	// Called after each attempt to save, also after one that will be repeated.
	snapshot_waiter *on_outcome;
	void *context;
};

struct snapshot_queue;

struct snapshot_queue *snapshot_queue_create(const struct snapshot_queue_options *options);
// No cause may be pending.
void snapshot_queue_destroy(struct snapshot_queue *queue);

// The rate limit: the least time between two files. At first there is none.
void snapshot_queue_set_interval(struct snapshot_queue *queue, uint64_t interval_ns);
// Takes the cause's strings. False if the cause is over the rate limit, and so has to wait.
bool snapshot_queue_add(struct snapshot_queue *queue, struct snapshot_cause cause);
// The number of causes that are in no finished file yet.
size_t snapshot_queue_pending(const struct snapshot_queue *queue);

// Has the held clone saved without further waiting. False if no clone is held or being saved.
bool snapshot_queue_save_held(struct snapshot_queue *queue);
// For the session's end. From now on nothing waits for a delay, the rate limit or a full disk.
void snapshot_queue_finish(struct snapshot_queue *queue);
