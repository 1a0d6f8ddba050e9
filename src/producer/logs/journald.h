// The data source linux.systemd_journald: new entries of the journal, through libsystemd, which is
// loaded on first use. The build picks journald.c or journald_absent.c.
#pragma once

#include "producer/source.h"

extern const struct source_type journald_source;
