// What the command line decides about a service.
#pragma once

#include <stdint.h>

#include "base/file.h"

struct service_settings {
	uint64_t max_buffer_bytes; // for the buffers of all sessions together
	// The users whose producers may give kernel data, besides root and our own user. Borrowed.
	struct numbers trusted_users;
};
