// A failure is a negative errno plus a message that names the operation and its object.
// Callers add context on the way up, and the outermost one logs it.
#pragma once

#include <errno.h>

#include "base/macros.h"

struct failure {
	char message[640];
};

// Sets the message. Unless `code` is 0, ": " and the text of that errno follow it.
PRINTF_LIKE(3, 4) void failure_set(struct failure *err, int code, const char *format, ...);

// Puts "CONTEXT: " before the message.
PRINTF_LIKE(2, 3) void failure_add_context(struct failure *err, const char *format, ...);

// Calls failure_set, and evaluates to -code, or to -EIO if `code` is not a positive errno.
#define fail(err, code, ...)                              \
	__extension__({                                   \
		int fail_code = (code);                   \
		failure_set(err, fail_code, __VA_ARGS__); \
		fail_code > 0 ? -fail_code : -EIO;        \
	})

// Like fail, for bad input: no errno's text follows the message. Evaluates to -EINVAL.
#define refuse(err, ...) (failure_set(err, 0, __VA_ARGS__), -EINVAL)
