#include "cli/perfetto/config.h"

#include "base/cleanup.h"
#include "base/random.h"
#include "base/text.h"
#include "config/config_file.h"
#include "config/trace_config.h"
#include "recorder/config_builder.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

// Perfetto's numbers for the fields that only its client acts on.
enum {
	INCIDENT_REPORT_CONFIG = 25,
	ANDROID_REPORT_CONFIG = 34,
	REPORT_PACKAGE = 1, // in both
	START_DELAY = 35,
	MIN_DELAY_MS = 1,
	MAX_DELAY_MS = 2,
};

enum {
	FLUSH_PERIOD_MS = 30000,
	DISK_PERIOD_MS = 1000,
};

struct unit {
	const char *name;
	uint32_t factor;
};

static const struct unit milliseconds[] = {
	{ "ms", 1 }, { "s", 1000 }, { "m", 60000 }, { "h", 3600000 }, { NULL, 0 },
};
static const struct unit kibibytes[] = {
	{ "kb", 1 },	   { "k", 1 },	     { "mb", 1 << 10 }, { "m", 1 << 10 },
	{ "gb", 1 << 20 }, { "g", 1 << 20 }, { NULL, 0 },
};

static bool parse_amount(const char *text, const struct unit *units, uint32_t *amount)
{
	*amount = 0;
	if (!*text || text_equal(text, "0"))
		return true;
	size_t digits = strspn(text, TEXT_DIGITS);
	uint64_t count = text_leading_u64(text);
	for (; digits && units->name; units++) {
		if (text_equal(text + digits, units->name) && count <= UINT32_MAX / units->factor) {
			*amount = (uint32_t)count * units->factor;
			return true;
		}
	}
	return false;
}

// Some categories bring a data source of their own.
static void add_categories(const struct perfetto_options *options, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer ftrace = { 0 };
	AUTO(buffer_deinit) struct buffer other = { 0 };
	const char *hypervisor = NULL;
	FOR_EACH(name, options->categories.items, options->categories.count) {
		if (text_equal(*name, "hyp") || text_equal(*name, "hypervisor"))
			hypervisor = *name;
		else
			wire_string(&ftrace,
				    strchr(*name, '/') ? FTRACE_CONFIG_FTRACE_EVENTS
						       : FTRACE_CONFIG_ATRACE_CATEGORIES,
				    *name);
		if (text_equal(*name, "gfx"))
			config_builder_add_source(out, "android.surfaceflinger.frametimeline", 0, 0,
						  NO_BYTES);
		if (!text_equal(*name, "disk"))
			continue;
		wire_uint(&other, SYS_STATS_CONFIG_DISKSTAT_PERIOD_MS, DISK_PERIOD_MS);
		config_builder_add_source(out, "linux.sys_stats", 0,
					  DATA_SOURCE_CONFIG_SYS_STATS_CONFIG, span_of(&other));
		other.size = 0;
	}
	FOR_EACH(app, options->apps.items, options->apps.count)
		wire_string(&ftrace, FTRACE_CONFIG_ATRACE_APPS, *app);
	if (ftrace.size) {
		wire_uint(&ftrace, FTRACE_CONFIG_SYMBOLIZE_KSYMS, true);
		config_builder_add_source(out, FTRACE_SOURCE, 0, DATA_SOURCE_CONFIG_FTRACE_CONFIG,
					  span_of(&ftrace));
	}
	if (hypervisor) {
		AUTO_FREE char *events = xasprintf("%s/*", hypervisor);
		wire_string(&other, FTRACE_CONFIG_FTRACE_EVENTS, events);
		wire_string(&other, FTRACE_CONFIG_INSTANCE_NAME, hypervisor);
		config_builder_add_source(out, FTRACE_SOURCE, 0, DATA_SOURCE_CONFIG_FTRACE_CONFIG,
					  span_of(&other));
	}
}

