#include "producer/proc/sys_stats.h"

#include <stddef.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "producer/proc/sys_readers.h"
#include "producer/proc/thermal.h"
#include "wire/writer.h"

enum {
	MIN_PERIOD_MS = 10
};

#define FAMILY(period_field, reader)                                                           \
	{                                                                                      \
		.name = #period_field,                                                         \
		.period_offset = offsetof(Pb__SysStatsConfig, period_field), .read = (reader), \
	}

// A family is a group of counters that has its own period in SysStatsConfig.
static const struct family {
	const char *name; // of the period's field
	size_t period_offset;
	sys_reader *read; // NULL for the thermal zones, which keep state
} families[] = {
	FAMILY(meminfo_period_ms, sys_read_meminfo),
	FAMILY(vmstat_period_ms, sys_read_vmstat),
	FAMILY(stat_period_ms, sys_read_stat),
	FAMILY(devfreq_period_ms, sys_read_devfreq),
	FAMILY(cpufreq_period_ms, sys_read_cpufreq),
	FAMILY(buddyinfo_period_ms, sys_read_buddyinfo),
	FAMILY(diskstat_period_ms, sys_read_diskstats),
	FAMILY(psi_period_ms, sys_read_pressure),
	FAMILY(thermal_period_ms, NULL),
	FAMILY(cpuidle_period_ms, sys_read_cpuidle),
	FAMILY(gpufreq_period_ms, sys_read_gpufreq),
	FAMILY(slab_period_ms, sys_read_slabinfo),
};

struct schedule {
	uint32_t period_ms; // 0 if the family is not wanted
	uint64_t due_ms;    // on the loop's clock; 0 before the first poll
};

struct sys_stats {
	struct timer *timer;
	bool has_any; // some family has a period
	struct thermal thermal;
	struct schedule schedules[ARRAY_SIZE(families)];
};

static bool read_family(struct source *source, const struct family *family, uint64_t time)
{
	struct sys_stats *stats = source->state;
	if (family->read)
		return family->read(source->config->sys_stats_config, &source->packet);
	bool found = thermal_read(&stats->thermal, time, &source->packet);
	source->written_events = stats->thermal.tracks.written;
	source->dropped_events = stats->thermal.tracks.dropped;
	return found;
}

static void poll_due(void *context)
{
	struct source *source = context;
	struct sys_stats *stats = source->state;
	uint64_t start_time = clock_boot_ns();
	uint64_t now_ms = uv_now(source->host->loop);
	uint64_t next_ms = UINT64_MAX;
	size_t message = wire_begin(&source->packet, TRACE_PACKET_SYS_STATS);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		struct schedule *schedule = &stats->schedules[i];
		if (!schedule->period_ms)
			continue;
		if (schedule->due_ms <= now_ms) {
			bool is_first = schedule->due_ms == 0;
			bool found = read_family(source, &families[i], start_time);
			if (!found && is_first)
				log_warning("%s: this system has no such counters",
					    families[i].name);
			// Polls fall on multiples of the period, so that families share wake-ups.
			schedule->due_ms =
				now_ms - now_ms % schedule->period_ms + schedule->period_ms;
		}
		next_ms = MIN(next_ms, schedule->due_ms);
	}
	wire_uint(&source->packet, SYS_STATS_COLLECTION_END_TIMESTAMP, clock_boot_ns());
	wire_end(&source->packet, message);
	source_send(source, start_time);
	timer_start_at(stats->timer, next_ms);
}

// Returns 0 if the period is not set, or if there is no config.
static uint32_t configured_period_ms(const Pb__SysStatsConfig *config, const struct family *family)
{
	if (!config)
		return 0;
	return *(const uint32_t *)((const char *)config + family->period_offset);
}

static void setup(struct source *source)
{
	struct sys_stats *stats = source->state;
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		uint32_t period_ms =
			configured_period_ms(source->config->sys_stats_config, &families[i]);
		if (!period_ms)
			continue;
		if (period_ms < MIN_PERIOD_MS)
			outcomes_add(&source->outcomes, OUTCOME_SETTING, OUTCOME_IGNORED,
				     families[i].name, "it is raised to its minimum, %d",
				     MIN_PERIOD_MS);
		stats->schedules[i].period_ms = MAX(period_ms, MIN_PERIOD_MS);
		stats->has_any = true;
	}
	if (!stats->has_any)
		outcomes_add(&source->outcomes, OUTCOME_SOURCE, OUTCOME_ABSENT, source->type->name,
			     "its config sets no period");
}

static void start(struct source *source)
{
	struct sys_stats *stats = source->state;
	if (!stats->has_any)
		return;
	stats->thermal.tracks.sink = source->sink;
	stats->timer = loop_timer_create(source->host->loop, poll_due, source);
	timer_start(stats->timer, 0);
}

static void stop(struct source *source)
{
	struct sys_stats *stats = source->state;
	loop_timer_destroy(stats->timer);
	thermal_deinit(&stats->thermal);
}

const struct source_type sys_stats_source = {
	.name = "linux.sys_stats",
	.state_size = sizeof(struct sys_stats),
	.setup = setup,
	.start = start,
	.stop = stop,
};
