#include "config/trace_config.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/system.h"
#include "base/text.h"
#include "config/name_pattern.h"
#include "config/priority_boost.h"
#include "trace_numbers.h"
#include "wire/message.h"
#include "wire/reader.h"

enum {
	DAY_MS = 24 * 3600 * 1000,
	MAX_DAYS = 7,
	MAX_BUFFER_KB = (4 << 20) - 1,
	MAX_TRIGGERS = 1024,
	GUARDED_BUFFER_KB = 128 << 10, // the usual limit under enable_extra_guardrails
};

// The index of the first buffer of that name, or the number of buffers if there is none.
static size_t find_buffer(const Pb__TraceConfig *message, const char *name)
{
	size_t at = 0;
	while (at < message->n_buffers && !text_equal(or_empty(message->buffers[at]->name), name))
		at++;
	return at;
}

static int check_buffers(struct trace_config *config, struct failure *err)
{
	const Pb__TraceConfig *message = config->message;
	if (message->n_buffers > TRACE_CONFIG_MAX_BUFFERS)
		return refuse(err, "there may be %d buffers at most", TRACE_CONFIG_MAX_BUFFERS);
	for (size_t i = 0; i < message->n_buffers; i++) {
		const Pb__TraceConfig__BufferConfig *buffer = message->buffers[i];
		if (!buffer->size_kb || buffer->size_kb > MAX_BUFFER_KB)
			return refuse(err,
				      "size_kb of buffer %zu must be from 1 to %d, not %" PRIu32, i,
				      MAX_BUFFER_KB, buffer->size_kb);
		if (*or_empty(buffer->name) && find_buffer(message, buffer->name) != i)
			return refuse(err, "two buffers are named \"%.100s\"", buffer->name);
		config->buffer_bytes += (uint64_t)buffer->size_kb * 1024;
	}
	return 0;
}

static int choose_buffer(const Pb__TraceConfig *message, struct source_entry *source,
			 struct failure *err)
{
	AUTO_FREE char *name =
		wire_get_string(source->config, DATA_SOURCE_CONFIG_TARGET_BUFFER_NAME);
	uint64_t index = wire_get_uint(source->config, DATA_SOURCE_CONFIG_TARGET_BUFFER);
	if (*name) {
		size_t named = find_buffer(message, name);
		if (named == message->n_buffers)
			return refuse(err, "no buffer is named \"%.100s\"", name);
		if (index && index != named)
			return refuse(err, "target_buffer and target_buffer_name disagree");
		index = named;
	}
	if (!message->n_buffers)
		return refuse(err,
			      "there is no buffer; add one, as in: buffers { size_kb: 32768 }");
	if (index >= message->n_buffers)
		return refuse(err, "target_buffer is %" PRIu64 ", but the last buffer is %zu",
			      index, message->n_buffers - 1);
	source->buffer = (size_t)index;
	return 0;
}

static int check_source(struct trace_config *config, struct source_entry *source,
			struct failure *err)
{
	if (!wire_is_whole(source->config))
		return refuse(err, "its config is malformed");
	FOR_EACH(pattern, source->message->producer_name_regex_filter,
		 source->message->n_producer_name_regex_filter)
		if (name_pattern_check(*pattern, &config->pattern_work, err) < 0)
			return -EINVAL;
	return choose_buffer(config->message, source, err);
}

static int read_sources(struct trace_config *config, struct failure *err)
{
	const Pb__TraceConfig *message = config->message;
	if (message->n_data_sources > TRACE_CONFIG_MAX_SOURCES)
		return refuse(err, "there may be %d data sources at most",
			      TRACE_CONFIG_MAX_SOURCES);
	FOR_EACH(entry, message->data_sources, message->n_data_sources) {
		struct source_entry *source = APPEND(config->sources, config->source_count);
		source->message = *entry;
		source->config = message_span((*entry)->config);
		source->name = wire_get_string(source->config, DATA_SOURCE_CONFIG_NAME);
		if (check_source(config, source, err) < 0) {
			failure_add_context(err, "data source \"%.100s\"", source->name);
			return -EINVAL;
		}
	}
	return 0;
}

