// Perfetto's socket names: "@abstract", "vsock://CID:PORT", "HOST:PORT", "[IPV6]:PORT" or a path.
#pragma once

#include <stdbool.h>

#include "base/failure.h"

// From PERFETTO_PRODUCER_SOCK_NAME, else where this system's service listens by default. That can
// change when a service is installed, so ask again for each attempt.
const char *address_of_producer_socket(void);

bool address_is_path(const char *name);

// A connected, non-blocking socket, or a negative errno. -EINVAL means that the name is malformed.
int address_connect(const char *name, struct failure *err);
