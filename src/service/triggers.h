// ActivateTriggers. By its config's trigger mode, a trigger starts a session, stops it, or has its
// consumer clone it.
#pragma once

#include "service/model.h"

// Activates the trigger in every session that lets this producer do so. True if there is such a
// session, even if its rule then skips the activation (producer_name_regex, skip_probability,
// max_per_24_h). For a kernel event, the producer names the session for which it watches that
// event; otherwise the id is 0. With `is_for_it_alone`, no other session is meant.
bool triggers_activate(struct producer_link *producer, const char *name,
		       uint64_t kernel_event_session_id, bool is_for_it_alone);

// Frees the record of past activations that max_per_24_h needs.
void triggers_free_history(struct service *service);
