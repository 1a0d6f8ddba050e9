// The service's objects and how they refer to each other, for the files of this folder.
//
//   service --+-- producer_link -- registered_data_source <--.
//             |                                              |
//             '-- session --+-- instance --------------------'
//                   ^       '-- session_buffer -- trace_buffer
//                   |
//                   v
//             consumer_link
//
// A plain line leads from an owner, on the left, to what it owns. An arrow is a reference. The two
// links are the states of connections, and are freed when their peer disconnects. A consumer has at
// most one session, and a session can outlive its consumer. Everything runs on one loop, so nothing
// is locked.
#pragma once

#include "base/loop.h"
#include "base/map.h"
#include "config/priority_boost.h"
#include "config/trace_config.h"
#include "ipc/server.h"
#include "ipc/smb.h"
#include "service/settings.h"
#include "service/trace_buffer.h"

typedef Pb__TraceConfig__TriggerConfig__Trigger trigger_rule;

struct service {
	uv_loop_t *loop;
	struct service_settings settings;
	struct server *producer_server, *consumer_server;
	struct producer_link *producers;
	struct session *sessions;
	bool lockdown; // only producers of our own user get new instances
	struct past_trigger *past_triggers;
	size_t past_trigger_count;

	uint64_t last_session_id, last_instance_id, last_flush_id;
	uint32_t last_producer_id;
	uint16_t last_buffer_id; // upstream's producers keep only 16 bits of a buffer id
	uint64_t data_sources_seen, chunks_discarded, patches_discarded;
};

struct registered_data_source {
	char *name;
	uint64_t id;		  // chosen by the producer, for UpdateDataSource; 0 for none
	struct buffer descriptor; // a DataSourceDescriptor, as the producer sent it
	struct registered_data_source *next;
};

// The service's end of a producer's connection.
struct producer_link {
	struct service *service;
	struct peer *peer;
	uint32_t id;
	char *name, *sdk_version; // NULL until InitializeConnection
	bool is_trusted;	  // the producer may give kernel data
	bool wants_scraping;
	bool emulates_shmem;	       // its CommitData calls carry the chunks' bytes
	struct pending_reply commands; // the stream of replies to GetAsyncCommand
	struct registered_data_source *data_sources;
	size_t data_source_count, descriptor_bytes;

	struct smb smb;
	uint64_t size_hint, page_size_hint; // for the shared memory, in bytes; 0 for none
	bool has_setup_tracing;		    // the SetupTracing command has been sent
	struct map writers;		    // from a registered writer's id to its buffer's id
	struct map buffers; // from id to session_buffer, for the buffers that it may write to
	struct producer_link *next;
};

// The service's end of a consumer's connection.
struct consumer_link {
	struct service *service;
	struct peer *peer;
	struct session *session;	     // or NULL
	struct pending_reply enable_reply;   // to EnableTracing, sent when the session has ended
	struct pending_reply clone_reply;    // to CloneSession
	struct pending_reply events;	     // the stream of replies to ObserveEvents
	uint64_t observed;		     // OBSERVABLE_EVENTS_TYPE_* bits
	uint64_t bytes_to_announce;	     // left until has_more_data is sent; 0 for never
	struct consumer_read *read;	     // NULL unless ReadBuffers is being answered
	struct clone_request *clone_request; // NULL unless CloneSession waits for its flush
};

// instances.h draws the transitions. An instance's state only ever grows.
enum instance_state {
	INSTANCE_CONFIGURED,
	INSTANCE_STARTING,
	INSTANCE_STARTED,
	INSTANCE_STOPPING,
	INSTANCE_STOPPED,
};

// One producer's data source, set up for one entry of a session's config.
struct instance {
	uint64_t id;
	struct session *session;
	struct producer_link *producer;
	const struct registered_data_source *data_source;
	const struct source_entry *entry;
	enum instance_state state;
	struct buffer checkpoint; // the latest that its producer has sent; may be empty
	bool is_late;		  // it has not answered the latest flush
	struct instance *next;
};

struct session_buffer {
	uint16_t id; // unique in the service; 0 in a clone, which no producer writes to
	struct trace_buffer *data;
	struct session *session;
	uint64_t filtered_bytes; // taken out by the filter
};

// The state of service_packets.c. A zeroed struct is empty.
struct service_packets {
	struct service_packet *items;
	size_t count;
	bool wrote_preamble; // the config, the UUID and the system info
	// When the last clock snapshot, synchronization marker and statistics were made, on the
	// boot clock; 0 for never.
	uint64_t clocks_ms, marker_ms, stats_ms;
};

struct filter_stats {
	uint64_t input_packets, input_bytes, output_bytes, errors, time_ns;
};

// The state of periodic.c.
struct periodic {
	struct timer *flush_timer, *clear_timer, *write_timer;
	uint64_t write_flush_ms; // when a write to the file last began with a flush
};

// session.h draws the transitions. A session's state only ever grows, and the code compares states
// by this order.
enum session_state {
	SESSION_CONFIGURED,
	SESSION_STARTED,
	SESSION_STOPPING,
	SESSION_ENDED,
	SESSION_CLONED,
};

struct session {
	struct service *service;
	uint64_t id, uuid_msb, uuid_lsb;
	uid_t uid;			// of the consumer that made it
	struct consumer_link *consumer; // NULL once the consumer has detached or gone
	char *detach_key;		// NULL unless the session waits for Attach
	struct trace_config config;
	struct trace_config *changed_config; // from ChangeTraceConfig, or NULL
	bool has_changed_triggers;	     // see session_latest_config
	struct compression compression;	     // the config's, if this build has it
	struct priority_boost boost;
	uint64_t charged_bytes; // against the service's max_buffer_bytes

	uint64_t state_since_ns; // on the boot clock
	enum session_state state;
	bool all_started; // the event that all data sources have started has been sent
	bool is_complete; // the session has ended, and its file, if any, is written
	uint32_t duration_ms, stop_timeout_ms;
	uint64_t start_realtime_ns, start_ms, stop_ms;
	uint64_t recording_since_ms; // on the boot clock: when all data sources had started
	uint64_t cloned_ms;	     // of a clone, on the boot clock: when it was asked for
	uint64_t wanted_history_ms;  // of a clone; 0 for all that there is
	struct timer *end_timer;     // runs until the final flush is to begin
	struct timer *stop_timer;    // runs while the session waits for its data sources to stop
	struct timer *slow_timer;    // runs while it waits for them to start
	struct periodic periodic;
	struct failure error; // why the session ended early; empty if it did not

	struct session_buffer *buffers;
	size_t buffer_count;
	uint32_t last_sequence_id;
	struct instance *instances;
	struct flush *flushes; // those that still wait, oldest first
	struct pending_trigger *pending_triggers;
	bool was_triggered;
	struct session_file *file; // NULL unless the service writes the trace
	struct service_packets service_packets;
	struct held_clone *held; // NULL unless this is a clone that can be read again

	// For TraceStats.
	uint64_t invalid_packets, flushes_requested, flushes_succeeded, flushes_failed;
	int final_flush_outcome;
	struct filter_stats filter_stats;
	struct buffer source_states; // of a clone: the original's, as fields
	struct session *next;
};

static inline size_t session_instance_count(const struct session *session)
{
	size_t count = 0;
	for (const struct instance *instance = session->instances; instance;
	     instance = instance->next)
		count++;
	return count;
}

// The config whose triggers and clear period apply, and which a clone gets.
static inline const struct trace_config *session_latest_config(const struct session *session)
{
	return session->has_changed_triggers ? session->changed_config : &session->config;
}
