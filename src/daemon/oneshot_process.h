// The main process of `record` and `watch`, which runs one recording until its end or a signal.
#pragma once

#include "daemon/helper.h"
#include "recorder/oneshot/oneshot.h"

// Takes the socket to the service, and stops the helpers at the end. Logs a failure, and then
// returns false.
bool oneshot_process_run(int fd, struct helpers *helpers, const struct oneshot_options *options);
