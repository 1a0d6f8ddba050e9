#include "recorder/config_builder.h"

#include "base/cleanup.h"
#include "base/system.h"
#include "base/text.h"
#include "config/trace_config.h"
#include "ftrace/control/selection.h"
#include "recorder/kernel_memory.h"
#include "recorder/stack_sources.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	DEFAULT_BUFFER_KB = 32 << 10,
	BUFFER_STEP_KB = 4,
	MIN_RING_KB = 256,
	MIN_KERNEL_RING_KB = 1024, // of each CPU, unless that is more than all would have had
	// What can arrive between two reads of a stream: the kernel's default buffers of two CPUs.
	BURST_KB = 4 << 10,
	PROCESSES_KB = 4 << 10, // our own, with their shared memory
	// Before Linux 6.6 an ftrace instance pins an inode for each file of each event. Unlike its
	// ring buffers, those are charged to the cgroup that made it. This is for Debian's 6.1.
	OLD_INSTANCE_KB = 10 << 10,
	NAMES_BUFFER_KB = 2 << 10,
	SYSTEM_INFO_BUFFER_KB = 256,
	CPUFREQ_PERIOD_MS = 1000,
};

// The indices of the default buffers. Only a ring has the last two.
enum {
	MAIN_BUFFER,
	NAMES_BUFFER,
	SYSTEM_INFO_BUFFER,
};

static const char *const default_events[] = {
	"sched/sched_switch",	    "sched/sched_waking",	"sched/sched_wakeup_new",
	"sched/sched_process_exit", "sched/sched_process_free", "task/task_newtask",
	"task/task_rename",	    "power/cpu_frequency",	"power/cpu_idle",
	"power/suspend_resume",
};

static void add_buffer(struct buffer *config, uint64_t size_kb, int policy)
{
	size_t begun = wire_begin(config, TRACE_CONFIG_BUFFERS);
	wire_uint(config, TRACE_CONFIG_BUFFER_CONFIG_SIZE_KB, size_kb);
	wire_int(config, TRACE_CONFIG_BUFFER_CONFIG_FILL_POLICY, policy);
	wire_end(config, begun);
}

void config_builder_add_source(struct buffer *config, const char *name, uint32_t target_buffer,
			       uint32_t settings_field, struct span settings)
{
	size_t entry = wire_begin(config, TRACE_CONFIG_DATA_SOURCES);
	size_t source = wire_begin(config, TRACE_CONFIG_DATA_SOURCE_CONFIG);
	wire_string(config, DATA_SOURCE_CONFIG_NAME, name);
	wire_uint(config, DATA_SOURCE_CONFIG_TARGET_BUFFER, target_buffer);
	if (settings.size)
		wire_span(config, settings_field, settings);
	wire_end(config, source);
	wire_end(config, entry);
}

static void add_default_events(const struct tracefs *fs, struct buffer *ftrace)
{
	FOR_EACH(event, default_events, ARRAY_SIZE(default_events)) {
		AUTO(strings_deinit) struct strings matches = { 0 };
		if (!fs || selection_add_pattern(fs, *event, &matches))
			wire_string(ftrace, FTRACE_CONFIG_FTRACE_EVENTS, *event);
	}
}

// True if a slice or a probe's argument may name a kernel function.
static bool options_need_symbols(const Pb__Options *options)
{
	if (!options)
		return false;
	FOR_EACH(probe, options->resolved_probe, options->n_resolved_probe)
		FOR_EACH(argument, (*probe)->argument, (*probe)->n_argument)
			if (strstr(or_empty((*argument)->fetch), ":symbol"))
				return true;
	FOR_EACH(probe, options->probe, options->n_probe)
		if (strstr(or_empty((*probe)->definition), ":symbol"))
			return true;
	return options->n_slice;
}

static void add_default_sources(const struct config_builder *builder, bool has_side_buffers,
				struct buffer *config)
{
	bool uses_default_events = !builder->events.count;
	AUTO(buffer_deinit) struct buffer settings = { 0 };
	// No default event names a function, and reading the symbols takes time and memory.
	if (uses_default_events)
		add_default_events(builder->fs, &settings);
	if (!uses_default_events || options_need_symbols(builder->options))
		wire_uint(&settings, FTRACE_CONFIG_SYMBOLIZE_KSYMS, true);
	config_builder_add_source(config, FTRACE_SOURCE, MAIN_BUFFER,
				  DATA_SOURCE_CONFIG_FTRACE_CONFIG, span_of(&settings));

