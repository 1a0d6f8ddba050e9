#include "service/query.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "service/instances.h"
#include "trace_numbers.h"
#include "version.h"
#include "wire/writer.h"

enum {
	PART_SIZE = 64 << 10
};

static void write_buffer_stats(const struct buffer_stats *stats, struct buffer *out)
{
	size_t begun = wire_begin(out, TRACE_STATS_BUFFER_STATS);
#define PUT(number, field) wire_uint(out, TRACE_STATS_BUFFER_STATS_##number, stats->field)
	PUT(BUFFER_SIZE, size);
	PUT(BYTES_WRITTEN, bytes_written);
	PUT(BYTES_OVERWRITTEN, bytes_overwritten);
	PUT(BYTES_READ, bytes_read);
	PUT(CHUNKS_WRITTEN, chunks_written);
	PUT(CHUNKS_REWRITTEN, chunks_rewritten);
	PUT(CHUNKS_COMMITTED_OUT_OF_ORDER, chunks_out_of_order);
	PUT(CHUNKS_READ, chunks_read);
	PUT(CHUNKS_OVERWRITTEN, chunks_overwritten);
	PUT(CHUNKS_DISCARDED, chunks_discarded);
	PUT(PATCHES_SUCCEEDED, patches_succeeded);
	PUT(PATCHES_FAILED, patches_failed);
	PUT(ABI_VIOLATIONS, abi_violations);
	PUT(TRACE_WRITER_PACKET_LOSS, abandoned_packets);
#undef PUT
	wire_end(out, begun);
}

static void write_history(const struct session *session, struct buffer *out)
{
	uint64_t since_ms = session->recording_since_ms;
	uint64_t end_ms = session->cloned_ms ? session->cloned_ms : clock_boot_ns() / NS_PER_MS;
	for (size_t i = 0; i < session->buffer_count; i++)
		if (trace_config_buffer_has_events(&session->config, i))
			since_ms = MAX(
				since_ms,
				trace_buffer_stats(session->buffers[i].data)->complete_since_ms);
	since_ms++; // the end of that millisecond
	wire_uint(out, TRACE_STATS_COMPLETE_SINCE, since_ms * NS_PER_MS);
	wire_uint(out, TRACE_STATS_HISTORY, (end_ms - MIN(end_ms, since_ms)) * NS_PER_MS);
	wire_uint(out, TRACE_STATS_WANTED_HISTORY, session->wanted_history_ms * NS_PER_MS);
}

static void write_filter_stats(const struct session *session, struct buffer *out)
{
	size_t begun = wire_begin(out, TRACE_STATS_FILTER_STATS);
#define PUT(number, value) wire_uint(out, TRACE_STATS_FILTER_STATS_##number, value)
	PUT(INPUT_PACKETS, session->filter_stats.input_packets);
	PUT(INPUT_BYTES, session->filter_stats.input_bytes);
	PUT(OUTPUT_BYTES, session->filter_stats.output_bytes);
	PUT(ERRORS, session->filter_stats.errors);
	PUT(TIME_TAKEN_NS, session->filter_stats.time_ns);
	FOR_EACH(buffer, session->buffers, session->buffer_count)
		PUT(BYTES_DISCARDED_PER_BUFFER, buffer->filtered_bytes);
#undef PUT
	wire_end(out, begun);
}

