// The methods of the consumer port.
#pragma once

#include "ipc/server.h"

// The server's context must be the struct service.
extern const struct port consumer_calls;
