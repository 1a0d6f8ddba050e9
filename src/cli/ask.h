// Blocking calls to the running service. If a connection cannot be made, the failure tells the user
// what to do about it. All return -ENOENT if nothing is listening.
#pragma once

#include "base/string_list.h"
#include "ipc/blocking_call.h"

// Makes any call, and appends the reply.
int ask_service(const struct blocking_call *call, struct buffer *reply, struct failure *err);

// Appends the service's TracingServiceState.
int ask_service_state(struct buffer *state, struct failure *err);

// Adds the names of the data sources that producers have registered. Sorts the list, also after a
// failure.
int ask_registered_sources(struct strings *names, struct failure *err);

// Calls a method of the recorder port of `service -c`, and appends the reply.
int ask_recorder(const char *method, struct span arguments, struct buffer *reply,
		 struct failure *err);
// Calls its method Status on the socket for the config's status_group.
int ask_status_socket(struct span arguments, struct buffer *reply, struct failure *err);

// Activates triggers, as a producer of that name. Warns of each that no session waits for.
int ask_for_triggers(const char *producer, const struct strings *names, struct failure *err);