void query_write_stats(const struct session *session, bool with_sources, struct buffer *out)
{
	const struct service *service = session->service;
	size_t producers = 0, data_sources = 0, sessions = 0, buffers = 0;
	FOR_EACH_LINKED(producer, service->producers) {
		producers++;
		data_sources += producer->data_source_count;
	}
	FOR_EACH_LINKED(other, service->sessions) {
		sessions++;
		buffers += other->buffer_count;
	}
	FOR_EACH(buffer, session->buffers, session->buffer_count)
		write_buffer_stats(trace_buffer_stats(buffer->data), out);
	wire_uint(out, TRACE_STATS_PRODUCERS_CONNECTED, producers);
	wire_uint(out, TRACE_STATS_PRODUCERS_SEEN, service->last_producer_id);
	wire_uint(out, TRACE_STATS_DATA_SOURCES_REGISTERED, data_sources);
	wire_uint(out, TRACE_STATS_DATA_SOURCES_SEEN, service->data_sources_seen);
	wire_uint(out, TRACE_STATS_TRACING_SESSIONS, sessions);
	wire_uint(out, TRACE_STATS_TOTAL_BUFFERS, buffers);
	wire_uint(out, TRACE_STATS_CHUNKS_DISCARDED, service->chunks_discarded);
	wire_uint(out, TRACE_STATS_PATCHES_DISCARDED, service->patches_discarded);
	wire_uint(out, TRACE_STATS_INVALID_PACKETS, session->invalid_packets);
	wire_uint(out, TRACE_STATS_FLUSHES_REQUESTED, session->flushes_requested);
	wire_uint(out, TRACE_STATS_FLUSHES_SUCCEEDED, session->flushes_succeeded);
	wire_uint(out, TRACE_STATS_FLUSHES_FAILED, session->flushes_failed);
	wire_int(out, TRACE_STATS_FINAL_FLUSH_OUTCOME, session->final_flush_outcome);
	if (session->filter_stats.input_packets)
		write_filter_stats(session, out);
	if (session->config.trigger_mode == TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT)
		write_history(session, out);
	if (with_sources) {
		buffer_append(out, session->source_states.data, session->source_states.size);
		instances_write_states(session, out);
	}
}

// A TracingServiceState can be larger than a frame, so it goes out in parts that the consumer
// merges.
struct state_stream {
	struct peer *peer;
	struct pending_reply pending_reply;
	size_t burst;	    // the backlog that all parts together may need
	struct buffer part; // the fields of the next reply
	struct buffer item; // the nested message that is being written
};

static void send_part(struct state_stream *stream, bool is_last)
{
	AUTO(buffer_deinit) struct buffer reply = { 0 };
	wire_span(&reply, QUERY_SERVICE_STATE_RESPONSE_SERVICE_STATE, span_of(&stream->part));
	// All parts are queued at once, however slowly the consumer reads. The allowance lapses
	// whenever the socket has taken everything, so each part renews it.
	channel_allow_burst(stream->peer->channel, stream->burst);
	if (is_last)
		peer_reply(stream->peer, &stream->pending_reply, span_of(&reply));
	else
		peer_stream(stream->peer, &stream->pending_reply, span_of(&reply), -1);
	stream->part.size = 0;
}

// Moves stream->item into the part, as the field `number`.
static void add_item(struct state_stream *stream, uint32_t number)
{
	if (stream->part.size + stream->item.size > PART_SIZE)
		send_part(stream, false);
	wire_span(&stream->part, number, span_of(&stream->item));
	stream->item.size = 0;
}

static void add_producer(struct state_stream *stream, const struct producer_link *producer)
{
	struct buffer *item = &stream->item;
	wire_uint(item, TRACING_SERVICE_STATE_PRODUCER_ID, producer->id);
	wire_string(item, TRACING_SERVICE_STATE_PRODUCER_NAME, producer->name);
	wire_int(item, TRACING_SERVICE_STATE_PRODUCER_UID, (int32_t)producer->peer->uid);
	wire_int(item, TRACING_SERVICE_STATE_PRODUCER_PID, producer->peer->pid);
	wire_string(item, TRACING_SERVICE_STATE_PRODUCER_SDK_VERSION, producer->sdk_version);
	add_item(stream, TRACING_SERVICE_STATE_PRODUCERS);

	FOR_EACH_LINKED(data_source, producer->data_sources) {
		wire_span(item, TRACING_SERVICE_STATE_DATA_SOURCE_DS_DESCRIPTOR,
			  span_of(&data_source->descriptor));
		wire_uint(item, TRACING_SERVICE_STATE_DATA_SOURCE_PRODUCER_ID, producer->id);
		add_item(stream, TRACING_SERVICE_STATE_DATA_SOURCES);
	}
}

