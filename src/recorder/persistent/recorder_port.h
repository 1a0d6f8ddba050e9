// The port by which `status` and `snapshot` reach the standing sessions. Its context is a
// `standing`.
#pragma once

#include "ipc/server.h"

extern const struct port recorder_calls;
