// Ends the process that reads CTF if libbabeltrace2 loops for ever.
//
// Only the process's own CPU time counts. So neither a slow consumer of the output, a slow disk, a
// busy machine nor a stop signal can make it run out.
#pragma once

#include <stdint.h>

enum {
	WATCHDOG_EXIT_STATUS = 124
};

// From now on, the process exits with WATCHDOG_EXIT_STATUS unless watchdog_feed is called in time.
// One call of the library may have to go through `input_bytes`, and gets longer for that. Calling
// this again sets a new allowance.
void watchdog_start(uint64_t input_bytes);

// Says that there has been progress. It makes no system call.
void watchdog_feed(void);
