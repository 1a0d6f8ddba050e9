#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

#include "base/buffer.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

#define NAME "traceferry"

enum {
	PEER_LINES = 20,
	PEER_WINDOW_S = 60
};

static enum log_level threshold;
static FILE *own_stream;
static bool uses_syslog;

void log_use_syslog(void)
{
	uses_syslog = true;
}

// The connection is not kept, since a forked helper closes every descriptor that it does not know.
static void send_to_syslog(enum log_level level, const char *text)
{
	static const int priorities[] = { LOG_INFO, LOG_WARNING, LOG_ERR };
	openlog(NAME, LOG_PID, LOG_DAEMON);
	syslog(priorities[level], "%s", text);
	closelog();
}

void log_set_stream(FILE *stream)
{
	own_stream = stream;
}

void log_set_threshold(enum log_level level)
{
	threshold = level;
}

bool log_has_room_for_peers(void)
{
	static uint64_t window_end_ns, count;
	if (clock_boot_ns() >= window_end_ns) {
		window_end_ns = clock_boot_ns() + PEER_WINDOW_S * NS_PER_S;
		count = 0;
	}
	if (count == PEER_LINES)
		log_warning(
			"leaving out further warnings about other programs, for up to a minute");
	return count++ < PEER_LINES;
}

void log_line(enum log_level level, const char *format, ...)
{
	static const char *const labels[] = { "", "warning: ", "error: " };
	if (level < threshold)
		return;
	AUTO(buffer_deinit) struct buffer line = { 0 };
	buffer_printf(&line, NAME ": %s", labels[level]);
	va_list args;
	va_start(args, format);
	text_append_vline(&line, format, args);
	va_end(args);
	fwrite(line.data, 1, line.size, own_stream ? own_stream : stderr);
	if (uses_syslog)
		send_to_syslog(level, text_trim(buffer_text(&line) + strlen(NAME ": ")));
}
