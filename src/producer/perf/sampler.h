// The sampler: a child process of the producer, which reads the rings of one linux.perf source,
// unwinds the stacks and makes the packets. So unwinding never holds up the producer's loop, and a
// file that makes it crash or spin ends only the child.
//
//   producer  --- commands, a byte each --->  sampler
//             <-- batches ------------------
//
// A batch is a protobuf field whose fields are those below. The sampler frees a ring's records only
// when their batch has been sent, so the next sampler goes on where one has crashed.
#pragma once

#include "producer/perf/cpus.h"
#include "stacks/code_files.h"

enum sampler_command {
	SAMPLER_START, // the events have been switched on
	SAMPLER_CLEAR, // the incremental state
	SAMPLER_FLUSH,
	SAMPLER_STOP, // also flushes
};

enum sampler_field {
	SAMPLER_BATCH = 1,
	SAMPLER_PACKET,
	SAMPLER_LOSS, // since the last batch
	SAMPLER_OUTCOME,
	SAMPLER_DONE,	  // its start-up, or a flush, is complete
	SAMPLER_GIVES_UP, // it has exceeded its memory, and samples no more
};

struct sampler_options {
	int fd; // its end of the socket
	const struct sampling_plan *plan;
	struct sampled_cpus *cpus;
	const char *tracefs_path;
	bool has_started;
	struct code_files files; // as code_files.h says to set them up
};

// For the child of fork.
_Noreturn void sampler_run(const struct sampler_options *options);