// Makes a config from --time, --buffer, --size, --app and the categories, which Perfetto calls the
// light options.
static int make_light(const struct perfetto_options *options, struct buffer *out,
		      struct failure *err)
{
	uint32_t duration_ms, buffer_kb, file_kb;
	if (!parse_amount(options->time ? options->time : "10s", milliseconds, &duration_ms))
		return refuse(err, "--time needs a whole number with ms, s, m or h");
	if (!parse_amount(options->buffer_size ? options->buffer_size : "32mb", kibibytes,
			  &buffer_kb) ||
	    !parse_amount(or_empty(options->file_size), kibibytes, &file_kb))
		return refuse(err, "--buffer and --size need a whole number with kb, mb or gb");
	size_t begun = wire_begin(out, TRACE_CONFIG_BUFFERS);
	wire_uint(out, TRACE_CONFIG_BUFFER_CONFIG_SIZE_KB, buffer_kb);
	wire_end(out, begun);
	wire_uint(out, TRACE_CONFIG_DURATION_MS, duration_ms);
	wire_uint(out, TRACE_CONFIG_MAX_FILE_SIZE_BYTES, (uint64_t)file_kb * 1024);
	wire_uint(out, TRACE_CONFIG_FLUSH_PERIOD_MS, FLUSH_PERIOD_MS);
	if (file_kb)
		wire_uint(out, TRACE_CONFIG_WRITE_INTO_FILE, true);
	add_categories(options, out);
	config_builder_add_source(out, "linux.process_stats", 0, 0, NO_BYTES);
	config_builder_add_source(out, "linux.system_info", 0, 0, NO_BYTES);
	return 0;
}

static int read_file(const struct perfetto_options *options, struct buffer *out,
		     struct failure *err)
{
	if (text_equal(options->config_path, ":test")) {
		char *events[] = { "sched/sched_switch", "power/cpu_idle", "power/cpu_frequency",
				   "power/gpu_frequency" };
		const struct perfetto_options test = {
			.time = "2s", .categories = { events, ARRAY_SIZE(events) }
		};
		return make_light(&test, out, err);
	}
	AUTO(config_file_deinit) struct config_file file = { 0 };
	if (config_file_read(&file, options->config_path, err) < 0 ||
	    config_file_to_trace_config(&file, out, err) < 0)
		return -EINVAL;
	if (!options->is_text && !span_equal(span_of(out), span_of(&file.content)))
		return refuse(err, "%s is a text config; add --txt", file.name);
	return 0;
}

int perfetto_config_make(const struct perfetto_options *options, struct buffer *out,
			 struct failure *err)
{
	AUTO(buffer_deinit) struct buffer given = { 0 };
	int result = options->config_path ? read_file(options, &given, err)
					  : make_light(options, &given, err);
	if (result < 0)
		return result;
	struct span config = span_of(&given), delay = wire_get_bytes(config, START_DELAY);
	if (wire_get_bytes(wire_get_bytes(config, INCIDENT_REPORT_CONFIG), REPORT_PACKAGE).size ||
	    wire_get_bytes(wire_get_bytes(config, ANDROID_REPORT_CONFIG), REPORT_PACKAGE).size)
		return refuse(err, "incident_report_config and android_report_config need "
				   "Android's framework; use Android's own perfetto");
	if (delay.size &&
	    wire_get_uint_or(delay, MIN_DELAY_MS, UINT64_MAX) > wire_get_uint(delay, MAX_DELAY_MS))
		return refuse(err, "cmd_trace_start_delay needs min_delay_ms and a max_delay_ms "
				   "that is no less");
	// Perfetto's client keeps enable_extra_guardrails only for an upload, which ours never
	// makes.
	wire_copy_except(out, config, (uint32_t[]){ TRACE_CONFIG_ENABLE_EXTRA_GUARDRAILS, 0 });
	buffer_append(out, options->config_fields.data, options->config_fields.size);
	return 0;
}

uint32_t perfetto_config_delay_ms(struct span config)
{
	struct span delay = wire_get_bytes(config, START_DELAY);
	uint32_t least = (uint32_t)wire_get_uint(delay, MIN_DELAY_MS);
	uint32_t most = (uint32_t)wire_get_uint(delay, MAX_DELAY_MS);
	uint64_t choice;
	random_fill(&choice, sizeof(choice));
	return least + (uint32_t)(choice % ((uint64_t)(most - least) + 1));
}
