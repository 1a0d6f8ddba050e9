#include "base/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(struct failure *err, const char *text)
{
	size_t used = strlen(err->message);
	if (snprintf(err->message + used, sizeof(err->message) - used, ": %s", text) < 0)
		err->message[used] = '\0';
}

void failure_set(struct failure *err, int code, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
	if (code)
		append(err, strerror(code));
}

void failure_add_context(struct failure *err, const char *format, ...)
{
	struct failure cause = *err;
	va_list args;
	va_start(args, format);
	vsnprintf(err->message, sizeof(err->message), format, args);
	va_end(args);
	append(err, cause.message);
}
