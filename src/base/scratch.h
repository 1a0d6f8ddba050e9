// Temporary files.
#pragma once

#include "base/failure.h"

// The folder for temporary files: $TMPDIR, or else one of the system's.
const char *scratch_folder(void);

// Creates a file in scratch_folder() and unlinks it, so that it goes when it is closed.
// Returns its descriptor, or a negative errno.
int scratch_open(struct failure *err);
