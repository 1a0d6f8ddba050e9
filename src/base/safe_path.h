// Resolves paths that are about to be written to. In a process of root's, a symbolic link that
// belongs to another user is refused anywhere along the path, because it could send the write to
// any file. Links that belong to root, or to the user who ran sudo, are followed.
//
// The first three functions return an O_PATH descriptor that the caller closes, or a negative
// errno.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/failure.h"

// Opens a folder for the *at calls. With a non-zero `mode`, a missing folder is created, with its
// parents.
int safe_path_open_folder(const char *path, mode_t mode, struct failure *err);
// Opens the folder that holds `path`. *name points to the last part of the path.
int safe_path_open_parent(const char *path, const char **name, struct failure *err);
// Opens whatever the path leads to. A link in its last part is followed too.
int safe_path_find(const char *path, struct failure *err);

// True if this process may follow a link of that owner. Always true unless the process is root's.
bool safe_path_trusts(uid_t owner);
