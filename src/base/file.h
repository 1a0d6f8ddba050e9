// Whole-file reads and writes. Paths are relative to dir_fd, which may be AT_FDCWD. A function that
// returns an int returns 0 or a negative errno. The caller, who knows what the file is for, words
// the message.
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/number_list.h"
#include "base/string_list.h"

enum {
	FILE_MAX_SIZE = 64 << 20
};

// These replace the contents of `out`, also on failure. They read until the end of the file,
// because tracefs and /proc report no sizes, and fail with -EFBIG past FILE_MAX_SIZE.
int file_read(int dir_fd, const char *path, struct buffer *out);
int fd_read_all(int fd, struct buffer *out);

// The file as a C string that the caller frees, or NULL with errno set.
PRINTF_LIKE(2, 3) char *file_text(int dir_fd, const char *path_format, ...);

// Reads the decimal number that the file starts with. Returns false if there is none, or no file.
PRINTF_LIKE(3, 4) bool file_number(int dir_fd, uint64_t *value, const char *path_format, ...);

// Writes to a file that exists. `mode` is O_TRUNC or O_APPEND.
int file_write(int dir_fd, const char *path, int mode, const char *text);

// Continues after short writes and signals.
int fd_write_all(int fd, const void *data, size_t size);

// Makes a rename in the folder survive a power cut, where the file system can.
void file_sync_folder(int dir_fd);

// Takes a flock of that kind, LOCK_EX or LOCK_SH, without waiting. True if another's lock is in the
// way; a file system that has no locks refuses none.
bool fd_lock_is_refused(int fd, int kind);

bool file_exists(int dir_fd, const char *path);

// Appends up to `size` bytes, and returns how many: fewer at the end of the file or on an error.
size_t file_read_at(int fd, uint64_t offset, size_t size, struct buffer *out);

// Adds a folder's entries to `out`, except those that start with a dot, and sorts it.
int file_list(int dir_fd, const char *path, struct strings *out);
// The same with the hidden entries, but without "." and "..".
int file_list_all(int dir_fd, const char *path, struct strings *out);

// The N of every entry named PREFIX followed by N, ascending. Empty if the folder is unreadable.
struct numbers file_list_numbered(int dir_fd, const char *path, const char *prefix);
