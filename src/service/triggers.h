// ActivateTriggers. By its config's trigger mode, a trigger starts a session, stops it, or has its
// consumer clone it.
#pragma once

#include "service/model.h"

// What our own producer adds to the name of a trigger.
struct activation {
	uint64_t session_id;	  // the session for which the producer saw the event, or 0
	bool is_for_that_session; // and for no other that lists the same name
	struct span cause;	  // a TriggerCause, or empty
};

// Activates the trigger in every session that lets this producer do so. True if there is such a
// session, even if its rule then skips the activation (producer_name_regex, skip_probability,
// max_per_24_h).
bool triggers_activate(struct producer_link *producer, const char *name,
		       const struct activation *activation);

// Frees the record of past activations that max_per_24_h needs.
void triggers_free_history(struct service *service);
