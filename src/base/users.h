// The users that a process deals with: whom it trusts, and what they are called.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/failure.h"

// The user who ran sudo, from SUDO_UID. False if there is none.
bool user_of_sudo(uid_t *uid);

// True for root, our own user, and the user who ran sudo.
bool user_is_trusted(uid_t uid);

// "NAME (UID)", or the number alone if it has no name. The caller frees it.
char *user_describe(uid_t uid);
// Finds the id of a user who is given by name or by number.
int user_parse(const char *text, uid_t *uid, struct failure *err);

// The same for a group.
int group_parse(const char *text, gid_t *gid, struct failure *err);

// As root under sudo, gives the file to the user who ran sudo. Otherwise, and on a file system that
// has no owners, it does nothing.
void user_give_to_sudo(int fd);
