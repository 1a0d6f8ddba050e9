// Pairs the entries of sessions' configs with what producers offer, and follows each pair's state.
#pragma once

#include "service/model.h"

// Sets up what is missing, and starts it if the session has started. With `only`, that offer alone.
void instances_match(struct session *session, struct producer_link *producer,
		     const struct registered_data_source *only);
void instances_match_all(struct session *session);

void instances_start(struct session *session);
void instances_stop(struct session *session);
void instances_clear_state(struct session *session);
// Stops and forgets those of an offer that is going away, in every session.
void instances_withdraw(struct session *session, const struct registered_data_source *data_source);
void instances_free(struct session *session);

// The producer's word that an instance has started or stopped.
struct session *instances_confirm(struct producer_link *producer, uint64_t id,
				  enum instance_state state);

bool instance_is_running(const struct instance *instance);
// `field` is a flag of the DataSourceDescriptor.
bool instance_promises(const struct instance *instance, uint32_t field);
bool instances_all_are(const struct session *session, enum instance_state state);
bool instances_trusted_are(const struct session *session, enum instance_state state);
