// Who may use the directory of a standing session. The first two functions wait for the disk
// (base/worker.h), and the third must be called inside a wait.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/failure.h"

#define NO_GROUP ((gid_t)-1)

// Returns a descriptor of the directory for the *at calls, or a negative errno. Creates the
// directory and its parents if need be. Fails if we cannot write there, or if an untrusted user may
// have planted it.
int folder_access_open(const char *path, struct failure *err);

// Lets the group read and remove the traces. A directory that holds anything else, such as
// /var/log, is not ours to hand over, and the result is then false unless the group has it already.
bool folder_access_share(int folder_fd, gid_t group);

// Opens a file in the folder, or gives -1 unless it is a plain file that only we can have made.
// Whoever uploads the traces can also put files there.
int folder_access_open_own(int folder_fd, const char *name, int flags);
