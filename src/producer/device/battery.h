// The data source linux.sysfs_power: each battery's charge, current and voltage, once a second.
#pragma once

#include "producer/source.h"

extern const struct source_type battery_source;
