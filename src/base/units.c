#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"

struct phrase units_count(uint64_t count)
{
	char digits[24];
	int size = snprintf(digits, sizeof(digits), "%" PRIu64, count);
	struct phrase phrase = { 0 };
	for (int from = 0, to = 0; from < size; from++) {
		if (from && (size - from) % 3 == 0)
			phrase.text[to++] = ',';
		phrase.text[to++] = digits[from];
	}
	return phrase;
}

struct phrase units_bytes(uint64_t bytes)
{
	static const char *const units[] = { "bytes", "KiB", "MiB", "GiB", "TiB" };
	size_t unit = 0;
	while (unit + 1 < ARRAY_SIZE(units) && bytes >> 10 * (unit + 1))
		unit++;
	struct phrase phrase;
	int decimals = unit ? 1 : 0;
	snprintf(phrase.text, sizeof(phrase.text), "%.*f %s", decimals,
		 (double)bytes / (double)(UINT64_C(1) << 10 * unit), units[unit]);
	return phrase;
}

struct phrase units_time(uint64_t time_ms)
{
	struct phrase phrase;
	uint32_t seconds = (uint32_t)(time_ms / 1000);
	if (seconds < 120)
		snprintf(phrase.text, sizeof(phrase.text), "%.1f s", (double)time_ms / 1000);
	else if (seconds < 7200)
		snprintf(phrase.text, sizeof(phrase.text), "%u min %u s", seconds / 60,
			 seconds % 60);
	else
		snprintf(phrase.text, sizeof(phrase.text), "%u h %u min", seconds / 3600,
			 seconds / 60 % 60);
	return phrase;
}

bool units_parse_time(const char *text, uint64_t *time_ms)
{
	static const struct {
		const char *name;
		double ms;
	} units[] = { { "ms", 1 },    { "", 1e3 },    { "s", 1e3 },  { "m", 6e4 },
		      { "min", 6e4 }, { "h", 3.6e6 }, { "d", 864e5 } };
	char *end;
	double number = strtod(text, &end);
	// strtod also takes signs, exponents, hexadecimal and "inf", which are not wanted.
	if (end != text + strspn(text, TEXT_DIGITS "."))
		return false;
	FOR_EACH(unit, units, ARRAY_SIZE(units)) {
		if (text_equal(end + strspn(end, " "), unit->name) && number * unit->ms >= 1 &&
		    number * unit->ms < 1e15) {
			// In floating point, 1.001 * 1000 is just below 1001.
			*time_ms = (uint64_t)(number * unit->ms + 0.5);
			return true;
		}
	}
	return false;
}

struct phrase units_of(uint64_t count, const char *noun)
{
	struct phrase phrase = units_count(count);
	size_t size = strlen(phrase.text);
	snprintf(phrase.text + size, sizeof(phrase.text) - size, " %s%s", noun,
		 count == 1 ? "" : "s");
	return phrase;
}
