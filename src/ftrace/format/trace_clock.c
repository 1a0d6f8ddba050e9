#include "ftrace/format/trace_clock.h"

#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"

char *trace_clock_selected(const char *text)
{
	const char *opening = text ? strchr(text, '[') : NULL;
	return opening ? xstrndup(opening + 1, strcspn(opening + 1, "]")) : NULL;
}

bool trace_clock_counts_ticks(const char *name)
{
	return !trace_clock_has_rate(name) || trace_clock_fixed_multiplier(name) ||
	       text_equal(name, "x86-tsc") || text_equal(name, "ppc-tb") ||
	       text_equal(name, TRACE_CLOCK_OF_TICKS);
}

uint64_t trace_clock_multiplier(uint64_t ticks, uint64_t ns)
{
	double multiplier = ticks ? (double)ns / (double)ticks * (UINT64_C(1) << TICK_SHIFT) : 0;
	return multiplier < 0x1p63 ? (uint64_t)multiplier : 0;
}

uint64_t trace_clock_fixed_multiplier(const char *name)
{
	if (text_equal(name, "uptime"))
		return trace_clock_multiplier(100, NS_PER_S);
	return text_equal(name, "s390-tod") ? trace_clock_multiplier(4096, 1000) : 0;
}

bool trace_clock_has_rate(const char *name)
{
	return !text_equal(name, "counter");
}
