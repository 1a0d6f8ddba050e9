// Says what keeps a process from using perf events.
#pragma once

#include <stdbool.h>

#include "base/failure.h"

// `result` is the negative errno of perf_event_open.
void perf_explain_refusal(int result, struct failure *err);
// Fails unless this process may sample itself, or with `all_threads` the whole system.
int perf_check_sampling(bool all_threads, struct failure *err);
