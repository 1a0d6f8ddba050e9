#include "service/clone.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "service/admission.h"
#include "service/consumer_replies.h"
#include "service/flush.h"
#include "service/held_clone.h"
#include "service/instances.h"
#include "service/service_packets.h"
#include "service/session.h"
#include "service/session_events.h"
#include "service/session_file.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

#define REQUEST(name) CLONE_SESSION_REQUEST_##name
// As a session id: the started session with the highest bugreport_score above 0.
#define BEST_FOR_BUGREPORT UINT64_MAX

// A CloneSession call that waits for the original's flush.
struct clone_request {
	struct buffer message;
	uint64_t time_ms; // of the call; max_age_ms counts from here, however long the flush takes
	int fd;
};

void clone_cancel(struct consumer_link *consumer)
{
	AUTO_FREE struct clone_request *request = TAKE_PTR(consumer->clone_request);
	if (!request)
		return;
	buffer_deinit(&request->message);
	close_fd(&request->fd);
}

// The request lists one age for each buffer in turn. 0 means no limit.
static uint64_t max_age_ms(struct span request, size_t buffer)
{
	FOR_EACH_NUMBERED(field, request, REQUEST(MAX_AGE_MS))
		if (buffer-- == 0)
			return field->value;
	return 0;
}

static void copy_buffers(struct session *clone, struct session *original, struct span request)
{
	uint64_t now_ms = clone->consumer->clone_request->time_ms;
	clone->cloned_ms = now_ms;
	clone->recording_since_ms = original->recording_since_ms;
	for (size_t i = 0; i < original->buffer_count; i++) {
		uint64_t age_ms = max_age_ms(request, i);
		clone->wanted_history_ms = MAX(clone->wanted_history_ms, age_ms);
		uint64_t since_ms = 0;
		if (age_ms && age_ms < now_ms)
			since_ms = now_ms - age_ms;
		struct trace_buffer *copy = trace_buffer_clone(original->buffers[i].data, since_ms);
		clone->buffers[clone->buffer_count++] =
			(struct session_buffer){ .data = copy, .session = clone };
		clone->charged_bytes += trace_buffer_used(copy);
		if (original->config.message->buffers[i]->transfer_on_clone)
			trace_buffer_clear(original->buffers[i].data);
	}
}

static void add_clone_trigger_packet(struct session *clone, struct span request)
{
	struct span name = wire_get_bytes(request, REQUEST(CLONE_TRIGGER_NAME));
	if (!name.size || trace_config_builtins(&clone->config)->disable_trace_config)
		return;
	AUTO(buffer_deinit) struct buffer trigger = { 0 };
	wire_span(&trigger, TRIGGER_TRIGGER_NAME, name);
	wire_span(&trigger, TRIGGER_PRODUCER_NAME,
		  wire_get_bytes(request, REQUEST(CLONE_TRIGGER_PRODUCER_NAME)));
	wire_uint(&trigger, TRIGGER_TRUSTED_PRODUCER_UID,
		  wire_get_uint(request, REQUEST(CLONE_TRIGGER_TRUSTED_PRODUCER_UID)));
	wire_uint(&trigger, TRIGGER_STOP_DELAY_MS,
		  wire_get_uint(request, REQUEST(CLONE_TRIGGER_DELAY_MS)));
	service_packets_add(clone, SERVICE_PACKET_LASTING, TRACE_PACKET_CLONE_SNAPSHOT_TRIGGER,
			    span_of(&trigger),
			    wire_get_uint(request, REQUEST(CLONE_TRIGGER_BOOT_TIME_NS)));
}

static int make_clone(struct consumer_link *consumer, struct session *original, bool was_flushed,
		      struct failure *err)
{
	uint64_t used = 0;
	FOR_EACH(buffer, original->buffers, original->buffer_count)
		used += trace_buffer_used(buffer->data);
	AUTO(trace_config_deinit) struct trace_config config = { 0 };
	if (admission_check_room(consumer->service, consumer->peer->uid, used, err) < 0 ||
	    trace_config_init(&config, span_of(&session_latest_config(original)->bytes), err) < 0)
		return -EINVAL;

	// Neither a changed config nor the request's skip_trace_filter can lift the filter.
	trace_filter_release(config.filter);
	config.filter = trace_filter_share(original->config.filter);

	struct session *clone = session_create(consumer, &config);
	if (original->file &&
	    session_file_continue(clone, original, take_fd(&consumer->clone_request->fd),
				  session_complete, err) < 0) {
		session_destroy(clone, NULL);
		return -EINVAL;
	}
	session_events_set_state(clone, SESSION_CLONED);
	clone->uuid_lsb = original->uuid_lsb; // Android finds a clone's original by this half
	clone->invalid_packets = original->invalid_packets;
	clone->flushes_requested = original->flushes_requested;
	clone->flushes_succeeded = original->flushes_succeeded;
	clone->flushes_failed = original->flushes_failed;
	instances_write_states(original, &clone->source_states);
	clone->final_flush_outcome =
		was_flushed ? TRACE_STATS_FINAL_FLUSH_SUCCEEDED : TRACE_STATS_FINAL_FLUSH_FAILED;

