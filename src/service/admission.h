// Decides whether the service takes another session. A refusal is -EINVAL, with the reason in
// `err`.
#pragma once

#include "service/model.h"

// Checks the limits on the number of sessions, and on the memory of their buffers.
int admission_check_room(const struct service *service, uid_t uid, uint64_t buffer_bytes,
			 struct failure *err);
// Checks those limits, what this consumer may ask for, and conflicts with the running sessions:
// names, semaphores and exclusive_prio. The sessions that an admitted config's exclusive_prio
// displaces do not count, and the caller must end them.
int admission_check(const struct service *service, const struct peer *consumer,
		    const struct trace_config *config, struct failure *err);