static int check_trigger_list(struct trace_config *config, struct failure *err)
{
	const Pb__TraceConfig__TriggerConfig *list = config->message->trigger_config;
	if (list->n_triggers > MAX_TRIGGERS)
		return refuse(err, "there may be %d triggers at most", MAX_TRIGGERS);
	FOR_EACH(trigger, list->triggers, list->n_triggers) {
		const char *name = or_empty((*trigger)->name);
		FOR_EACH(earlier, list->triggers, trigger - list->triggers)
			if (text_equal(or_empty((*earlier)->name), name))
				return refuse(err, "two triggers are named \"%.100s\"", name);
		if (name_pattern_check(or_empty((*trigger)->producer_name_regex),
				       &config->pattern_work, err) < 0)
			return -EINVAL;
	}
	return 0;
}

static int read_triggers(struct trace_config *config, uint32_t days, struct failure *err)
{
	const Pb__TraceConfig__TriggerConfig *list = config->message->trigger_config;
	if (!list || (!list->trigger_mode && !list->n_triggers))
		return 0;
	int mode = (int)list->trigger_mode;
	if (mode != TRACE_CONFIG_TRIGGER_CONFIG_START_TRACING &&
	    mode != TRACE_CONFIG_TRIGGER_CONFIG_STOP_TRACING &&
	    mode != TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT)
		return refuse(err,
			      "trigger_mode must be START_TRACING, STOP_TRACING or CLONE_SNAPSHOT");
	if (list->use_clone_snapshot_if_available &&
	    mode != TRACE_CONFIG_TRIGGER_CONFIG_STOP_TRACING)
		return refuse(err,
			      "use_clone_snapshot_if_available needs trigger_mode STOP_TRACING");
	if (!list->trigger_timeout_ms || (list->trigger_timeout_ms > days * DAY_MS &&
					  list->trigger_timeout_ms != TRIGGER_TIMEOUT_NEVER))
		return refuse(err, "triggers need a trigger_timeout_ms from 1 to %" PRIu32,
			      days * DAY_MS);
	if (config->message->duration_ms)
		return refuse(err, "triggers exclude duration_ms; use trigger_timeout_ms");
	if (mode != TRACE_CONFIG_TRIGGER_CONFIG_START_TRACING && config->message->write_into_file)
		return refuse(err, "stop and clone triggers exclude write_into_file");
	config->trigger_mode = list->use_clone_snapshot_if_available
				       ? TRACE_CONFIG_TRIGGER_CONFIG_CLONE_SNAPSHOT
				       : mode;
	return check_trigger_list(config, err);
}

static int check_guardrails(const struct trace_config *config, struct failure *err)
{
	const Pb__TraceConfig *message = config->message;
	const Pb__TraceConfig__GuardrailOverrides *own = message->guardrail_overrides;
	uint64_t limit_kb = MAX(own ? own->max_tracing_buffer_size_kb : 0, GUARDED_BUFFER_KB);
	if (message->enable_extra_guardrails && config->buffer_bytes > limit_kb * 1024)
		return refuse(err, "enable_extra_guardrails allows %" PRIu64 " KiB of buffers",
			      limit_kb);
	if (message->enable_extra_guardrails && message->deferred_start)
		return refuse(err, "enable_extra_guardrails excludes deferred_start");
	return 0;
}

static int read_filter(struct trace_config *config, struct failure *err)
{
	if (!config->message->trace_filter)
		return 0;
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	message_pack(config->message->trace_filter, &bytes);
	return trace_filter_create(&config->filter, span_of(&bytes), err);
}

