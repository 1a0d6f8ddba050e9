// The triggers of a CLONE_SNAPSHOT session, from their activation until the consumer is told.
// The service makes no clone itself: the consumer answers the event with CloneSession.
#pragma once

#include "service/model.h"

// Tells the consumer after the rule's stop_delay_ms. An activation is dropped if the same rule is
// waiting already for a producer of the same trust, since one clone will cover both. One with a
// `cause`, a TriggerCause, has details of its own, and is dropped only if 16 are waiting.
void clone_triggers_add(struct session *session, const trigger_rule *rule,
			const struct producer_link *producer, struct span cause);

// Sends the triggers whose delay is over, so that the end of the session does not overtake them.
void clone_triggers_send_due(struct session *session);

// Drops all that are waiting.
void clone_triggers_cancel(struct session *session);
