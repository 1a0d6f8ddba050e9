// The three trigger modes: start a session, stop it, or have its consumer clone it.
#pragma once

#include "service/model.h"

// Sets the session's timeout. False if it is to wait for a trigger before it starts.
bool triggers_arm(struct session *session);
void triggers_disarm(struct session *session);

// True if a session has a trigger of that name which this producer may activate. For a kernel event
// the producer names the session that it watches for; otherwise that id is 0.
bool triggers_activate(struct producer_link *producer, const char *name,
		       uint64_t kernel_event_session_id);
// Tells the consumer of the clone triggers whose delay is over, so that the session's end does not
// overtake them.
void triggers_tell_due(struct session *session);
// True for a session that has not had its trigger, and for the original of clones.
bool triggers_withhold_data(const struct session *session);
void triggers_forget_history(struct service *service);
