#include "inspect/info.h"

#include <inttypes.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	JSON_VERSION = 1,
	MAX_KEPT_BYTES = 16 << 20,
	MAX_LISTED = 1024, // data sources, and causes
};

static const struct fact {
	uint32_t number;
	const char *key, *heading; // without a heading, it is only in JSON
} facts[] = {
	{ IDENTITY_HOST_NAME, "host_name", "Host" },
	{ IDENTITY_DEVICE_ID, "device_id", "Device" },
	{ IDENTITY_BOOT_ID, "boot_id", "Boot" },
	{ IDENTITY_OS_NAME, "os_name", "OS" },
	{ IDENTITY_OS_BUILD, "os_build", "Build" },
	{ IDENTITY_KERNEL_RELEASE, "kernel_release", "Kernel" },
	{ IDENTITY_ARCHITECTURE, "architecture", "Machine" },
	{ IDENTITY_TRACEFERRY_VERSION, "traceferry_version", "Version" },
	{ IDENTITY_SESSION, "session", "Session" },
	{ IDENTITY_FILE_NUMBER, "file_number", "Number" },
	{ IDENTITY_WALL_TIME_NS, "wall_time_ns", NULL },
	{ IDENTITY_BOOT_TIME_NS, "boot_time_ns", NULL },
	{ IDENTITY_TRIGGER, "trigger", "Trigger" },
	{ IDENTITY_WITHHELD_SNAPSHOTS, "withheld_snapshots", "Withheld" },
};

static void infer(struct trace_info *info, uint32_t number, struct span text)
{
	if (text.size && !wire_get_bytes(span_of(&info->inferred), number).data)
		wire_span(&info->inferred, number, text);
}

static void add_config(struct trace_info *info, struct span config)
{
	infer(info, IDENTITY_SESSION, wire_get_bytes(config, TRACE_CONFIG_UNIQUE_SESSION_NAME));
	FOR_EACH_NUMBERED(entry, config, TRACE_CONFIG_DATA_SOURCES) {
		AUTO_FREE char *name = wire_get_string(
			wire_get_bytes(entry->bytes, TRACE_CONFIG_DATA_SOURCE_CONFIG),
			DATA_SOURCE_CONFIG_NAME);
		if (info->sources.count < MAX_LISTED && !strings_contain(&info->sources, name))
			strings_add(&info->sources, name);
	}
}

static void add_system(struct trace_info *info, struct span system)
{
	struct span names = wire_get_bytes(system, SYSTEM_INFO_UTSNAME);
	infer(info, IDENTITY_KERNEL_RELEASE, wire_get_bytes(names, UTSNAME_RELEASE));
	infer(info, IDENTITY_ARCHITECTURE, wire_get_bytes(names, UTSNAME_MACHINE));
	infer(info, IDENTITY_BOOT_ID, wire_get_bytes(system, SYSTEM_INFO_BOOT_ID));
	infer(info, IDENTITY_OS_BUILD,
	      wire_get_bytes(system, SYSTEM_INFO_ANDROID_BUILD_FINGERPRINT));
}

static void add_clocks(struct trace_info *info, struct span snapshot)
{
	if (wire_get_uint(span_of(&info->inferred), IDENTITY_WALL_TIME_NS))
		return;
	FOR_EACH_NUMBERED(clock, snapshot, CLOCK_SNAPSHOT_CLOCKS) {
		uint64_t id = wire_get_uint(clock->bytes, CLOCK_SNAPSHOT_CLOCK_CLOCK_ID);
		if (id == BUILTIN_CLOCK_REALTIME || id == BUILTIN_CLOCK_BOOTTIME)
			wire_uint(&info->inferred,
				  id == BUILTIN_CLOCK_REALTIME ? IDENTITY_WALL_TIME_NS
							       : IDENTITY_BOOT_TIME_NS,
				  wire_get_uint(clock->bytes, CLOCK_SNAPSHOT_CLOCK_TIMESTAMP));
	}
}

