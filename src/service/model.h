// The service's objects and how they refer to each other, for the files of this folder.
#pragma once

#include "base/loop.h"
#include "base/map.h"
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
	bool lockdown; // only producers of our own user take part
	struct past_trigger *past_triggers;
	size_t past_trigger_count;

	uint64_t last_session_id, last_instance_id, last_flush_id;
	uint32_t last_producer_id;
	uint16_t last_buffer_id; // producers keep 16 bits of it
	uint64_t data_sources_seen, chunks_discarded, patches_discarded;
};

// A data source that a producer has registered.
struct registered_data_source {
	char *name;
	uint64_t id; // 0 for none
	struct buffer descriptor;
	struct registered_data_source *next;
};

struct producer_link {
	struct service *service;
	struct peer *peer;
	uint32_t id;
	char *name, *sdk_version; // NULL until it has introduced itself
	bool is_trusted;	  // it may give kernel data
	bool wants_scraping;
	bool emulates_shmem; // in its calls, for want of shared memory
	struct pending_reply commands;
	struct registered_data_source *data_sources;
	size_t data_source_count, descriptor_bytes;

	struct smb smb;
	uint64_t size_hint, page_size_hint;
	bool has_setup_tracing;
	struct map writers; // writer id to buffer id, as registered
	struct map buffers; // buffer id to the session_buffer, for those that it may write to
	struct producer_link *next;
};

struct consumer_link {
	struct service *service;
	struct peer *peer;
	struct session *session;
	struct pending_reply enable_reply; // EnableTracing, which is answered at the end
	struct pending_reply clone_reply;  // CloneSession
	struct pending_reply events;
	uint64_t observed; // OBSERVABLE_EVENTS_TYPE_* bits
	struct consumer_read *read;
	struct clone_request *clone_request;
};

enum instance_state {
	INSTANCE_CONFIGURED,
	INSTANCE_STARTING,
	INSTANCE_STARTED,
	INSTANCE_STOPPING,
	INSTANCE_STOPPED,
};

// One producer's data source in one session.
struct instance {
	uint64_t id;
	struct session *session;
	struct producer_link *producer;
	const struct registered_data_source *data_source;
	const struct source_entry *entry;
	enum instance_state state;
	struct instance *next;
};

struct session_buffer {
	uint16_t id; // 0 in a clone
	struct trace_buffer *data;
	struct session *session;
};

// A zeroed struct is empty.
struct service_packets {
	struct service_packet *items;
	size_t count;
	bool wrote_opening;
	uint64_t clocks_ms, marker_ms, stats_ms; // when each was last done; 0 for never
};

struct periodic {
	struct timer *flush_timer, *clear_timer, *write_timer;
	uint64_t write_flush_ms;
};

enum session_state {
	SESSION_CONFIGURED,
	SESSION_STARTED,
	SESSION_STOPPING, // waiting for its data sources
	SESSION_ENDED,
	SESSION_CLONED,
};

struct session {
	struct service *service;
	uint64_t id, uuid_msb, uuid_lsb;
	uid_t uid;
	struct consumer_link *consumer; // NULL once it has detached or gone
	char *detach_key;
	struct trace_config config;
	struct trace_config *new_filters; // from ChangeTraceConfig, or NULL
	uint64_t charged_bytes;

	enum session_state state;
	bool all_started;
	bool is_complete; // it has ended, and its file is complete
	uint32_t duration_ms, stop_timeout_ms;
	uint64_t start_realtime_ns, start_ms, stop_ms;
	struct timer *end_timer, *stop_timer;
	struct periodic periodic;
	struct failure error; // why it ended early; empty if it did not

	struct session_buffer *buffers;
	size_t buffer_count;
	uint32_t last_sequence_id;
	struct instance *instances;
	struct flush *flushes;
	struct pending_trigger *pending_triggers;
	bool was_triggered;
	struct session_file *file; // NULL unless the service writes the trace
	struct service_packets service_packets;
	struct held_clone *held; // NULL unless it is a clone that can be read again

	uint64_t invalid_packets, flushes_requested, flushes_succeeded, flushes_failed;
	int final_flush_outcome;
	struct session *next;
};
