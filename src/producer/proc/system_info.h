// linux.system_info: describes the CPUs, and on request the interrupts, once at the start.
#pragma once

#include "producer/source.h"

extern const struct source_type system_info_source;
