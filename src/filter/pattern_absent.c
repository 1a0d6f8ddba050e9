#include "filter/pattern.h"

int pattern_create(struct pattern **out, const char *expression, bool is_whole, struct failure *err)
{
	(void)out, (void)expression, (void)is_whole;
	return refuse(err, "this build cannot redact strings: configure it with -Dpcre2=enabled");
}

void pattern_destroy(struct pattern *pattern)
{
	(void)pattern;
}

int pattern_match(struct pattern *pattern, struct span text, size_t offset, const size_t **bounds)
{
	(void)pattern, (void)text, (void)offset, (void)bounds;
	return -1;
}
