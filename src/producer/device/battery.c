#include "producer/device/battery.h"

#include <fcntl.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/worker.h"
#include "producer/device/poller.h"
#include "wire/writer.h"

#define SUPPLIES "/sys/class/power_supply"

enum {
	PERIOD_MS = 1000
};

struct batteries {
	struct poller poller;
	struct strings names;
};

static bool file_says(const char *supply, const char *file, const char *word)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, SUPPLIES "/%s/%s", supply, file);
	return text && text_equal(text_trim(text), word);
}

static void setup(struct source *source)
{
	struct batteries *batteries = source->state;
	AUTO(strings_deinit) struct strings supplies = { 0 };
	file_list(AT_FDCWD, SUPPLIES, &supplies);
	FOR_EACH(name, supplies.items, supplies.count)
		if (file_says(*name, "type", "Battery") && file_says(*name, "present", "1"))
			strings_add(&batteries->names, *name);
	if (!batteries->names.count)
		outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name,
			     SUPPLIES " has no battery");
}

// A fuel gauge on a slow bus can take long to answer.
static bool read_value(const char *battery, const char *file, int64_t *value)
{
	AUTO_FREE char *text = WAIT_FOR(file_text(AT_FDCWD, SUPPLIES "/%s/%s", battery, file));
	return text && text_to_i64(text_trim(text), value);
}

static void write_battery(struct source *source, const char *name, bool is_named)
{
	// As in Perfetto, the average current takes the place of the present one.
	static const struct {
		const char *file;
		uint32_t field;
	} counters[] = {
		{ "charge_now", BATTERY_COUNTERS_CHARGE_COUNTER_UAH },
		{ "capacity", BATTERY_COUNTERS_CAPACITY_PERCENT },
		{ "current_now", BATTERY_COUNTERS_CURRENT_UA },
		{ "current_avg", BATTERY_COUNTERS_CURRENT_UA },
		{ "energy_now", BATTERY_COUNTERS_ENERGY_COUNTER_UWH },
		{ "voltage_now", BATTERY_COUNTERS_VOLTAGE_UV },
	};
	uint64_t time = clock_boot_ns();
	AUTO(buffer_deinit) struct buffer fields = { 0 };
	FOR_EACH(counter, counters, ARRAY_SIZE(counters)) {
		int64_t value;
		if (!read_value(name, counter->file, &value))
			continue;
		if (counter->field == BATTERY_COUNTERS_CAPACITY_PERCENT)
			wire_float(&fields, counter->field, (float)value);
		else
			wire_int(&fields, counter->field, value);
	}
	if (!fields.size)
		outcomes_add(&source->outcomes, OUTCOME_COUNTER, OUTCOME_ABSENT, name,
			     "the battery has given no reading");
	if (is_named)
		wire_string(&fields, BATTERY_COUNTERS_NAME, name);
	wire_span(&source->packet, TRACE_PACKET_BATTERY, span_of(&fields));
	source_send(source, time);
}

static void poll_batteries(struct source *source)
{
	const struct strings *names = &((struct batteries *)source->state)->names;
	FOR_EACH(name, names->items, names->count)
		write_battery(source, *name, names->count > 1);
}

static void start(struct source *source)
{
	if (((struct batteries *)source->state)->names.count)
		poller_start(source, poll_batteries, PERIOD_MS);
}

static void stop(struct source *source)
{
	poller_stop(source);
	strings_deinit(&((struct batteries *)source->state)->names);
}

const struct source_type battery_source = {
	.name = "linux.sysfs_power",
	.state_size = sizeof(struct batteries),
	.setup = setup,
	.start = start,
	.drain = poller_drain,
	.stop = stop,
};
