#include "producer/proc/sys_readers.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/system.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

#define CPUS "/sys/devices/system/cpu"

bool sys_read_devfreq(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	AUTO(strings_deinit) struct strings devices = { 0 };
	file_list(AT_FDCWD, "/sys/class/devfreq", &devices);
	FOR_EACH(device, devices.items, devices.count) {
		uint64_t frequency;
		if (!file_number(AT_FDCWD, &frequency, "/sys/class/devfreq/%s/cur_freq", *device))
			continue;
		size_t entry = wire_begin(out, SYS_STATS_DEVFREQ);
		wire_string(out, SYS_STATS_DEVFREQ_VALUE_KEY, *device);
		wire_uint(out, SYS_STATS_DEVFREQ_VALUE_VALUE, frequency);
		wire_end(out, entry);
	}
	return devices.count > 0;
}

// A value's position is its CPU's number, so a CPU that is offline or has no driver still gets a 0.
bool sys_read_cpufreq(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	bool any = false;
	for (uint32_t cpu = 0, count = system_cpu_count(); cpu < count; cpu++) {
		uint64_t khz = 0;
		if (file_number(AT_FDCWD, &khz, CPUS "/cpu%" PRIu32 "/cpufreq/scaling_cur_freq",
				cpu))
			any = true;
		wire_uint(out, SYS_STATS_CPUFREQ_KHZ, khz);
	}
	return any;
}

static bool write_idle_states(struct buffer *out, uint32_t cpu)
{
	AUTO_FREE char *folder = xasprintf(CPUS "/cpu%" PRIu32 "/cpuidle", cpu);
	AUTO(numbers_deinit) struct numbers states = file_list_numbered(AT_FDCWD, folder, "state");
	FOR_EACH(state, states.items, states.count) {
		AUTO_FREE char *name =
			file_text(AT_FDCWD, "%s/state%" PRIu32 "/name", folder, *state);
		uint64_t time_us;
		if (!name ||
		    !file_number(AT_FDCWD, &time_us, "%s/state%" PRIu32 "/time", folder, *state))
			continue;
		size_t entry = wire_begin(out, SYS_STATS_CPU_IDLE_STATE_CPUIDLE_STATE_ENTRY);
		wire_string(out, SYS_STATS_CPU_IDLE_STATE_ENTRY_STATE, text_trim(name));
		wire_uint(out, SYS_STATS_CPU_IDLE_STATE_ENTRY_DURATION_US, time_us);
		wire_end(out, entry);
	}
	return states.count > 0;
}

bool sys_read_cpuidle(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	bool any = false;
	AUTO(numbers_deinit) struct numbers cpus = file_list_numbered(AT_FDCWD, CPUS, "cpu");
	FOR_EACH(cpu, cpus.items, cpus.count) {
		size_t entry = wire_begin(out, SYS_STATS_CPUIDLE_STATE);
		wire_uint(out, SYS_STATS_CPU_IDLE_STATE_CPU_ID, *cpu);
		if (write_idle_states(out, *cpu))
			any = true;
		wire_end(out, entry);
	}
	return any;
}

// AMD lists its levels, such as "1: 1200Mhz *", with a star on the current one.
static bool read_amd_gpu(uint64_t *mhz)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/sys/class/drm/card0/device/pp_dpm_sclk");
	if (!text)
		return false;
	for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
		char *words[3];
		if (text_split(line, words, 3) == 3 && text_equal(words[2], "*")) {
			*mhz = text_leading_u64(words[1]);
			return true;
		}
	}
	return false;
}

static bool read_adreno_gpu(uint64_t *mhz)
{
	uint64_t hz;
	if (!file_number(AT_FDCWD, &hz, "/sys/class/kgsl/kgsl-3d0/devfreq/cur_freq"))
		return false;
	*mhz = hz / 1000000;
	return true;
}

static bool read_intel_gpu(uint64_t *mhz)
{
	return file_number(AT_FDCWD, mhz, "/sys/class/drm/card0/gt_act_freq_mhz");
}

bool sys_read_gpufreq(const Pb__SysStatsConfig *config, struct buffer *out)
{
	(void)config;
	uint64_t mhz;
	if (!read_adreno_gpu(&mhz) && !read_intel_gpu(&mhz) && !read_amd_gpu(&mhz))
		return false;
	wire_uint(out, SYS_STATS_GPUFREQ_MHZ, mhz);
	return true;
}