int trace_config_init(struct trace_config *config, struct span bytes, struct failure *err)
{
	*config = (struct trace_config){ 0 };
	if (bytes.size > TRACE_CONFIG_MAX_SIZE)
		return refuse(err, "in binary form the config has %zu bytes; the limit is %d KiB",
			      bytes.size, TRACE_CONFIG_MAX_SIZE >> 10);
	buffer_append(&config->bytes, bytes.data, bytes.size);
	const Pb__TraceConfig *message = config->message =
		pb__trace_config__unpack(NULL, bytes.size, bytes.data);
	if (!message)
		return refuse(err, "the config is not a valid TraceConfig");

	uint32_t days = message->enable_extra_guardrails ? 1 : MAX_DAYS;
	if (message->duration_ms > days * DAY_MS)
		return refuse(err, "duration_ms may be %" PRIu32 " at most", days * DAY_MS);
	if (check_buffers(config, err) < 0 || read_sources(config, err) < 0 ||
	    read_triggers(config, days, err) < 0 || read_filter(config, err) < 0 ||
	    priority_boost_check(message->priority_boost, err) < 0)
		return -EINVAL;
	return check_guardrails(config, err);
}

void trace_config_deinit(struct trace_config *config)
{
	FOR_EACH(source, config->sources, config->source_count)
		free(source->name);
	free(config->sources);
	trace_filter_release(config->filter);
	message_free(config->message);
	buffer_deinit(&config->bytes);
	*config = (struct trace_config){ 0 };
}

struct compression trace_config_compression(struct span bytes)
{
	struct span codecs = wire_get_bytes(bytes, TRACE_CONFIG_COMPRESSION);
	struct span zstd = wire_get_bytes(codecs, TRACE_CONFIG_COMPRESSION_CONFIG_ZSTD);
	bool takes_deflate = wire_get_bytes(codecs, TRACE_CONFIG_COMPRESSION_CONFIG_DEFLATE).data ||
			     wire_get_uint(bytes, TRACE_CONFIG_COMPRESSION_TYPE) ==
				     TRACE_CONFIG_COMPRESSION_TYPE_DEFLATE;
	const struct compression with_zstd = {
		CODEC_ZSTD, (int32_t)wire_get_uint(zstd, TRACE_CONFIG_COMPRESSION_CONFIG_ZSTD_LEVEL)
	};
	struct failure ignored;
	if (zstd.data && (!takes_deflate || compression_prepare(with_zstd, &ignored) == 0))
		return with_zstd;
	return (struct compression){ .codec = takes_deflate ? CODEC_DEFLATE : CODEC_NONE };
}

const Pb__TraceConfig__BuiltinDataSource *trace_config_builtins(const struct trace_config *config)
{
	static const Pb__TraceConfig__BuiltinDataSource none =
		PB__TRACE_CONFIG__BUILTIN_DATA_SOURCE__INIT;
	return config->message->builtin_data_sources ? config->message->builtin_data_sources
						     : &none;
}

bool trace_config_has_source(const struct trace_config *config, const char *name)
{
	FOR_EACH(source, config->sources, config->source_count)
		if (text_equal(source->name, name))
			return true;
	return false;
}

// Perfetto calls the machine that the service runs on "host". We have producers on no other.
bool source_entry_wants_this_machine(const struct source_entry *source)
{
	const Pb__TraceConfig__DataSource *entry = source->message;
	FOR_EACH(machine, entry->machine_name_filter, entry->n_machine_name_filter)
		if (text_equal(*machine, "host"))
			return true;
	return !entry->n_machine_name_filter;
}

bool source_entry_wants(const struct source_entry *source, const char *producer_name)
{
	const Pb__TraceConfig__DataSource *entry = source->message;
	if (!source_entry_wants_this_machine(source))
		return false;
	FOR_EACH(name, entry->producer_name_filter, entry->n_producer_name_filter)
		if (text_equal(*name, producer_name))
			return true;
	FOR_EACH(pattern, entry->producer_name_regex_filter, entry->n_producer_name_regex_filter)
		if (name_pattern_matches(*pattern, producer_name))
			return true;
	return !entry->n_producer_name_filter && !entry->n_producer_name_regex_filter;
}

uint64_t default_buffer_limit(void)
{
	return system_memory_bytes() / 2;
}

bool trace_config_source_has_only_names(const char *source)
{
	return text_equal(source, "linux.process_stats") || text_equal(source, "linux.system_info");
}

bool trace_config_buffer_has_events(const struct trace_config *config, size_t index)
{
	FOR_EACH(source, config->sources, config->source_count) {
		if (source->buffer == index && !trace_config_source_has_only_names(source->name))
			return true;
	}
	return false;
}
