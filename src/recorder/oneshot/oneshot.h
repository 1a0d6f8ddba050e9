// One recording into one file, with a user watching: the job of `traceferry record`.
#pragma once

#include <uv.h>

#include "config/trace_config.h"
#include "recorder/oneshot/workload.h"

// All pointers are borrowed.
struct oneshot_options {
	const struct trace_config *config;
	const char *path; // "-" is standard output
	struct workload *workload;
	uint64_t duration_ms, max_file_bytes; // 0 for no limit
	bool is_streaming, compress;
	bool is_strict; // a filter, probe or counter that is refused ends it at once
};

struct oneshot;

// Takes the socket, which is connected to a service. Stops the loop when it is over.
int oneshot_create(struct oneshot **out, uv_loop_t *loop, int fd,
		   const struct oneshot_options *options, struct failure *err);
// Ends the recording in good order. With a reason, the take counts as failed.
void oneshot_stop(struct oneshot *oneshot, const char *reason);
void oneshot_poll_workload(struct oneshot *oneshot); // for SIGCHLD
// Puts the file in place if it has anything, tells the user how it went, and frees the take. False
// if it failed.
bool oneshot_finish(struct oneshot *oneshot);
