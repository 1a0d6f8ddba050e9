// The packet at the start of each file that we record, which says where the file is from.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/span.h"

// The facts that the caller supplies. Whatever is NULL, 0 or empty is left out.
struct file_identity {
	const char *session, *trigger;
	uint64_t number, withheld_snapshots;
	struct span labels; // encoded fields of an Identity
	// For the events of another boot: its identity_write_system and its two times.
	struct span system;
	bool hides_system; // the config has disable_system_info
};

// Appends the fields of an Identity that describe this device and its boot.
void identity_write_system(struct buffer *out);
// Appends the packet to a Trace. The device's facts are read anew, since its name can change.
void identity_write(const struct file_identity *file, struct buffer *trace);
