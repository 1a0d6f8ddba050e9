#include "reader/boots.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "ftrace/format/trace_clock.h"

// Readings of the two clocks are microseconds apart, and a reboot takes longer than this.
#define DATE_TOLERANCE_NS (2 * NS_PER_S)

void boots_deinit(struct boots *boots)
{
	free(boots->items);
}

void boot_set_text(char *member, size_t size, const char *text)
{
	snprintf(member, size, "%s", or_empty(text));
}

void boot_set_clock(struct boot *boot, const char *name, bool has_rate)
{
	if (!name)
		return;
	if (text_equal(name, "boot") || text_after(name, "mono")) {
		boot->clock = CLOCK_KIND_SINCE_BOOT;
	} else if (text_equal(name, "local") || text_equal(name, "global") ||
		   text_equal(name, "perf")) {
		boot->clock = CLOCK_KIND_SCHEDULER;
	} else {
		boot->clock = trace_clock_counts_ticks(name) && !has_rate ? CLOCK_KIND_TICKS
									  : CLOCK_KIND_OTHER;
		BOOT_SET(boot->clock_name, name);
	}
}

void boot_set_kernel(struct boot *boot, const char *release, const char *machine, size_t long_size)
{
	if (long_size == 8 && text_equal(machine, "i686"))
		machine = "x86_64";
	else if (long_size == 8 && text_after(machine, "armv"))
		machine = "aarch64";
	BOOT_SET(boot->release, release);
	BOOT_SET(boot->machine, machine);
}

void boot_add_date(struct boot *boot, int64_t date)
{
	boot->earliest_date = boot->has_date ? MIN(boot->earliest_date, date) : date;
	boot->latest_date = boot->has_date ? MAX(boot->latest_date, date) : date;
	boot->has_date = true;
}

static bool differ(const char *a, const char *b)
{
	return *a && *b && !text_equal(a, b);
}

static bool is_long_before(int64_t a, int64_t b)
{
	return a < b && (uint64_t)b - (uint64_t)a > DATE_TOLERANCE_NS;
}

static bool may_be_same(const struct boot *a, const struct boot *b)
{
	// An unknown clock may be of any kind that counts nanoseconds.
	bool has_ticks = a->clock == CLOCK_KIND_TICKS || b->clock == CLOCK_KIND_TICKS;
	if (a->clock != b->clock && ((a->clock && b->clock) || has_ticks))
		return false;
	if (differ(a->clock_name, b->clock_name))
		return false;
	if (*a->id && *b->id)
		return text_equal(a->id, b->id);
	if (differ(a->release, b->release) || differ(a->machine, b->machine) ||
	    differ(a->host_name, b->host_name) ||
	    (a->text_start && b->text_start && a->text_start != b->text_start))
		return false;
	return !a->has_date || !b->has_date ||
	       (!is_long_before(a->latest_date, b->earliest_date) &&
		!is_long_before(b->latest_date, a->earliest_date));
}

#define LEARN_TEXT(member)   \
	if (!*known->member) \
	BOOT_SET(known->member, more->member)

static void learn(struct boot *known, const struct boot *more)
{
	LEARN_TEXT(id);
	LEARN_TEXT(release);
	LEARN_TEXT(machine);
	LEARN_TEXT(host_name);
	LEARN_TEXT(clock_name);
	if (!known->text_start)
		known->text_start = more->text_start;
	if (!known->clock)
		known->clock = more->clock;
	known->suspended = MAX(known->suspended, more->suspended);
	if (more->has_date) {
		boot_add_date(known, more->earliest_date);
		boot_add_date(known, more->latest_date);
	}
}

// A merged trace may be merged again, so the id must differ from those that other runs gave.
static uint32_t make_machine_id(const struct boot *boot, size_t index)
{
	uint64_t hash = hash_mix(hash_mix(index, boot->text_start), (uint64_t)boot->earliest_date);
	hash = hash_bytes(hash, (struct span){ boot->id, strlen(boot->id) });
	hash = hash_bytes(hash, (struct span){ boot->release, strlen(boot->release) });
	return (uint32_t)(hash >> 42) * BOOTS_MAX + (uint32_t)index;
}

size_t boots_find(struct boots *boots, const struct boot *boot)
{
	FOR_EACH(known, boots->items, boots->count) {
		if (may_be_same(known, boot)) {
			learn(known, boot);
			return (size_t)(known - boots->items);
		}
	}
	size_t index = boots->count;
	if (index == BOOTS_MAX)
		return SIZE_MAX;
	struct boot *added = APPEND(boots->items, boots->count);
	*added = *boot;
	added->machine_id = index ? make_machine_id(boot, index) : 0;
	return index;
}
