#include "config/unhonoured.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "data_source.pb-c.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/schema.h"

enum {
	// A binary config can hold tens of thousands of unknown fields.
	MAX_FINDINGS = 1000,
	STATSD_LOGGING_DISABLED = 2,
};

// Fields that the .proto files leave out, and that need no action.
static const char *const harmless[] = {
	// Labels, which stay in the trace's copy of the config.
	"statsd_metadata",
	"trace_attributes",
	// The producer opens the files of a sampled process itself, and waits for nobody.
	"remote_descriptor_timeout_ms",
	// Perfetto no longer acts on these either.
	"allow_user_build_tracing",
	"max_upload_per_day_bytes",
	// We give their effect anyway. Our service's machine is the only one that it has.
	"disable_extension_descriptors",
	"trace_all_machines",
};

// Our data sources, each with the field of DataSourceConfig that holds its settings. Those that
// take an ftrace_config or a perf_event_config also take a legacy_config.
static const struct own_source {
	const char *name;
	uint32_t settings;
} own_sources[] = {
	{ "android.log", DATA_SOURCE_CONFIG_ANDROID_LOG_CONFIG },
	{ "android.packages_list", DATA_SOURCE_CONFIG_PACKAGES_LIST_CONFIG },
	{ "android.system_property", DATA_SOURCE_CONFIG_ANDROID_SYSTEM_PROPERTY_CONFIG },
	{ "linux.frozen_ftrace", DATA_SOURCE_CONFIG_FROZEN_FTRACE_CONFIG },
	{ "linux.ftrace", DATA_SOURCE_CONFIG_FTRACE_CONFIG },
	{ "linux.inode_file_map", DATA_SOURCE_CONFIG_INODE_FILE_CONFIG },
	{ "linux.perf", DATA_SOURCE_CONFIG_PERF_EVENT_CONFIG },
	{ "linux.process_stats", DATA_SOURCE_CONFIG_PROCESS_STATS_CONFIG },
	{ "linux.sys_stats", DATA_SOURCE_CONFIG_SYS_STATS_CONFIG },
	{ "linux.sysfs_power", 0 },
	{ "linux.systemd_journald", DATA_SOURCE_CONFIG_JOURNALD_CONFIG },
	{ "linux.system_info", DATA_SOURCE_CONFIG_SYSTEM_INFO_CONFIG },
	{ "traceferry.libraries", DATA_SOURCE_CONFIG_FTRACE_CONFIG },
};

// A message in the config.
struct place {
	const struct schema_type *type;
	const ProtobufCMessageDescriptor *honoured; // NULL if no field is
	const char *path;			    // "", or ends with a dot
	const char *suffix;			    // ends each sentence
	struct strings *findings;
};

static void add_finding(const struct place *place, const char *field_name, const char *reason)
{
	struct strings *findings = place->findings;
	AUTO_FREE char *sentence = xasprintf("traceferry ignores %s%s%s%s", place->path, field_name,
					     place->suffix, reason);
	if (findings->count < MAX_FINDINGS && !strings_contain(findings, sentence))
		strings_add(findings, sentence);
}

static bool needs_action(const struct wire_field *field, const char *name)
{
	if (!field->value && field->type != WIRE_DELIMITED)
		return false;
	if (text_equal(name, "statsd_logging"))
		return field->value != STATSD_LOGGING_DISABLED;
	FOR_EACH(entry, harmless, ARRAY_SIZE(harmless))
		if (text_equal(*entry, name))
			return false;
	return true;
}

static void check_field(const struct place *place, const struct wire_field *field)
{
	const struct schema_member *member = schema_member_numbered(place->type, field->number);
	if (!member) {
		AUTO_FREE char *number = xasprintf("%" PRIu32, field->number);
		add_finding(place, number, ": it knows no field of that number");
		return;
	}
	const ProtobufCFieldDescriptor *honoured = NULL;
	if (place->honoured)
		honoured = protobuf_c_message_descriptor_get_field(place->honoured, field->number);
	if (!honoured) {
		if (needs_action(field, member->name))
			add_finding(place, member->name, "");
		return;
	}

	if (honoured->type != PROTOBUF_C_TYPE_MESSAGE)
		return;
	AUTO_FREE char *path = xasprintf("%s%s.", place->path, member->name);
	const struct place inner = { schema_type_of(member), honoured->descriptor, path,
				     place->suffix, place->findings };
	FOR_EACH_FIELD(part, field->bytes)
		check_field(&inner, part);
}

// Whether a field of DataSourceConfig is for the service to act on, whoever the producer is.
static bool is_for_service(uint32_t number, const struct schema_member *member)
{
	switch (number) {
	// These are the service's messages to the producer, so it replaces what a config says.
	case DATA_SOURCE_CONFIG_TRACE_DURATION_MS:
	case DATA_SOURCE_CONFIG_TRACING_SESSION_ID:
	case DATA_SOURCE_CONFIG_ENABLE_EXTRA_GUARDRAILS:
	case DATA_SOURCE_CONFIG_STOP_TIMEOUT_MS:
	case DATA_SOURCE_CONFIG_SESSION_INITIATOR:
	case DATA_SOURCE_CONFIG_PREFER_SUSPEND_CLOCK_FOR_DURATION:
		return true;
	default:
		return member && text_equal(member->name, "protovm_config");
	}
}

// Whether a field of DataSourceConfig holds settings that only another data source reads.
static bool is_for_other_source(uint32_t number, const struct own_source *own)
{
	if (number == DATA_SOURCE_CONFIG_LEGACY_CONFIG)
		return own->settings != DATA_SOURCE_CONFIG_FTRACE_CONFIG &&
		       own->settings != DATA_SOURCE_CONFIG_PERF_EVENT_CONFIG;
	FOR_EACH(other, own_sources, ARRAY_SIZE(own_sources))
		if (other->settings == number)
			return number != own->settings;
	return false;
}

static void check_source(const struct source_entry *source, struct strings *findings)
{
	const struct own_source *own = NULL;
	FOR_EACH(entry, own_sources, ARRAY_SIZE(own_sources))
		if (text_equal(entry->name, source->name))
			own = entry;

	AUTO_FREE char *suffix = xasprintf(" in the data source \"%.100s\"", source->name);
	struct place place = { schema_find("DataSourceConfig"), NULL, "", suffix, findings };
	if (!source_entry_wants_this_machine(source))
		add_finding(&place, "the machines of machine_name_filter",
			    ": its service has only \"host\", so that source records nothing");
	FOR_EACH_FIELD(field, source->config) {
		uint32_t number = field->number;
		if (is_for_service(number, schema_member_numbered(place.type, number)) ||
		    (own && is_for_other_source(number, own)))
			place.honoured = NULL;
		else if (own)
			place.honoured = &pb__data_source_config__descriptor;
		else
			continue;
		check_field(&place, field);
	}
}

void unhonoured_fields(const struct trace_config *config, struct span given,
		       struct strings *findings)
{
	const struct place place = { schema_find("TraceConfig"), &pb__trace_config__descriptor, "",
				     "", findings };
	FOR_EACH_FIELD(field, given)
		check_field(&place, field);
	FOR_EACH(source, config->sources, config->source_count)
		check_source(source, findings);
}

void unhonoured_log(const struct trace_config *config, struct span given, const char *subject)
{
	AUTO(strings_deinit) struct strings findings = { 0 };
	unhonoured_fields(config, given, &findings);
	FOR_EACH(finding, findings.items, findings.count)
		log_warning("%s: %s", subject, *finding);
}