static void describe_session(const struct session *session, struct buffer *out)
{
	static const char *const states[] = {
		[SESSION_CONFIGURED] = "CONFIGURED",   [SESSION_STARTED] = "STARTED",
		[SESSION_STOPPING] = "STOP_WAIT",      [SESSION_ENDED] = "DISABLED",
		[SESSION_CLONED] = "CLONED_READ_ONLY",
	};
	const Pb__TraceConfig *config = session->config.message;
#define FIELD(name) TRACING_SERVICE_STATE_TRACING_SESSION_##name
	wire_uint(out, FIELD(ID), session->id);
	wire_int(out, FIELD(CONSUMER_UID), (int32_t)session->uid);
	wire_string(out, FIELD(STATE), states[session->state]);
	wire_string(out, FIELD(UNIQUE_SESSION_NAME), or_empty(config->unique_session_name));
	FOR_EACH(buffer, config->buffers, config->n_buffers)
		wire_uint(out, FIELD(BUFFER_SIZE_KB), (*buffer)->size_kb);
	wire_uint(out, FIELD(DURATION_MS), session->duration_ms);
	wire_uint(out, FIELD(NUM_DATA_SOURCES), session_instance_count(session));
	wire_uint(out, FIELD(START_REALTIME_NS), session->start_realtime_ns);
	if (config->has_bugreport_score)
		wire_int(out, FIELD(BUGREPORT_SCORE), config->bugreport_score);
	if (config->bugreport_filename)
		wire_string(out, FIELD(BUGREPORT_FILENAME), config->bugreport_filename);
	wire_uint(out, FIELD(IS_STARTED), session->state == SESSION_STARTED);
	if (session->start_ms)
		wire_uint(out, FIELD(ELAPSED_MS),
			  uv_now(session->service->loop) - session->start_ms);
	size_t begun = wire_begin(out, FIELD(STATS));
#undef FIELD
	query_write_stats(session, true, out);
	wire_end(out, begun);
}

void query_send_state(struct consumer_link *consumer, struct pending_reply pending_reply,
		      bool sessions_only)
{
	struct state_stream stream = { .peer = consumer->peer,
				       .pending_reply = pending_reply,
				       .burst = CHANNEL_MAX_BACKLOG };
	size_t count = 0, started = 0;
	FOR_EACH_LINKED(producer, consumer->service->producers)
		stream.burst += producer->descriptor_bytes;

	FOR_EACH_LINKED(producer, consumer->service->producers)
		if (producer->name && !sessions_only)
			add_producer(&stream, producer);
	FOR_EACH_LINKED(session, consumer->service->sessions) {
		// A held clone is internal to a flight recorder, so it is not listed or counted.
		if (session->held)
			continue;
		count++;
		if (session->state == SESSION_STARTED)
			started++;
		if (consumer->peer->uid != 0 && consumer->peer->uid != session->uid)
			continue;
		describe_session(session, &stream.item);
		add_item(&stream, TRACING_SERVICE_STATE_TRACING_SESSIONS);
	}
	wire_uint(&stream.part, TRACING_SERVICE_STATE_NUM_SESSIONS, count);
	wire_uint(&stream.part, TRACING_SERVICE_STATE_NUM_SESSIONS_STARTED, started);
	wire_string(&stream.part, TRACING_SERVICE_STATE_TRACING_SERVICE_VERSION,
		    "traceferry " TRACEFERRY_VERSION);
	wire_uint(&stream.part, TRACING_SERVICE_STATE_SUPPORTS_TRACING_SESSIONS, true);
	send_part(&stream, true);
	buffer_deinit(&stream.part);
	buffer_deinit(&stream.item);
}
