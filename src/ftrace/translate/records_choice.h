// Chooses among the builds of records.c. Meson picks the records_choice_*.c for the architecture.
#pragma once

#include "ftrace/translate/records.h"

// Returns the fastest encoder that this CPU runs, or the portable one if the environment has
// TRACEFERRY_PORTABLE.
records_encoder *records_choose_encoder(void);
