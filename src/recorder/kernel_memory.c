#include "recorder/kernel_memory.h"

#include "base/cleanup.h"
#include "base/system.h"
#include "config/options.h"
#include "config/trigger_rule.h"
#include "ftrace/control/control.h"
#include "ftrace/control/placement.h"
#include "wire/message.h"

enum {
	NAMES_RING_KB = 68, // each CPU's perf ring, which reports the names of threads
};

uint32_t kernel_memory_cpus(const struct tracefs *fs)
{
	if (fs && !tracefs_is_saved(fs))
		return system_online_cpu_count();
	AUTO(numbers_deinit) struct numbers cpus = { 0 };
	if (fs)
		cpus = file_list_numbered(fs->fd, "per_cpu", "cpu");
	return (uint32_t)MAX(cpus.count, 1);
}

static uint64_t kb_for_each_cpu(const struct source_entry *source, const struct tracefs *fs)
{
	AUTO_MESSAGE Pb__DataSourceConfig *message =
		pb__data_source_config__unpack(NULL, source->config.size, source->config.data);
	AUTO_MESSAGE Pb__Options *options = NULL;
	if (!message || !message->ftrace_config ||
	    options_parse(message->legacy_config, &options, &(struct failure){ 0 }) < 0)
		return 0;
	const Pb__FtraceConfig *config = message->ftrace_config;
	uint64_t size_kb = config->buffer_size_kb;
	if (!size_kb || config->buffer_size_lower_bound)
		size_kb = MAX(size_kb, control_default_buffer_kb());
	if (config->preserve_ftrace_buffer)
		size_kb = 0;
	// Events that wait in the kernel are copied for a snapshot, and `swap` takes a second ring.
	unsigned per_ring = options->in_kernel ? 2 : 1;
	unsigned copies = per_ring;
	if (options->in_kernel && options->swap && options->own_instance)
		copies++;
	if (fs &&
	    placement_choose(fs, config, options->own_instance).marker_route == MARKERS_FROM_TOP)
		copies += per_ring; // the top level's
	uint64_t total_kb = copies * size_kb + (options->in_kernel ? 0 : NAMES_RING_KB);
	FOR_EACH(rule, options->trigger, options->n_trigger)
		total_kb += trigger_rule_kernel_kb(*rule);
	return total_kb;
}

uint64_t kernel_memory_bytes(const struct trace_config *config, const struct tracefs *fs)
{
	uint64_t total_kb = 0;
	FOR_EACH(source, config->sources, config->source_count)
		if (text_equal(source->name, "linux.ftrace"))
			total_kb += kb_for_each_cpu(source, fs);
	return total_kb * 1024 * kernel_memory_cpus(fs);
}
