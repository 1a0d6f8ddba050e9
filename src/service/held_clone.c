#include "service/held_clone.h"

#include "base/cleanup.h"
#include "service/service_packets.h"

struct held_clone {
	struct service_packets service_packets;
	uint64_t invalid_packets;
	struct trace_buffer *buffers[]; // as many as the session has
};

void held_clone_create(struct session *clone)
{
	// The recorder writes the packets about its triggers itself.
	service_packets_remove(&clone->service_packets, SERVICE_PACKET_TRIGGER);
	struct held_clone *held = xcalloc(1, sizeof(*held) + clone->buffer_count * sizeof(void *));
	clone->held = held;
	service_packets_copy(&held->service_packets, &clone->service_packets, false);
	held->invalid_packets = clone->invalid_packets;
	for (size_t i = 0; i < clone->buffer_count; i++)
		held->buffers[i] = trace_buffer_clone(clone->buffers[i].data, 0);
}

void held_clone_destroy(struct session *session)
{
	AUTO_FREE struct held_clone *held = TAKE_PTR(session->held);
	if (!held)
		return;
	service_packets_deinit(&held->service_packets);
	for (size_t i = 0; i < session->buffer_count; i++)
		trace_buffer_destroy(held->buffers[i]);
}

void held_clone_rewind(struct session *clone, uint64_t keep_percent)
{
	struct held_clone *held = clone->held;
	service_packets_deinit(&clone->service_packets);
	clone->service_packets = (struct service_packets){ 0 };
	service_packets_copy(&clone->service_packets, &held->service_packets, false);
	clone->invalid_packets = held->invalid_packets;

	struct trace_buffer *fullest = NULL;
	for (size_t i = 0; i < clone->buffer_count; i++) {
		trace_buffer_destroy(clone->buffers[i].data);
		struct trace_buffer *copy = trace_buffer_clone(held->buffers[i], 0);
		clone->buffers[i].data = copy;
		if (!fullest || trace_buffer_used(copy) > trace_buffer_used(fullest))
			fullest = copy;
	}
	if (fullest && keep_percent && keep_percent < 100)
		trace_buffer_shrink(fullest, trace_buffer_used(fullest) * keep_percent / 100);
}
