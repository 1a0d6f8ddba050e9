#include "recorder/persistent/counter_sources.h"

#include "base/cleanup.h"
#include "recorder/config_builder.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define COUNTERS(name) (1U << PB__STANDING_SESSION__COUNTERS__##name)

enum {
	// A process's values are written when they change, and all of them once in so many polls.
	POLLS_FOR_ALL = 12
};

void counter_sources_add(const Pb__StandingSession *session, struct buffer *config)
{
	unsigned wanted = 0;
	FOR_EACH(kind, session->counters, session->n_counters)
		wanted |= 1U << *kind % 32;
	uint32_t period_ms = session->counter_period_ms;
	AUTO(buffer_deinit) struct buffer settings = { 0 };
	if (wanted & COUNTERS(CPU)) {
		wire_uint(&settings, SYS_STATS_CONFIG_STAT_PERIOD_MS, period_ms);
		wire_uint(&settings, SYS_STATS_CONFIG_STAT_COUNTERS,
			  SYS_STATS_CONFIG_STAT_CPU_TIMES);
		wire_uint(&settings, SYS_STATS_CONFIG_STAT_COUNTERS,
			  SYS_STATS_CONFIG_STAT_FORK_COUNT);
		wire_uint(&settings, SYS_STATS_CONFIG_CPUFREQ_PERIOD_MS, period_ms);
	}
	if (wanted & COUNTERS(MEMORY))
		wire_uint(&settings, SYS_STATS_CONFIG_MEMINFO_PERIOD_MS, period_ms);
	if (wanted & COUNTERS(TEMPERATURES))
		wire_uint(&settings, SYS_STATS_CONFIG_THERMAL_PERIOD_MS, period_ms);
	if (settings.size)
		config_builder_add_source(config, "linux.sys_stats", 0,
					  DATA_SOURCE_CONFIG_SYS_STATS_CONFIG, span_of(&settings));
	if (!(wanted & COUNTERS(PROCESSES)))
		return;

	settings.size = 0;
	wire_uint(&settings, PROCESS_STATS_CONFIG_QUIRKS, PROCESS_STATS_CONFIG_DISABLE_ON_DEMAND);
	wire_uint(&settings, PROCESS_STATS_CONFIG_PROC_STATS_POLL_MS, period_ms);
	wire_uint(&settings, PROCESS_STATS_CONFIG_PROC_STATS_CACHE_TTL_MS,
		  MIN((uint64_t)period_ms * POLLS_FOR_ALL, UINT32_MAX));
	wire_uint(&settings, PROCESS_STATS_CONFIG_RECORD_PROCESS_RUNTIME, true);
	config_builder_add_source(config, "linux.process_stats", 0,
				  DATA_SOURCE_CONFIG_PROCESS_STATS_CONFIG, span_of(&settings));
}
