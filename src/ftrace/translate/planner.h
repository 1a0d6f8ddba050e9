// Makes the plan of an event from its format.
#pragma once

#include "base/failure.h"
#include "ftrace/translate/plan.h"

// The caller frees the plan with plan_destroy. Of the arguments, the plan keeps only a pointer to
// the request's event filter. Fails if one event could take more than PLAN_MAX_EVENT_BYTES.
int plan_create(struct plan **out, const struct event_format *format,
		const struct page_layout *layout, const struct plan_request *request,
		struct failure *err);
