// Reads and writes the file of protos/folder_state.proto. Both functions wait for the disk.
#pragma once

#include "output/budget.h"

struct folder_state {
	uint64_t last_number;
	struct budget_day day;
	uint64_t own_spent_bytes;
};

// False if there is no such file, or if another user may have written it.
bool folder_state_read(int folder_fd, const char *name, struct folder_state *state);
// Returns 0 or a negative errno.
int folder_state_write(int folder_fd, const char *name, struct folder_state state);
