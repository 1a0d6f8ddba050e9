#include "recorder/config_builder.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "config/options.h"
#include "config/trace_config.h"
#include "ftrace/control/selection.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	DEFAULT_BUFFER_KB = 32 << 10,
	NAMES_BUFFER_KB = 2 << 10,
	ONCE_BUFFER_KB = 256,
	CPUFREQ_PERIOD_MS = 1000,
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

// Its own settings, if any, go into that field of the DataSourceConfig. Empties them.
static void add_source(struct buffer *config, const char *name, uint32_t buffer, uint32_t field,
		       struct buffer *settings)
{
	size_t entry = wire_begin(config, TRACE_CONFIG_DATA_SOURCES);
	size_t source = wire_begin(config, TRACE_CONFIG_DATA_SOURCE_CONFIG);
	wire_string(config, DATA_SOURCE_CONFIG_NAME, name);
	wire_uint(config, DATA_SOURCE_CONFIG_TARGET_BUFFER, buffer);
	if (settings->size)
		wire_span(config, field, span_of(settings));
	settings->size = 0;
	wire_end(config, source);
	wire_end(config, entry);
}

static void add_usual_sources(const struct config_builder *builder, bool has_side_buffers,
			      struct buffer *config)
{
	AUTO(buffer_deinit) struct buffer settings = { 0 };
	FOR_EACH(event, default_events, ARRAY_SIZE(default_events)) {
		AUTO(strings_deinit) struct strings found = { 0 };
		if (!builder->events.count &&
		    (!builder->fs || selection_add_pattern(builder->fs, *event, &found)))
			wire_string(&settings, FTRACE_CONFIG_FTRACE_EVENTS, *event);
	}
	// None of the defaults names a function, and reading the symbols takes time and memory.
	if (builder->events.count)
		wire_uint(&settings, FTRACE_CONFIG_SYMBOLIZE_KSYMS, true);
	add_source(config, FTRACE_SOURCE, 0, DATA_SOURCE_CONFIG_FTRACE_CONFIG, &settings);

	wire_uint(&settings, PROCESS_STATS_CONFIG_SCAN_ALL_PROCESSES_ON_START, !builder->only_pid);
	wire_uint(&settings, PROCESS_STATS_CONFIG_RECORD_THREAD_NAMES, true);
	add_source(config, "linux.process_stats", has_side_buffers,
		   DATA_SOURCE_CONFIG_PROCESS_STATS_CONFIG, &settings);
	add_source(config, "linux.system_info", has_side_buffers ? 2 : 0, 0, &settings);

	// The events tell only of changes, and some drivers send none.
	if (!builder->events.count &&
	    file_exists(AT_FDCWD, "/sys/devices/system/cpu/cpu0/cpufreq")) {
		wire_uint(&settings, SYS_STATS_CONFIG_CPUFREQ_PERIOD_MS, CPUFREQ_PERIOD_MS);
		add_source(config, "linux.sys_stats", 0, DATA_SOURCE_CONFIG_SYS_STATS_CONFIG,
			   &settings);
	}
}

static bool is_ftrace(struct span entry)
{
	AUTO_FREE char *name = wire_get_string(
		wire_get_bytes(entry, TRACE_CONFIG_DATA_SOURCE_CONFIG), DATA_SOURCE_CONFIG_NAME);
	return text_equal(name, FTRACE_SOURCE);
}

static void add_missing(const struct config_builder *builder, struct buffer *config)
{
	bool has_buffers = wire_get_bytes(builder->base, TRACE_CONFIG_BUFFERS).data;
	bool has_sources = false, has_ftrace = false;
	FOR_EACH_NUMBERED(entry, builder->base, TRACE_CONFIG_DATA_SOURCES) {
		has_sources = true;
		has_ftrace |= is_ftrace(entry->bytes);
	}
	bool has_side_buffers = builder->is_ring && !has_buffers && !has_sources;
	if (!has_buffers)
		add_buffer(config,
			   builder->buffer_kb ? builder->buffer_kb
					      : MIN(DEFAULT_BUFFER_KB,
						    default_buffer_limit() / 1024 / 8 / 4 * 4),
			   TRACE_CONFIG_BUFFER_CONFIG_RING_BUFFER);
	if (has_side_buffers) {
		add_buffer(config, NAMES_BUFFER_KB, TRACE_CONFIG_BUFFER_CONFIG_RING_BUFFER);
		add_buffer(config, ONCE_BUFFER_KB, TRACE_CONFIG_BUFFER_CONFIG_DISCARD);
	}
	if (!has_sources)
		add_usual_sources(builder, has_side_buffers, config);
	else if (!has_ftrace && (builder->events.count || builder->options || builder->preserve))
		add_source(config, FTRACE_SOURCE, 0, 0, &(struct buffer){ 0 });
}

// Programs write their markers to the top level, and older kernels graph functions only there.
static bool needs_top_level(struct span ftrace)
{
	FOR_EACH_FIELD(field, ftrace) {
		if (field->number == FTRACE_CONFIG_ATRACE_CATEGORIES ||
		    field->number == FTRACE_CONFIG_ATRACE_APPS)
			return true;
		if (field->number != FTRACE_CONFIG_FTRACE_EVENTS)
			continue;
		const char *filter;
		AUTO_FREE char *entry = span_to_text(field->bytes);
		AUTO_FREE char *pattern = selection_split_filter(entry, &filter);
		if (selection_matches(pattern, "ftrace", "print") ||
		    selection_matches(pattern, "ftrace", "bprint"))
			return true;
	}
	return wire_get_uint(ftrace, FTRACE_CONFIG_ENABLE_FUNCTION_GRAPH) ||
	       wire_get_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER);
}

