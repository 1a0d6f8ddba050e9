#include "inspect/figures.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/macros.h"

// The limits are those at which rounding would add a digit.
struct phrase figure_duration(uint64_t ns, bool counts_ticks)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	static const char *const tick_units[] = { "t", "kt", "Mt", "Gt" };
	double value = (double)ns;
	size_t unit = 0;
	for (; value >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
		value /= 1000;
	struct phrase phrase;
	int decimals = 2;
	if (!unit || value >= 99.95)
		decimals = 0;
	else if (value >= 9.995)
		decimals = 1;
	snprintf(phrase.text, sizeof(phrase.text), "%.*f %s", decimals, value,
		 (counts_ticks ? tick_units : units)[unit]);
	return phrase;
}

struct phrase figure_timestamp(uint64_t ns, bool counts_ticks)
{
	struct phrase phrase;
	if (counts_ticks)
		snprintf(phrase.text, sizeof(phrase.text), "%" PRIu64, ns);
	else
		snprintf(phrase.text, sizeof(phrase.text), "%" PRIu64 ".%09" PRIu64, ns / NS_PER_S,
			 ns % NS_PER_S);
	return phrase;
}
