// A failure is a negative errno plus a message that names the operation and its object.
// Callers add context on the way up, and the outermost one logs it.
#pragma once

#include <errno.h>

#include "base/macros.h"

struct failure {
	char message[640];
};

PRINTF_LIKE(3, 4) void failure_set(struct failure *err, int code, const char *format, ...);

// Puts "CONTEXT: " before the message.
PRINTF_LIKE(2, 3) void failure_add_context(struct failure *err, const char *format, ...);

// Fills err with the message and the text of `code`, and gives -code.
#define fail(err, code, ...)                              \
	__extension__({                                   \
		int fail_code = (code);                   \
		failure_set(err, fail_code, __VA_ARGS__); \
		fail_code > 0 ? -fail_code : -EIO;        \
	})

// For bad input, where the message says it all. Gives -EINVAL.
#define refuse(err, ...) (failure_set(err, 0, __VA_ARGS__), -EINVAL)