	settings.size = 0;
	wire_uint(&settings, PROCESS_STATS_CONFIG_SCAN_ALL_PROCESSES_ON_START, !builder->only_pid);
	wire_uint(&settings, PROCESS_STATS_CONFIG_RECORD_THREAD_NAMES, true);
	config_builder_add_source(config, "linux.process_stats",
				  has_side_buffers ? NAMES_BUFFER : MAIN_BUFFER,
				  DATA_SOURCE_CONFIG_PROCESS_STATS_CONFIG, span_of(&settings));

	config_builder_add_source(config, "linux.system_info",
				  has_side_buffers ? SYSTEM_INFO_BUFFER : MAIN_BUFFER, 0, NO_BYTES);

	// Frequencies are also polled: power/cpu_frequency reports only changes, and some drivers
	// never send it.
	if (uses_default_events && !builder->is_in_kernel &&
	    file_exists(AT_FDCWD, "/sys/devices/system/cpu/cpu0/cpufreq")) {
		settings.size = 0;
		wire_uint(&settings, SYS_STATS_CONFIG_CPUFREQ_PERIOD_MS, CPUFREQ_PERIOD_MS);
		config_builder_add_source(config, "linux.sys_stats", MAIN_BUFFER,
					  DATA_SOURCE_CONFIG_SYS_STATS_CONFIG, span_of(&settings));
	}
}

// The ring and one snapshot of it must fit beside all else that a flight recorder takes.
static uint64_t room_for_ring_kb(void)
{
	uint64_t other_kb = PROCESSES_KB + 2 * (NAMES_BUFFER_KB + SYSTEM_INFO_BUFFER_KB);
	// There is an instance for the events, and one for the triggers.
	if (!system_kernel_is_at_least(6, 6))
		other_kb += 2 * (uint64_t)OLD_INSTANCE_KB;
	uint64_t memory_kb = system_memory_bytes() / 1024;
	return (memory_kb - MIN(memory_kb, other_kb)) / 2;
}

static uint64_t default_buffer_kb(const struct config_builder *builder)
{
	// On a small board the default shrinks to an eighth of what the service allows.
	uint64_t limit_kb = default_buffer_limit() / 1024;
	if (builder->memory_kb)
		limit_kb = MIN(limit_kb, builder->memory_kb);
	uint64_t size_kb = limit_kb / 8;
	if (builder->is_ring) {
		size_kb = MIN(size_kb, MAX(room_for_ring_kb(), MIN_RING_KB));
	} else {
		size_kb = MAX(size_kb, MIN(limit_kb / 3, BURST_KB));
	}
	return MIN(DEFAULT_BUFFER_KB, size_kb / BUFFER_STEP_KB * BUFFER_STEP_KB);
}

// Where the ring is the kernel's, that and the service's buffer each get half of the default.
static uint64_t main_buffer_kb(const struct config_builder *builder)
{
	if (builder->buffer_kb)
		return builder->buffer_kb;
	uint64_t size_kb = default_buffer_kb(builder);
	if (builder->is_in_kernel && !builder->kernel_buffer_kb && !builder->is_persistent)
		size_kb = size_kb / 2 / BUFFER_STEP_KB * BUFFER_STEP_KB;
	return size_kb;
}

// For each CPU. 0 leaves it to the producer.
static uint64_t default_kernel_buffer_kb(const struct config_builder *builder)
{
	if (!builder->is_in_kernel)
		return builder->default_kernel_buffer_kb;
	uint64_t total_kb = default_buffer_kb(builder) / 2;
	uint64_t least_kb = MIN(total_kb, MIN_KERNEL_RING_KB);
	if (builder->memory_kb && builder->default_kernel_buffer_kb)
		least_kb = builder->default_kernel_buffer_kb;
	return MAX(total_kb / kernel_memory_cpus(builder->fs), least_kb);
}

// `entry` is one of a TraceConfig's data_sources.
static bool is_source(struct span entry, const char *wanted)
{
	AUTO_FREE char *name = wire_get_string(
		wire_get_bytes(entry, TRACE_CONFIG_DATA_SOURCE_CONFIG), DATA_SOURCE_CONFIG_NAME);
	return text_equal(name, wanted);
}

