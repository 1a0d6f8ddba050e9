#include "output/file_name.h"

#include <inttypes.h>
#include <time.h>

#include "base/alloc.h"
#include "base/text.h"

#define SUFFIX ".pftrace"

enum {
	NUMBER_DIGITS = 10,
	TIME_SIZE = sizeof("20260101T000000Z") - 1,
	TAIL_SIZE = 1 + NUMBER_DIGITS + 1 + TIME_SIZE + sizeof(SUFFIX) - 1,
};

char *file_name_create(const char *session, uint64_t number)
{
	char time_text[TIME_SIZE + 1] = "19700101T000000Z";
	time_t now = time(NULL);
	struct tm utc;
	if (gmtime_r(&now, &utc))
		strftime(time_text, sizeof(time_text), "%Y%m%dT%H%M%SZ", &utc);
	return xasprintf("%s-%0*" PRIu64 "-%s" SUFFIX, session, NUMBER_DIGITS, number, time_text);
}

bool file_name_parse(const char *name, struct file_name *parts)
{
	parts->is_partial = text_ends_with(name, PARTIAL);
	size_t size = strlen(name) - (parts->is_partial ? strlen(PARTIAL) : 0);
	if (size <= TAIL_SIZE)
		return false;
	parts->session_size = size - TAIL_SIZE;
	const char *number = name + parts->session_size + 1, *time = number + NUMBER_DIGITS + 1;
	parts->number = text_leading_u64(number);
	return number[-1] == '-' && strspn(number, TEXT_DIGITS) == NUMBER_DIGITS &&
	       time[-1] == '-' && strspn(time, TEXT_DIGITS "TZ") == TIME_SIZE &&
	       text_after(time + TIME_SIZE, SUFFIX);
}

bool file_name_is_of(const char *name, const struct file_name *parts, const char *session)
{
	return parts->number && parts->session_size == strlen(session) && text_after(name, session);
}
