// The commands that the service sends to a producer, as replies to its GetAsyncCommand call. A
// command that cannot be sent ends the connection later, so sending has no result.
#pragma once

#include "service/model.h"

// Sends SetupTracing with the shared memory, once for each producer. The session's config can
// choose the memory's size. Fails if the memory cannot be made.
int commands_setup_tracing(struct producer_link *producer, const struct session *session,
			   struct failure *err);

void commands_setup(const struct instance *instance);
void commands_start(const struct instance *instance);
void commands_stop(const struct instance *instance);

typedef bool instance_filter(const struct instance *instance);

// Each sends one command for those of the producer's instances in the session that pass the filter.
// False, and nothing is sent, if none does.
bool commands_flush(struct producer_link *producer, const struct session *session,
		    instance_filter *filter, uint64_t id, uint64_t flags);
bool commands_clear(struct producer_link *producer, const struct session *session,
		    instance_filter *filter);
