// The log: one line per message on standard error. Control characters are escaped, so text from a
// config or a trace can neither forge a line nor drive the terminal.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/macros.h"

enum log_level {
	LOG_LEVEL_INFO,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_ERROR
};

PRINTF_LIKE(2, 3) void log_line(enum log_level level, const char *format, ...);
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)

// Sends the log to a borrowed stream, for a process that redirects standard error to catch what a
// library prints.
void log_set_stream(FILE *stream);

// From now on each line goes to syslog too.
void log_use_syslog(void);

// Leaves out the messages below that level.
void log_set_threshold(enum log_level level);

// log_peer_warning is for warnings that another program can cause at will. Past 20 in a minute they
// are left out, so that a peer cannot flood the log.
bool log_has_room_for_peers(void);
#define log_peer_warning(...) (log_has_room_for_peers() ? log_warning(__VA_ARGS__) : (void)0)
