// The names of standing sessions' files: SESSION-NUMBER-TIME.pftrace. The number gives the order,
// since a board's clock may be wrong. Until a file is complete and synced, PARTIAL follows.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PARTIAL ".partial"
// The hidden files beside the traces end in these.
#define FOLDER_STATE_SUFFIX ".state"
#define ARMED_BOOT_SUFFIX ".boot"

struct file_name {
	size_t session_size; // the length of SESSION
	uint64_t number;
	bool is_partial;
};

// With the present time, and without PARTIAL. The caller frees it.
char *file_name_create(const char *session, uint64_t number);
// False for a name of another form.
bool file_name_parse(const char *name, struct file_name *parts);
// True if the parsed name is one that the session gives its files.
bool file_name_is_of(const char *name, const struct file_name *parts, const char *session);