static void add_settings(const struct config_builder *builder, bool is_first, struct buffer *ftrace)
{
	FOR_EACH(event, builder->events.items, is_first ? builder->events.count : 0)
		wire_string(ftrace, FTRACE_CONFIG_FTRACE_EVENTS, *event);
	if (is_first && builder->instance)
		wire_string(ftrace, FTRACE_CONFIG_INSTANCE_NAME, builder->instance);
	if (is_first && builder->preserve)
		wire_uint(ftrace, FTRACE_CONFIG_PRESERVE_FTRACE_BUFFER, true);
	if (builder->kernel_buffer_kb)
		wire_uint(ftrace, FTRACE_CONFIG_BUFFER_SIZE_KB, builder->kernel_buffer_kb);
	if (builder->only_pid) {
		wire_int(ftrace, FTRACE_CONFIG_TIDS_TO_TRACE, builder->only_pid);
		size_t begun = wire_begin(ftrace, FTRACE_CONFIG_TRACEFS_OPTIONS);
		wire_string(ftrace, FTRACE_CONFIG_TRACEFS_OPTION_NAME, "event-fork");
		wire_uint(ftrace, FTRACE_CONFIG_TRACEFS_OPTION_STATE,
			  FTRACE_CONFIG_TRACEFS_OPTION_STATE_ENABLED);
		wire_end(ftrace, begun);
	}
}

// Appends the fields of the source's new DataSourceConfig.
static int adapt_ftrace(const struct config_builder *builder, bool is_first, struct span source,
			struct buffer *out, struct strings *instances, struct failure *err)
{
	AUTO_FREE char *own_text = wire_get_string(source, DATA_SOURCE_CONFIG_LEGACY_CONFIG);
	AUTO_MESSAGE Pb__Options *own = NULL;
	if (options_parse(own_text, &own, err) < 0)
		return -EINVAL;
	AUTO(buffer_deinit) struct buffer options = { 0 };
	buffer_printf(&options, "%s\n%s\n", own_text, is_first ? or_empty(builder->options) : "");

	AUTO(buffer_deinit) struct buffer ftrace = { 0 };
	FOR_EACH_NUMBERED(part, source, DATA_SOURCE_CONFIG_FTRACE_CONFIG)
		buffer_append(&ftrace, part->bytes.data, part->bytes.size);
	add_settings(builder, is_first, &ftrace);

	AUTO_FREE char *instance = wire_get_string(span_of(&ftrace), FTRACE_CONFIG_INSTANCE_NAME);
	bool gets_own = !*instance && !own->has_own_instance && !needs_top_level(span_of(&ftrace));
	if (gets_own)
		buffer_printf(&options, "own_instance: true");
	if (instances && !*instance && (gets_own || own->own_instance)) {
		free(instance);
		instance = tracefs_new_instance_name();
		wire_string(&ftrace, FTRACE_CONFIG_INSTANCE_NAME, instance);
	}
	if (instances)
		strings_add(instances, instance);

	wire_copy_except(out, source,
			 (uint32_t[]){ DATA_SOURCE_CONFIG_FTRACE_CONFIG,
				       DATA_SOURCE_CONFIG_LEGACY_CONFIG, 0 });
	wire_span(out, DATA_SOURCE_CONFIG_FTRACE_CONFIG, span_of(&ftrace));
	wire_span(out, DATA_SOURCE_CONFIG_LEGACY_CONFIG, span_of(&options));
	return 0;
}

int config_builder_build(const struct config_builder *builder, struct buffer *out,
			 struct strings *instances, struct failure *err)
{
	static const uint32_t recorders_own[] = {
		TRACE_CONFIG_WRITE_INTO_FILE,	   TRACE_CONFIG_OUTPUT_PATH,
		TRACE_CONFIG_FILE_WRITE_PERIOD_MS, TRACE_CONFIG_MAX_FILE_SIZE_BYTES,
		TRACE_CONFIG_COMPRESSION_TYPE,	   TRACE_CONFIG_COMPRESSION,
		TRACE_CONFIG_DEFERRED_START,	   0,
	};
	AUTO(buffer_deinit) struct buffer draft = { 0 };
	wire_copy_except(&draft, builder->base, recorders_own);
	add_missing(builder, &draft);

	bool is_first = true;
	FOR_EACH_FIELD(field, span_of(&draft)) {
		if (field->number != TRACE_CONFIG_DATA_SOURCES || !is_ftrace(field->bytes)) {
			buffer_append(out, field->whole.data, field->whole.size);
			continue;
		}
		size_t entry = wire_begin(out, TRACE_CONFIG_DATA_SOURCES);
		wire_copy_except(out, field->bytes,
				 (uint32_t[]){ TRACE_CONFIG_DATA_SOURCE_CONFIG, 0 });
		size_t source = wire_begin(out, TRACE_CONFIG_DATA_SOURCE_CONFIG);
		if (adapt_ftrace(builder, is_first,
				 wire_get_bytes(field->bytes, TRACE_CONFIG_DATA_SOURCE_CONFIG), out,
				 instances, err) < 0)
			return -EINVAL;
		wire_end(out, source);
		wire_end(out, entry);
		is_first = false;
	}
	return 0;
}
