// One recording into one file, with a user watching: the job of `traceferry record`.
#pragma once

#include <uv.h>

#include "config/trace_config.h"
#include "recorder/oneshot/workload.h"

// All pointers are borrowed.
struct oneshot_options {
	const struct trace_config *config;
	const char *path;		      // "-" is standard output
	struct workload *workload;	      // zeroed if there is no command
	uint64_t duration_ms, max_file_bytes; // 0 for no limit
	bool is_streaming;		      // write the file while recording, not only at the end
	bool compress;
	bool is_strict; // a filter, probe or counter that is refused ends the recording at once
};

struct oneshot;

// Opens the file and starts recording. Takes the socket, which is connected to a service. When the
// recording is over it stops the loop, and the owner calls oneshot_finish.
int oneshot_create(struct oneshot **out, uv_loop_t *loop, int fd,
		   const struct oneshot_options *options, struct failure *err);

// Begins to end the recording in good order. If `error` is not NULL, the recording counts as
// failed.
void oneshot_stop(struct oneshot *oneshot, const char *error);

// Call this on SIGCHLD. It stops the recording if the command has exited.
void oneshot_poll_workload(struct oneshot *oneshot);

// Commits the file if it holds any data, tells the user the outcome, and frees `oneshot`. False if
// the recording has failed.
bool oneshot_finish(struct oneshot *oneshot);