static void add_logs(struct buffer *config)
{
	bool has_logd = system_is_android() || file_exists(AT_FDCWD, SYSTEM_LOGD_SOCKET);
	const char *source = has_logd ? "android.log" : "linux.systemd_journald";
	FOR_EACH_NUMBERED(entry, span_of(config), TRACE_CONFIG_DATA_SOURCES)
		if (is_source(entry->bytes, source))
			return;
	config_builder_add_source(config, source, MAIN_BUFFER, 0, NO_BYTES);
}

// Appends the buffers and the data sources that the base config lacks.
static void add_missing(const struct config_builder *builder, struct buffer *config)
{
	bool has_buffers = wire_get_bytes(builder->base, TRACE_CONFIG_BUFFERS).data != NULL;
	bool has_sources = false, has_ftrace = false;
	FOR_EACH_NUMBERED(entry, builder->base, TRACE_CONFIG_DATA_SOURCES) {
		has_sources = true;
		if (is_source(entry->bytes, FTRACE_SOURCE))
			has_ftrace = true;
	}

	if (!has_buffers)
		add_buffer(config, main_buffer_kb(builder), TRACE_CONFIG_BUFFER_CONFIG_RING_BUFFER);
	bool has_side_buffers = builder->is_ring && !has_buffers && !has_sources;
	if (has_side_buffers) {
		// Where even the smallest ring does not fit, the names make room for it.
		uint64_t names_kb =
			room_for_ring_kb() < MIN_RING_KB ? MIN_RING_KB : NAMES_BUFFER_KB;
		if (builder->memory_kb)
			names_kb = MIN(names_kb, MAX(builder->memory_kb / 32 / BUFFER_STEP_KB *
							     BUFFER_STEP_KB,
						     MIN_RING_KB));
		add_buffer(config, names_kb, TRACE_CONFIG_BUFFER_CONFIG_RING_BUFFER);
		add_buffer(config, SYSTEM_INFO_BUFFER_KB, TRACE_CONFIG_BUFFER_CONFIG_DISCARD);
	}

	bool needs_ftrace =
		builder->events.count || !options_are_empty(builder->options) || builder->preserve;
	if (!has_sources)
		add_default_sources(builder, has_side_buffers, config);
	else if (needs_ftrace && !has_ftrace)
		config_builder_add_source(config, FTRACE_SOURCE, MAIN_BUFFER, 0, NO_BYTES);
	if (builder->wants_logs)
		add_logs(config);
}

// Appends the fields of an FtraceConfig that only the first ftrace source gets.
static void add_first_source_settings(const struct config_builder *builder, struct buffer *ftrace)
{
	FOR_EACH(event, builder->events.items, builder->events.count)
		wire_string(ftrace, FTRACE_CONFIG_FTRACE_EVENTS, *event);
	if (builder->needs_markers)
		wire_string(ftrace, FTRACE_CONFIG_FTRACE_EVENTS, "ftrace/print");
	if (builder->instance)
		wire_string(ftrace, FTRACE_CONFIG_INSTANCE_NAME, builder->instance);
	if (builder->preserve)
		wire_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER, true);
}

// Appends the fields of an FtraceConfig that every ftrace source gets.
static void add_common_settings(const struct config_builder *builder, struct buffer *ftrace)
{
	if (builder->kernel_buffer_kb)
		wire_uint(ftrace, FTRACE_CONFIG_BUFFER_SIZE_KB, builder->kernel_buffer_kb);
	else if (default_kernel_buffer_kb(builder) &&
		 !wire_get_uint(span_of(ftrace), FTRACE_CONFIG_BUFFER_SIZE_KB))
		wire_uint(ftrace, FTRACE_CONFIG_BUFFER_SIZE_KB, default_kernel_buffer_kb(builder));
	if (builder->only_pid) {
		wire_int(ftrace, FTRACE_CONFIG_TIDS_TO_TRACE, builder->only_pid);
		// With event-fork, the kernel adds each child to the list of traced threads.
		size_t begun = wire_begin(ftrace, FTRACE_CONFIG_TRACEFS_OPTIONS);
		wire_string(ftrace, FTRACE_CONFIG_TRACEFS_OPTION_NAME, "event-fork");
		wire_uint(ftrace, FTRACE_CONFIG_TRACEFS_OPTION_STATE,
			  FTRACE_CONFIG_TRACEFS_OPTION_STATE_ENABLED);
		wire_end(ftrace, begun);
	}
}

