// The methods of the producer port. Nothing that a producer sends is trusted.
#pragma once

#include "ipc/server.h"

// The server's context must be the struct service.
extern const struct port producer_calls;
