// The events that a consumer gets through ObserveEvents. Each is sent only if the session has a
// consumer that has subscribed to its type.
#pragma once

#include "service/model.h"

// Ends the consumer's earlier stream and starts a new one, with events for the present state of its
// session. `types` has OBSERVABLE_EVENTS_TYPE_* bits; with none, the new stream ends at once.
void events_subscribe(struct consumer_link *consumer, struct pending_reply pending_reply,
		      uint64_t types);

// The protocol knows only "started" and "stopped", so a configured instance counts as stopped, and
// nothing is sent for one that is starting or stopping.
void events_send_instance(const struct instance *instance);
void events_send_all_started(const struct session *session);
// `hit` is a CloneTriggerHit.
void events_send_clone_trigger(const struct session *session, struct span hit);
// Call this for each chunk that is stored. Sends has_more_data once the consumer's announce_bytes
// have arrived, or the buffer is an eighth full.
void events_count_data(const struct session_buffer *buffer, size_t size);
