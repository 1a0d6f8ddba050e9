#include "producer/proc/thermal.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "wire/writer.h"

#define THERMAL "/sys/class/thermal"

void thermal_deinit(struct thermal *thermal)
{
	tracks_deinit(&thermal->tracks);
	map_deinit(&thermal->has_counter);
}

static void write_counter(struct tracks *tracks, uint64_t time, const char *name, const char *type,
			  long millidegrees)
{
	AUTO_FREE char *title = xasprintf("%s %s (C)", name, type);
	double degrees = (double)millidegrees / 1000;
	uint64_t bits;
	memcpy(&bits, &degrees, sizeof(bits));
	tracks_write_counter(tracks, time, tracks_named(tracks, 0, title, 0, true), bits, true);
}

// The importer takes an entry without a temperature for one of 0, so such a zone has no entry.
static void read_zone(struct thermal *thermal, uint32_t zone, uint64_t time, struct buffer *out)
{
	AUTO_FREE char *name = xasprintf("thermal_zone%" PRIu32, zone);
	AUTO_FREE char *temperature = file_text(AT_FDCWD, THERMAL "/%s/temp", name);
	AUTO_FREE char *type = file_text(AT_FDCWD, THERMAL "/%s/type", name);
	char *end = temperature;
	long millidegrees = temperature ? strtol(temperature, &end, 10) : 0;
	if (end == temperature)
		return;
	if (millidegrees < 0)
		map_set(&thermal->has_counter, zone, true);
	if (map_get(&thermal->has_counter, zone))
		write_counter(&thermal->tracks, time, name, type ? text_trim(type) : "",
			      millidegrees);
	if (millidegrees < 0)
		return;
	size_t entry = wire_begin(out, SYS_STATS_THERMAL_ZONE);
	wire_string(out, SYS_STATS_THERMAL_ZONE_NAME, name);
	wire_uint(out, SYS_STATS_THERMAL_ZONE_TEMP, (uint64_t)millidegrees / 1000);
	if (type)
		wire_string(out, SYS_STATS_THERMAL_ZONE_TYPE, text_trim(type));
	wire_end(out, entry);
}

bool thermal_read(struct thermal *thermal, uint64_t time, struct buffer *out)
{
	AUTO(numbers_deinit)
	struct numbers zones = file_list_numbered(AT_FDCWD, THERMAL, "thermal_zone");
	tracks_begin_batch(&thermal->tracks);
	FOR_EACH(zone, zones.items, zones.count)
		read_zone(thermal, *zone, time, out);
	return zones.count > 0;
}
