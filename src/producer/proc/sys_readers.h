// Each of these reads one family of system counters, and appends its fields of a SysStats message.
// Each returns false if this system has no such counters.
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "data_source.pb-c.h"

typedef bool sys_reader(const Pb__SysStatsConfig *config, struct buffer *out);

// From /proc, in sys_readers_proc.c.
sys_reader sys_read_meminfo, sys_read_vmstat, sys_read_stat, sys_read_buddyinfo, sys_read_diskstats,
	sys_read_pressure, sys_read_slabinfo;

// From /sys, in sys_readers_sysfs.c.
sys_reader sys_read_devfreq, sys_read_cpufreq, sys_read_cpuidle, sys_read_gpufreq;
