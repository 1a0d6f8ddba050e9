// What a data source is. A new one is a file that defines a source_type, and a row in sources.c.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

#include "base/ftrace_metadata.h"
#include "base/map.h"
#include "data_source.pb-c.h"
#include "trace_numbers.h"
#include "wire/sink.h"

struct source;

// What all of a producer's sources share.
struct source_host {
	uv_loop_t *loop;
	struct producer_port *port; // NULL between connections
	struct ftrace_controller *ftrace;
	bool allows_probes;
	struct source *first;
	struct map cut_sessions; // those that were running when a link to another machine broke
};

// Only `start` is required. A source that cannot work says why, in the log and in its packets.
struct source_type {
	const char *name;
	size_t state_size;
	void (*describe)(struct buffer *out); // appends the fields of an FtraceDescriptor
	void (*setup)(struct source *source); // prepare, but record nothing yet
	void (*start)(struct source *source);
	void (*flush)(struct source *source); // write all that has happened so far
	void (*clear)(
		struct source *source); // forget what was written, so that it is written again
	// Hears what the ftrace events of the same session mentioned.
	void (*observe)(struct source *source, const struct ftrace_metadata *metadata);
	// Writes the rest, and frees what the state holds. It can come without a start.
	void (*stop)(struct source *source);
};

// One data source in one session.
struct source {
	const struct source_type *type;
	struct source_host *host;
	Pb__DataSourceConfig *config;
	struct packet_sink *sink;
	struct buffer packet; // scratch space, empty between packets
	void *state;	      // type->state_size bytes, zeroed at first
	bool started;
	bool has_foreign_pids; // its events number processes otherwise than our /proc does

	uint64_t id;
	struct trace_writer *writer;
	struct source *next;
};

extern const struct source_type ftrace_source, process_stats_source, sys_stats_source,
	system_info_source, inode_map_source, libraries_source;

// Stamps source->packet with a time on the boot clock, and writes it. False if it was lost.
bool source_send(struct source *source, uint64_t time);

bool source_session_has_foreign_pids(const struct source *source);
// True if another source of this one's session wants sightings.
bool source_has_observers(const struct source *source);
void source_share(const struct source *source, const struct ftrace_metadata *metadata);
