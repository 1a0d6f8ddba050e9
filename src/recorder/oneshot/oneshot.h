// One recording into one file, with a user watching: the job of `traceferry record`.
#pragma once

#include <uv.h>

#include "config/trace_config.h"
#include "output/output.h"
#include "recorder/oneshot/workload.h"

// All pointers are borrowed.
struct oneshot_options {
	const struct trace_config *config;
	const char *path;		      // "-" is standard output
	struct output *output;		      // that path, open for a trace
	struct workload *workload;	      // zeroed if there is no command
	uint64_t duration_ms, max_file_bytes; // 0 for no limit
	// A second connection to the service, which is taken, or -1. With it, the config is that of
	// a flight recorder: its first trigger ends the recording, and the file is a snapshot.
	int clone_fd;
	uint64_t keep_ms;  // of that snapshot, before the trigger or the end; 0 for all
	bool is_streaming; // write the file while recording, not only at the end
	// For `watch`, which reads the output as it comes and prints its own summary. Packets tell
	// it up to which time the trace is complete, and it may close the output.
	bool is_live;
	struct compression compression;
	bool has_helpers;      // the service and the producer are our own children
	bool has_own_producer; // see recording.h
	bool prints_json;
	// A bit for each kind of outcome that the command line asks for. If one of those fails, the
	// recording ends at once, as it does for a data source.
	unsigned required_kinds;
};

struct oneshot;

// Starts recording. Takes the socket, which is connected to a service. When the recording is over,
// it stops the loop, and the owner calls oneshot_finish.
int oneshot_create(struct oneshot **out, uv_loop_t *loop, int fd,
		   const struct oneshot_options *options, struct failure *err);

// Begins to end the recording in good order. If `error` is not NULL, the recording counts as
// failed.
void oneshot_stop(struct oneshot *oneshot, const char *error);

// The same for a signal, which also ends the wait for an output that has stalled.
void oneshot_interrupt(struct oneshot *oneshot);
// True if the output was given up as stalled. The process must then exit without oneshot_finish.
bool oneshot_is_abandoned(const struct oneshot *oneshot);
// Call this on SIGCHLD. It stops the recording if the command has exited.
void oneshot_poll_workload(struct oneshot *oneshot);

// Commits the file if it holds any data, tells the user the outcome, and frees `oneshot`. False if
// the recording has failed.
bool oneshot_finish(struct oneshot *oneshot);