// Asks for an instance of the source's own, unless the user has chosen. A new instance has no
// buffer to preserve. The producer decides what cannot do without the top level.
static void choose_instance(struct span ftrace, Pb__Options *options)
{
	if (!wire_get_bytes(ftrace, FTRACE_CONFIG_INSTANCE_NAME).size &&
	    !options->has_own_instance &&
	    !wire_get_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER))
		PB_SET(options, own_instance, true);
}

// Appends an ftrace source's entry of data_sources, with the builder's settings worked in. Sets
// *has_probes if it has any.
static int add_ftrace_entry(const struct config_builder *builder, bool is_first, struct span entry,
			    bool *has_probes, struct buffer *out, struct failure *err)
{
	struct span source = wire_get_bytes(entry, TRACE_CONFIG_DATA_SOURCE_CONFIG);
	AUTO_MESSAGE Pb__Options *options = NULL;
	if (options_parse_source(source, &options, err) < 0)
		return -EINVAL;
	if (is_first && builder->options) {
		if (options_merge(&options, builder->options, err) < 0)
			return -EINVAL;
	}

	*has_probes |= options_define_probes(options);

	// A binary config may give ftrace_config in several parts, which protobuf merges.
	AUTO(buffer_deinit) struct buffer ftrace = { 0 };
	wire_join(&ftrace, source, DATA_SOURCE_CONFIG_FTRACE_CONFIG);
	if (is_first)
		add_first_source_settings(builder, &ftrace);
	add_common_settings(builder, &ftrace);
	if (!builder->has_foreign_producer)
		choose_instance(span_of(&ftrace), options);
	if (!builder->has_foreign_producer && !builder->is_ring)
		PB_SET(options, is_streamed, true);

	size_t entry_begun = wire_begin(out, TRACE_CONFIG_DATA_SOURCES);
	wire_copy_except(out, entry, (uint32_t[]){ TRACE_CONFIG_DATA_SOURCE_CONFIG, 0 });
	size_t source_begun = wire_begin(out, TRACE_CONFIG_DATA_SOURCE_CONFIG);
	wire_copy_except(out, source,
			 (uint32_t[]){ DATA_SOURCE_CONFIG_FTRACE_CONFIG,
				       DATA_SOURCE_CONFIG_LEGACY_CONFIG, 0 });
	wire_span(out, DATA_SOURCE_CONFIG_FTRACE_CONFIG, span_of(&ftrace));
	size_t options_begun = wire_begin(out, DATA_SOURCE_CONFIG_LEGACY_CONFIG);
	options_print(options, out);
	wire_end(out, options_begun);
	wire_end(out, source_begun);
	wire_end(out, entry_begun);
	return 0;
}

int config_builder_build(const struct config_builder *builder, struct buffer *out,
			 struct failure *err)
{
	static const uint32_t handled_by_recorder[] = {
		TRACE_CONFIG_WRITE_INTO_FILE,	   TRACE_CONFIG_OUTPUT_PATH,
		TRACE_CONFIG_FILE_WRITE_PERIOD_MS, TRACE_CONFIG_MAX_FILE_SIZE_BYTES,
		TRACE_CONFIG_COMPRESSION_TYPE,	   TRACE_CONFIG_COMPRESSION,
		TRACE_CONFIG_DEFERRED_START,	   0,
	};
	AUTO(buffer_deinit) struct buffer draft = { 0 };
	wire_copy_except(&draft, builder->base, handled_by_recorder);
	add_missing(builder, &draft);

	bool is_first = true, has_probes = false;
	FOR_EACH_FIELD(field, span_of(&draft)) {
		if (field->number != TRACE_CONFIG_DATA_SOURCES ||
		    !is_source(field->bytes, FTRACE_SOURCE)) {
			buffer_append(out, field->whole.data, field->whole.size);
			continue;
		}
		if (add_ftrace_entry(builder, is_first, field->bytes, &has_probes, out, err) < 0)
			return -EINVAL;
		is_first = false;
	}
	return builder->stacks
		       ? stack_sources_add(builder->stacks, builder->only_pid, has_probes, out, err)
		       : 0;
}
