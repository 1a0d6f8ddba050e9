// Data source instances: pairs each entry of a session's config with the registered data sources
// of its name, and follows the state of each pair.
//
//               start command            NotifyDataSourceStarted
//   CONFIGURED --------------> STARTING ------------------------> STARTED
//        |                         |                                 |
//        '-------------------------+---------------------------------'
//                                  | stop command
//                                  v      NotifyDataSourceStopped
//                              STOPPING ------------------------> STOPPED
//
// An instance skips STARTING or STOPPING unless its descriptor says that the producer will send
// that notification. A session owns its instances.
#pragma once

#include "service/model.h"

// Sets up the instances that the session lacks of this producer, and starts them if the session has
// started. Unless `only` is NULL, looks at that data source alone. A failure is logged.
void instances_match(struct session *session, struct producer_link *producer,
		     const struct registered_data_source *only);
// The same for every producer.
void instances_match_all(struct session *session);

void instances_start(struct session *session);
void instances_stop(struct session *session);
// Has the running instances clear their incremental state, if they can.
void instances_clear_state(struct session *session);
// Stops and frees the instances of a data source that is being unregistered, without waiting.
void instances_remove(struct session *session, const struct registered_data_source *data_source);
void instances_free(struct session *session);

// Takes a producer's notification that an instance is now INSTANCE_STARTED or INSTANCE_STOPPED.
// Returns the instance's session, or NULL if no instance was waiting for that.
struct session *instances_confirm(struct producer_link *producer, uint64_t id,
				  enum instance_state state);

bool instance_is_running(const struct instance *instance); // starting or started
// `field` is the number of a bool in the data source's DataSourceDescriptor.
bool instance_has_flag(const struct instance *instance, uint32_t field);
// Whether all instances, or all those of trusted producers, are in that state. True for none.
bool instances_all_are(const struct session *session, enum instance_state state);
bool instances_trusted_are(const struct session *session, enum instance_state state);

// Keeps a trusted producer's latest Checkpoint of an instance, which the service does not look
// into.
void instances_keep_checkpoint(const struct producer_link *producer, uint64_t id,
			       struct span checkpoint);
// Appends the SourceState fields of a TraceStats. Past a limit on their size, one state without a
// checkpoint stands for all further instances.
void instances_write_states(const struct session *session, struct buffer *out);
