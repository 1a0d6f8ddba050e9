// The data source android.system_property: the values of debug.tracing.* properties, by polling.
#pragma once

#include "producer/source.h"

extern const struct source_type properties_source;