static void add_cause(struct trace_info *info, struct span cause)
{
	AUTO_FREE char *text = wire_get_string(cause, TRIGGER_CAUSE_TEXT);
	if (*text && info->causes.count < MAX_LISTED)
		strings_add(&info->causes, text);
}

static bool add_packet(struct packet_sink *sink, const struct span *pieces, size_t count)
{
	struct trace_info *info = (struct trace_info *)sink;
	info->packet.size = 0;
	buffer_append_spans(&info->packet, pieces, count);
	struct span packet = span_of(&info->packet);
	account_add(&info->account, packet);
	// Upstream's service lets any producer write our fields, but never on its own sequence.
	bool is_of_service = wire_get_uint(packet, TRACE_PACKET_TRUSTED_PACKET_SEQUENCE_ID) <=
			     SERVICE_SEQUENCE_ID;
	bool is_of_first_machine = !wire_get_uint(packet, TRACE_PACKET_MACHINE_ID);
	FOR_EACH_FIELD(field, packet) {
		if (field->number == TRACE_PACKET_IDENTITY && is_of_service &&
		    info->identities.size < MAX_KEPT_BYTES)
			wire_span(&info->identities, TRACE_PACKET_IDENTITY, field->bytes);
		if (field->number == TRACE_PACKET_TRIGGER && is_of_service)
			add_cause(info, wire_get_bytes(field->bytes, TRIGGER_CAUSE));
		if (field->number == TRACE_PACKET_TRACE_CONFIG)
			add_config(info, field->bytes);
		if (!is_of_first_machine || info->inferred.size > MAX_KEPT_BYTES)
			continue;
		if (field->number == TRACE_PACKET_SYSTEM_INFO)
			add_system(info, field->bytes);
		else if (field->number == TRACE_PACKET_CLOCK_SNAPSHOT && is_of_service)
			add_clocks(info, field->bytes);
		else if (field->number == TRACE_PACKET_CLONE_SNAPSHOT_TRIGGER)
			infer(info, IDENTITY_TRIGGER,
			      wire_get_bytes(field->bytes, TRIGGER_TRIGGER_NAME));
	}
	return true;
}

void trace_info_init(struct trace_info *info)
{
	*info = (struct trace_info){ .sink.write = add_packet };
}

void trace_info_deinit(struct trace_info *info)
{
	account_deinit(&info->account);
	buffer_deinit(&info->identities);
	buffer_deinit(&info->inferred);
	strings_deinit(&info->sources);
	strings_deinit(&info->causes);
	buffer_deinit(&info->packet);
}

static bool has_field(struct span message, const struct wire_field *wanted)
{
	FOR_EACH_NUMBERED(field, message, wanted->number)
		if (span_equal(field->whole, wanted->whole))
			return true;
	return false;
}

// Appends the fields on which all of the trace's files agree, and returns the number of files.
static size_t find_common(const struct trace_info *info, struct buffer *common)
{
	struct span all = span_of(&info->identities);
	struct span last =
		all.size ? wire_get_bytes(all, TRACE_PACKET_IDENTITY) : span_of(&info->inferred);
	FOR_EACH_FIELD(field, last) {
		bool is_common = true;
		FOR_EACH_FIELD(other, all)
			is_common = is_common && has_field(other->bytes, field);
		if (is_common)
			buffer_append(common, field->whole.data, field->whole.size);
	}
	size_t count = 0;
	FOR_EACH_FIELD(identity, all)
		count++;
	return count;
}

// Its number is 0 if the identity lacks it.
static struct wire_field find_fact(struct span identity, uint32_t number)
{
	FOR_EACH_NUMBERED(field, identity, number)
		return *field;
	return (struct wire_field){ 0 };
}

// As in RFC 3339; empty if it is not known.
static struct phrase date_of(struct span identity)
{
	struct phrase date = { "" };
	struct wire_field wall = find_fact(identity, IDENTITY_WALL_TIME_NS);
	time_t seconds = (time_t)(wall.value / NS_PER_S);
	struct tm utc;
	if (wall.number && gmtime_r(&seconds, &utc))
		strftime(date.text, sizeof(date.text), "%Y-%m-%dT%H:%M:%SZ", &utc);
	return date;
}