	struct span request = span_of(&consumer->clone_request->message);
	copy_buffers(clone, original, request);
	bool continues_file = original->file != NULL;
	service_packets_copy(&clone->service_packets, &original->service_packets, continues_file);
	service_packets_remove(&original->service_packets, SERVICE_PACKET_CLONE);
	add_clone_trigger_packet(clone, request);
	service_packets_add_clocks(clone);
	service_packets_add_event(clone, SERVICE_PACKET_LASTING,
				  TRACING_SERVICE_EVENT_TRACING_DISABLED);
	if (wire_get_uint(request, REQUEST(IS_HELD)))
		held_clone_create(clone);
	return 0;
}

static void on_flushed(const struct flush_result *result)
{
	struct consumer_link *consumer = result->context;
	struct failure err;
	if (!result->session_is_alive)
		consumer_reply_clone(consumer, "the session ended before it could be cloned");
	else if (make_clone(consumer, result->session, result->in_time, &err) < 0)
		consumer_reply_clone(consumer, err.message);
	else if (consumer->session->file)
		session_file_finish(consumer->session);
	else
		session_complete(consumer->session);
	clone_cancel(consumer);
}

static struct session *find_best_for_bugreport(const struct service *service)
{
	struct session *best = NULL;
	int32_t best_score = 0;
	FOR_EACH_LINKED(session, service->sessions) {
		int32_t score = session->config.message->bugreport_score;
		if (session->state == SESSION_STARTED && score > best_score) {
			best = session;
			best_score = score;
		}
	}
	return best;
}

// Finds the session by its id, or for want of one by its name. An abandoned session can share its
// name with a newer one, so the last match counts.
static struct session *find_original(const struct service *service, struct span request)
{
	uint64_t id = wire_get_uint(request, REQUEST(SESSION_ID));
	if (id == BEST_FOR_BUGREPORT)
		return find_best_for_bugreport(service);
	AUTO_FREE char *name = wire_get_string(request, REQUEST(UNIQUE_SESSION_NAME));
	struct session *found = NULL;
	FOR_EACH_LINKED(session, service->sessions) {
		if (session->state == SESSION_CLONED)
			continue;
		const char *its_name = or_empty(session->config.message->unique_session_name);
		if (session->id == id || (!id && *name && text_equal(name, its_name)))
			found = session;
	}
	return found;
}

static const char *reason_to_refuse(const struct consumer_link *consumer,
				    const struct session *original, int fd)
{
	if (consumer->session)
		return "this connection has a session already";
	if (!original)
		return "there is no such session";
	if (consumer->peer->uid != 0 && consumer->peer->uid != original->uid)
		return "the session belongs to another user";
	if (original->file && fd < 0)
		return "the session writes into a file, so its clone needs a descriptor";
	return NULL;
}

void clone_start(struct consumer_link *consumer, struct span request,
		 struct pending_reply pending_reply, int fd)
{
	AUTO_CLOSE int file_fd = fd;
	if (consumer->clone_request || consumer->clone_reply.is_open) {
		peer_refuse(consumer->peer, &pending_reply);
		return;
	}
	consumer->clone_reply = pending_reply;
	struct session *original = find_original(consumer->service, request);
	const char *refusal = reason_to_refuse(consumer, original, fd);
	if (refusal) {
		consumer_reply_clone(consumer, refusal);
		return;
	}

	struct flush_request flush = { .flags = FLUSH_FOR_CLONE,
				       .is_for_clone = true,
				       .done = on_flushed,
				       .context = consumer };
	if (wire_get_uint(request, REQUEST(FOR_BUGREPORT)) ||
	    wire_get_uint(request, REQUEST(SESSION_ID)) == BEST_FOR_BUGREPORT)
		flush.flags |= FLUSH_FOR_BUGREPORT;
	if (!flush_start(original, flush)) {
		consumer_reply_clone(consumer, "too many flushes are waiting");
		return;
	}
	service_packets_remove(&original->service_packets, SERVICE_PACKET_CLONE);
	service_packets_add_event(original, SERVICE_PACKET_CLONE,
				  TRACING_SERVICE_EVENT_CLONE_STARTED);
	for (size_t i = 0; i < original->buffer_count; i++)
		if (original->config.message->buffers[i]->clear_before_clone)
			trace_buffer_clear(original->buffers[i].data);
	consumer->clone_request = xmalloc(sizeof(*consumer->clone_request));
	*consumer->clone_request = (struct clone_request){ .time_ms = clock_boot_ns() / NS_PER_MS,
							   .fd = take_fd(&file_fd) };
	buffer_append(&consumer->clone_request->message, request.data, request.size);
}
