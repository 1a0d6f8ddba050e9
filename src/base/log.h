// The log: one line per message on standard error. Control characters are escaped, so text from a
// config or a trace can neither forge a line nor drive the terminal.
#pragma once

#include "base/macros.h"

PRINTF_LIKE(2, 3) void log_line(const char *level, const char *format, ...);

#define log_info(...) log_line("", __VA_ARGS__)
#define log_warning(...) log_line("warning: ", __VA_ARGS__)
#define log_error(...) log_line("error: ", __VA_ARGS__)
