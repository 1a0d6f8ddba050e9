// The names of errnos and signals, by the numbers that Linux has on most architectures, and the
// values of some of its enums.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"

// False for an architecture that has numbers of its own. `machine` is as uname gives it, or NULL.
bool system_names_hold_for(const char *machine);

// Each is without its E or SIG, and empty for a number that has no name.
struct span name_of_errno(uint64_t number);
struct span name_of_signal(uint64_t number);

// The kernel leaves some enums unresolved in its print formats. This knows the commonest of those
// whose values do not change from version to version, and returns false for any other name.
bool value_of_enum(struct span name, unsigned kernel_version, uint64_t *value);
