// Fills one of Perfetto's ftrace messages from a CTF event. A member of the payload or the context
// for which the message has no place becomes an extra field; see ftrace/translate/plan_message.h.
#pragma once

#include "convert/ctf/mapper_state.h"

// Sets the fields and the descriptor of a plan whose role is CTF_KERNEL_MESSAGE.
void message_plan(const struct ctf_event *event, struct event_plan *plan);
void message_write_fields(struct mapper *mapper, const struct ctf_event *event, struct buffer *out);
