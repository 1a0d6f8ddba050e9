// What the service sends to producers.
#pragma once

#include "service/model.h"

// Gives the producer its shared memory, unless it has that already.
int commands_setup_tracing(struct producer_link *producer, const struct session *session,
			   struct failure *err);

void commands_setup(const struct instance *instance);
void commands_start(const struct instance *instance);
void commands_stop(const struct instance *instance);

// These go to those of the producer's instances in the session that pass the test. False if none
// does.
typedef bool instance_test(const struct instance *instance);
bool commands_flush(struct producer_link *producer, const struct session *session,
		    instance_test *test, uint64_t id, uint64_t flags);
bool commands_clear(struct producer_link *producer, const struct session *session,
		    instance_test *test);
