// What a consumer hears through ObserveEvents, if it has asked for it.
#pragma once

#include "service/model.h"

// Replaces the consumer's stream, and tells it how things stand.
void events_subscribe(struct consumer_link *consumer, struct pending_reply pending_reply,
		      uint64_t types);

void events_send_instance(const struct instance *instance);
void events_send_all_started(const struct session *session);
void events_send_clone_trigger(const struct session *session, struct span hit);
