#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/text.h"

void log_line(const char *level, const char *format, ...)
{
	AUTO(buffer_deinit) struct buffer message = { 0 };
	va_list args;
	va_start(args, format);
	buffer_vprintf(&message, format, args);
	va_end(args);

	AUTO(buffer_deinit) struct buffer line = { 0 };
	buffer_printf(&line, "traceferry: %s", level);
	text_append_printable(&line, (const char *)message.data, message.size);
	buffer_append(&line, "\n", 1);
	fwrite(line.data, 1, line.size, stderr);
}