static void write_identity_text(struct span identity, struct buffer *out)
{
	FOR_EACH(fact, facts, ARRAY_SIZE(facts)) {
		struct wire_field field = find_fact(identity, fact->number);
		if (!field.number || !fact->heading)
			continue;
		AUTO_FREE char *text = field.type == WIRE_DELIMITED
					       ? span_to_text(field.bytes)
					       : xasprintf("%" PRIu64, field.value);
		text_append_line(out, "%-10s%s", fact->heading, text);
	}
	if (*date_of(identity).text)
		text_append_line(out, "%-10s%s", "Begun", date_of(identity).text);
	FOR_EACH_NUMBERED(label, identity, IDENTITY_LABEL) {
		AUTO_FREE char *key = wire_get_string(label->bytes, IDENTITY_LABEL_KEY);
		AUTO_FREE char *value = wire_get_string(label->bytes, IDENTITY_LABEL_VALUE);
		text_append_line(out, "%-10s%s=%s", "Label", key, value);
	}
}

void trace_info_write_text(const struct trace_info *info, const char *path,
			   const struct verdict *verdict, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer common = { 0 };
	size_t files = find_common(info, &common);
	text_append_line(out, "%-10s%s", "File", path);
	if (files > 1)
		text_append_line(out, "%-10s%zu files, which have this in common", "Merged", files);
	write_identity_text(span_of(&common), out);
	FOR_EACH(cause, info->causes.items, info->causes.count)
		text_append_line(out, "%-10s%s", "Cause", *cause);
	AUTO_FREE char *sources = strings_join(&info->sources, ", ");
	text_append_line(out, "%-10s%s", "Sources", *sources ? sources : "not known");
	text_append_line(out, "%-10s%s", "Events",
			 units_count(account_events(&info->account)).text);
	buffer_printf(out, "%-10s", "Lost");
	verdict_write_text(verdict, "          ", out);
}

static void write_identity_json(struct span identity, struct buffer *out)
{
	FOR_EACH(fact, facts, ARRAY_SIZE(facts)) {
		struct wire_field field = find_fact(identity, fact->number);
		AUTO_FREE char *text = field.bytes.data ? span_to_text(field.bytes) : NULL;
		if (field.number && !text)
			json_uint(out, fact->key, field.value);
		else
			json_string(out, fact->key, text);
	}
	struct phrase date = date_of(identity);
	json_string(out, "wall_time", *date.text ? date.text : NULL);
	json_open(out, "labels", '{');
	FOR_EACH_NUMBERED(label, identity, IDENTITY_LABEL) {
		struct span key = wire_get_bytes(label->bytes, IDENTITY_LABEL_KEY);
		AUTO_FREE uint8_t *escaped = xcalloc(JSON_MAX_ESCAPE_SIZE, key.size + 1);
		json_escape(escaped, key);
		AUTO_FREE char *value = wire_get_string(label->bytes, IDENTITY_LABEL_VALUE);
		json_string(out, (const char *)escaped, value);
	}
	json_close(out, '}');
}

void trace_info_write_json(const struct trace_info *info, const char *path,
			   const struct verdict *verdict, struct buffer *out)
{
	AUTO(buffer_deinit) struct buffer common = { 0 };
	size_t files = find_common(info, &common);
	json_open(out, NULL, '{');
	json_uint(out, "version", JSON_VERSION);
	json_string(out, "path", path);
	write_identity_json(span_of(&common), out);
	if (files > 1) {
		json_open(out, "merged", '[');
		FOR_EACH_FIELD(identity, span_of(&info->identities)) {
			json_open(out, NULL, '{');
			write_identity_json(identity->bytes, out);
			json_close(out, '}');
		}
		json_close(out, ']');
	}
	json_strings(out, "causes", &info->causes);
	json_strings(out, "data_sources", &info->sources);
	json_uint(out, "events", account_events(&info->account));
	json_open(out, "loss", '{');
	verdict_write_json(verdict, out);
	json_close(out, '}');
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
