// What a trace says about a machine: the service's own, or one that relays to it.
#pragma once

#include "base/buffer.h"

// Appends the fields of a SystemInfo.
void machine_info_write(struct buffer *out);
// Appends a ClockSnapshot.Clock for each of the system's clocks, each as the field `field`.
void machine_info_write_clocks(struct buffer *out, uint32_t field);
