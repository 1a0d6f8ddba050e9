// What a data source implements, and what the producer's core gives it in return.
//
// To add a data source, define a source_type and give it a row in source_types.c. The core calls
// the type's functions in this order:
//
//   setup --> start --> (flush | clear | observe)... --> stop --> release
//     |                                                   ^
//     +---------------------------------------------------+
//           the session ends before it starts, or it is a trial
//
// For a type that has `release`, that and `setup` run as jobs (base/worker.h), and so may wait. No
// source of a session starts before all of them are set up.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "account/checkpoint.h"
#include "account/outcome.h"
#include "base/ftrace_metadata.h"
#include "base/map.h"
#include "base/string_list.h"
#include "config/priority_boost.h"
#include "data_source.pb-c.h"
#include "ipc/trace_writer.h"
#include "producer/activity.h"
#include "producer/source_settings.h"
#include "trace_numbers.h"
#include "wire/sink.h"

struct source;
struct source_host;

// A kind of state that outlives the sessions. A producer creates it once, when the producer itself
// is created, and all sources whose types point to the same shared_state_type get that one object.
struct shared_state_type {
	void *(*create)(const struct source_host *host);
	void (*destroy)(void *state); // after the last source has stopped
};

// Only `name` and `start` are required. No function can fail, because the protocol has no way to
// refuse: a source that cannot work says why in its outcomes.
struct source_type {
	const char *name;
	size_t state_size; // of source->state
	const struct shared_state_type *shared_state_type;

	// Appends the fields of the FtraceDescriptor that the data source is registered with.
	void (*describe)(struct buffer *out);
	// Prepares to record, but records nothing yet.
	void (*setup)(struct source *source);
	void (*start)(struct source *source);
	// For a source that cannot write its data at once, as when a job or a child makes it.
	// Called before each flush, and with `is_last` before the stop. If it returns true, the
	// flush or the stop waits until the source calls source_end_drain, in a later turn of the
	// loop.
	bool (*drain)(struct source *source, bool is_last);
	// Writes everything that has happened so far.
	void (*flush)(struct source *source);
	// Clears the incremental state: what earlier packets have described must be written again.
	void (*clear)(struct source *source);
	// Receives the threads, inodes and descriptors that the same session's events mention.
	void (*observe)(struct source *source, const struct ftrace_metadata *metadata);
	// For each of this source's probes that the pattern names, adds the GROUP/NAME of an event
	// that perf can sample. Runs in the job of a source that has set `uses_probes`, and may
	// wait.
	void (*find_probes)(struct source *source, const char *pattern, struct strings *events);
	// Writes the last packets. Unless there is a `release`, also frees what source->state
	// points to.
	void (*stop)(struct source *source);
	void (*release)(struct source *source);
	// For a source that can lose events before it writes them: sets the events that were passed
	// on, the losses, and whether the losses have been checked since the last event.
	void (*count)(const struct source *source, struct checkpoint *checkpoint);
};

// What all sources of one producer have in common. sources.c maintains it.
struct source_host {
	uv_loop_t *loop;
	struct source_settings settings;
	struct producer_port *port; // NULL between connections
	struct source *first;	    // the sources that are set up, oldest first

	const struct source_type *const *types; // ends with NULL
	struct shared_state *shared_states;
	size_t shared_state_count;
	// The ids of the sessions that were running when the link to another machine last broke.
	struct map interrupted_sessions;
	struct pending_flush *flushes; // oldest first
	size_t flush_count;
	// Carries out whatever has been waiting. A pointer, since sources.c depends on this module.
	void (*advance)(struct source_host *host);
	// While all sources are being stopped: what to call when none is left.
	void (*on_all_stopped)(void *context);
	void *context;
};

// One data source in one session, which Perfetto calls a data source instance. The core owns it.
struct source {
	const struct source_type *type;
	struct source_host *host;
	Pb__DataSourceConfig *config;
	struct packet_sink *sink;		 // the packet side of `writer`
	struct buffer packet;			 // scratch space, empty between packets
	void *state;				 // type->state_size bytes, zeroed before setup
	void *shared_state;			 // from type->shared_state_type, or NULL
	struct outcomes outcomes;		 // what did not simply start; the source adds to it
	uint64_t written_events, dropped_events; // set by a source that has events but no `count`
	struct losses losses;			 // any others that such a source knows of
	struct priority_boost boost;
	bool started;
	bool is_flushed_for_clone; // during a drain and a flush
	// Set by a source whose events stay in the kernel at this flush. A checkpoint in the trace
	// would come before events that are older than it, so only the service gets a copy.
	bool skips_checkpoint;
	// Set by an observer that has described every process, and so can wait for its metadata
	// while no task is created, renamed or ended.
	bool knows_all_tasks;
	bool observes_descriptors; // set by an observer that looks them up
	// Set by a source whose events carry the pids of another pid namespace than that of /proc.
	bool has_foreign_pids;
	// Set by a source that has another's probes open in perf. The kernel cannot remove a probe
	// that is open, so the session's other sources stop only after this one has gone.
	bool uses_probes;

	// The rest is the core's own.
	uint64_t id; // assigned by the service
	struct trace_writer *writer;
	struct worker *worker; // only during a job
	bool wants_start, wants_stop, has_stopped;
	bool is_draining, has_last_drain;
	bool ends_early; // the producer stops it, and its session goes on
	// Its session was running when the link to the service's machine broke.
	bool was_interrupted;

	// For source_account.c.
	uint64_t stream;
	struct writer_counts checkpoints;
	struct buffer last_checkpoint;
	struct activity activity;

	struct source *next;
};

static inline bool source_shares_session(const struct source *a, const struct source *b)
{
	return a->config->tracing_session_id == b->config->tracing_session_id;
}

// Adds a timestamp on the boot clock to source->packet, and writes it. False if it was lost.
bool source_send(struct source *source, uint64_t time);

// Ends the wait that `drain` has asked for. The source may have been destroyed when this returns.
void source_end_drain(struct source *source);

// Calls `find_probes` of the session's sources. False if the caller should try again later: no
// probe was found, and some of those sources may not be set up yet.
bool source_find_probes(const struct source *source, const char *pattern, struct strings *events);

// True if any source of the same session has set has_foreign_pids.
bool source_session_has_foreign_pids(const struct source *source);

// True if the same session has a source of that name, started or not.
bool source_session_has(const struct source *source, const char *name);

// A source's observers are the same session's running sources that have an `observe` function.
struct observers {
	bool exist;	     // so collecting metadata is worth its cost
	bool know_all_tasks; // each of them
	bool want_descriptors;
};
struct observers source_observers(const struct source *source);

// Calls `clear` of each observer.
void source_clear_observers(const struct source *source);
// Calls `observe` of each observer.
void source_share_metadata(const struct source *source, const struct ftrace_metadata *metadata);
