// From triggers to files, under one rate limit, without dropping any.
//
//   trigger --at once--> held clone --when the delay and the rate limit allow--> saver --> file
//
// The clone fixes the contents, so the ring may go on overwriting. Each further trigger, and the
// end of the delay, takes a new clone. That replaces the held one if it still has the earlier
// events. If not, the held one is saved early, since the rate limit must not cost a trigger its
// events.
#pragma once

#include "ipc/service_socket.h"
#include "output/trace_folder.h"
#include <uv.h>

// Someone who waits for a snapshot. `path` is NULL if no file was kept, and `error` if all went
// well.
typedef void snapshot_waiter(void *context, const char *path, const char *error);

// Why a snapshot is wanted.
struct snapshot_cause {
	char *name, *producer; // owned
	uint32_t uid, delay_ms;
	uint64_t time_ns; // on the boot clock
	bool is_kernel_event;
	snapshot_waiter *waiter; // called exactly once; may be NULL
	void *context;
};

struct snapshot_queue_options {
	uv_loop_t *loop;
	struct service_socket service;
	struct trace_folder *folder;
	enum file_class class;
	uint64_t interval_ns;  // between two files
	uint64_t clone_gap_ns; // between two clones for one file
	bool clones_late; // a clone takes data from the session, so make only the one that is saved
	bool never_retries; // after a failed write

	// Appends a CloneSessionRequest that reaches `extra_ms` further back than usual.
	void (*write_request)(void *context, uint64_t extra_ms, struct buffer *out);
	// The service may be short of memory for a clone. True if some will come free.
	bool (*free_memory)(void *context);
	// After each attempt to save, with the outcome as a waiter gets it.
	snapshot_waiter *on_outcome;
	void *context;
};

struct snapshot_queue;

struct snapshot_queue *snapshot_queue_create(const struct snapshot_queue_options *options);
void snapshot_queue_destroy(struct snapshot_queue *queue); // it must have nothing pending

// Takes the cause's texts. False if it is over the rate limit, and has to wait.
bool snapshot_queue_add(struct snapshot_queue *queue, struct snapshot_cause cause);
// The causes that are in no finished file yet.
size_t snapshot_queue_pending(const struct snapshot_queue *queue);

// Saves the held clone without further waiting. False if the queue has no clone.
bool snapshot_queue_save_held(struct snapshot_queue *queue);
// From now on nothing waits for a delay, the rate limit or a disk. For the session's end.
void snapshot_queue_finish(struct snapshot_queue *queue);
