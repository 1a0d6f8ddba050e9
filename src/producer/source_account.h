// Writes a data source's checkpoints, from which account/account.h proves a trace whole. The core
// does this for every source, at its start, at each flush and at its stop.
#pragma once

#include <stdbool.h>

#include "producer/source.h"

// Writes the stream's first packet.
void source_account_begin(struct source *source);
// Writes a checkpoint with the source's name and outcomes, and gives the service a copy. `is_last`
// means that the source has stopped.
void source_account_report(struct source *source, bool is_last);
// Writes a checkpoint with the numbers alone, unless they are as in the last one. A source calls
// this often while it writes events, so that a file or a ring buffer can begin almost anywhere.
void source_account_update(struct source *source);
// Writes the numbers even if they have not changed.
void source_account_repeat(struct source *source);
// Warns of each loss that the source knows of.
void source_account_log(const struct source *source);
