#include "convert/ctf/metadata.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "base/string_table.h"
#include "base/text.h"
#include "convert/ctf/boots.h"
#include "convert/ctf/lttng.h"

enum {
	MAX_NAME = 255
};

// Readers print these strings as they are, so every byte that is not printable ASCII is written as
// the visible text \xNN, as are quotes and backslashes.
static void write_quoted(struct buffer *out, const char *text)
{
	buffer_append(out, "\"", 1);
	for (const char *at = text; *at && at - text < MAX_NAME; at++) {
		uint8_t byte = (uint8_t)*at;
		if (byte < ' ' || byte >= 0x7f || byte == '"' || byte == '\\')
			buffer_printf(out, "\\\\x%02x", byte);
		else
			buffer_append(out, at, 1);
	}
	buffer_append(out, "\"", 1);
}

// The names that the members of one structure have.
struct member_names {
	struct string_table taken;
	struct map last_suffix; // by a name's number; spares trying the same suffixes again
};

static void member_names_deinit(struct member_names *names)
{
	string_table_deinit(&names->taken);
	map_deinit(&names->last_suffix);
}

// Returns a name of letters, digits and underscores that no other member has: `wanted`, or else
// wanted_2, wanted_3 and so on. A member without a name is named by its position. The caller frees
// the result.
static char *unique_name(struct member_names *names, struct span wanted, size_t position)
{
	wanted.size = MIN(wanted.size, MAX_NAME);
	AUTO_FREE char *base = wanted.size ? span_to_text(wanted) : xasprintf("%zu", position);
	for (char *at = base; *at; at++)
		if (!strchr(TEXT_IDENTIFIER, *at))
			*at = '_';

	size_t count_before = names->taken.count;
	size_t number = string_table_add(&names->taken, span_of_text(base));
	uint64_t suffix = MAX(map_get(&names->last_suffix, number), 1);
	char *name = NULL;
	if (number > count_before) {
		if (*base)
			return TAKE_PTR(base);
		name = xstrdup("unnamed"); // `wanted` starts with a NUL
	}
	while (!name || string_table_find(&names->taken, span_of_text(name))) {
		free(name);
		name = xasprintf("%s_%" PRIu64, base, ++suffix);
	}
	map_set(&names->last_suffix, number, suffix);
	string_table_add(&names->taken, span_of_text(name));
	return name;
}

static void declare_struct(struct buffer *out, struct ctf_fields fields, int depth);

static void declare_type(struct buffer *out, struct value *all, const struct value *value,
			 int depth)
{
	if (value->kind == VALUE_TEXT) {
		buffer_printf(out, "string");
	} else if (value->kind == VALUE_REAL) {
		buffer_printf(out, "f64");
	} else if (value->kind == VALUE_STRUCT) {
		declare_struct(out, (struct ctf_fields){ all + value->first, all, value->count },
			       depth);
	} else if (value->kind == VALUE_LIST) {
		// A list within a list needs a field for its length, so it is wrapped in a
		// structure.
		struct value inner = *value;
		inner.name = span_of_text("items");
		declare_struct(out, (struct ctf_fields){ &inner, all, 1 }, depth);
	} else if (value->kind == VALUE_SIGNED) {
		buffer_printf(out, "s%d", 8 * value->size);
	} else if (value->kind == VALUE_ADDRESS) {
		buffer_printf(out, "x%d", 8 * value->size);
	} else {
		buffer_printf(out, "u%d", 8 * value->size);
	}
}

// Each name is written after an underscore, which readers remove. That lets a keyword be a name.
static void declare_field(struct buffer *out, struct member_names *names, struct value *all,
			  const struct value *value, size_t position, int depth)
{
	AUTO_FREE char *name = unique_name(names, value->name, position);
	buffer_printf(out, "%*s", 2 * depth, "");
	if (value->kind != VALUE_LIST) {
		declare_type(out, all, value, depth);
		buffer_printf(out, " _%s;\n", name);
		return;
	}
	AUTO_FREE char *wanted = xasprintf("_%s_length", name);
	AUTO_FREE char *length = NULL;
	if (!value->is_fixed) {
		length = unique_name(names, span_of_text(wanted), position);
		buffer_printf(out, "u32 _%s;\n%*s", length, 2 * depth, "");
	}
	struct value element = { .kind = value->element_kind ? value->element_kind : VALUE_UNSIGNED,
				 .size = value->size };
	// Unless the list states the kind of its elements, the first one stands for all.
	if (value->element_kind || !value->count)
		declare_type(out, all, &element, depth);
	else
		declare_type(out, all, all + value->first, depth);
	if (length)
		buffer_printf(out, " _%s[_%s];\n", name, length);
	else
		buffer_printf(out, " _%s[%" PRIu32 "];\n", name, value->count);
}

static void declare_struct(struct buffer *out, struct ctf_fields fields, int depth)
{
	AUTO(member_names_deinit) struct member_names names = { 0 };
	buffer_printf(out, "struct {\n");
	for (size_t i = 0; i < fields.count; i++)
		if (fields.fields[i].kind)
			declare_field(out, &names, fields.all, &fields.fields[i], i, depth + 1);
	buffer_printf(out, "%*s}", 2 * depth, "");
}

void ctf_declare_event(struct buffer *out, const char *name, unsigned id, unsigned stream_class,
		       struct ctf_fields fields)
{
	buffer_printf(out, "\nevent {\n  name = ");
	write_quoted(out, *name ? name : "unnamed");
	buffer_printf(out, ";\n  id = %u;\n  stream_id = %u;\n  fields := ", id, stream_class);
	declare_struct(out, fields, 1);
	buffer_printf(out, ";\n};\n");
}

static void declare_setting(struct buffer *out, const char *key, const char *text)
{
	if (!text)
		return;
	buffer_printf(out, "  %s = ", key);
	write_quoted(out, text);
	buffer_printf(out, ";\n");
}

static void declare_stream(struct buffer *out, unsigned stream_class)
{
	buffer_printf(out,
		      "\nstream {\n"
		      "  id = %u;\n"
		      "  packet.context := struct {\n"
		      "    time64 timestamp_begin;\n"
		      "    time64 timestamp_end;\n"
		      "    u64 content_size;\n"
		      "    u64 packet_size;\n"
		      "    u64 events_discarded;\n"
		      "%s"
		      "  };\n"
		      "  event.header := struct { u16 id; time64 timestamp; };\n"
		      "  event.context := struct { s32 _tid; };\n"
		      "};\n",
		      stream_class, stream_class == CTF_CPU_STREAM ? "    u32 cpu_id;\n" : "");
}

void ctf_declare_trace(struct buffer *out, const struct machine *machine, bool is_kernel)
{
	buffer_printf(out, "/* CTF 1.8 */\n\n");
	for (int bits = 8; bits <= 64; bits *= 2)
		for (const char *letter = "usx"; *letter; letter++)
			buffer_printf(out,
				      "typealias integer { size = %d; align = 8; signed = %s; "
				      "base = %d; } := %c%d;\n",
				      bits, *letter == 's' ? "true" : "false",
				      *letter == 'x' ? 16 : 10, *letter, bits);
	buffer_printf(
		out,
		"typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;\n"
		"\ntrace {\n"
		"  major = 1;\n"
		"  minor = 8;\n"
		"  byte_order = le;\n"
		"  packet.header := struct { u32 magic; u32 stream_id; };\n"
		"};\n"
		"\nenv {\n"
		"  " CTF_OWN_KEY " = 1;\n");
	// Trace Compass chooses its analysis, and the event names that it expects, by these
	// entries. The version is 2.12 because readers apply workarounds to traces of LTTng
	// before 2.11.
	if (is_kernel)
		buffer_printf(out, "  domain = \"kernel\";\n"
				   "  tracer_name = \"lttng-modules\";\n"
				   "  tracer_major = 2;\n"
				   "  tracer_minor = 12;\n"
				   "  tracer_patchlevel = 0;\n"
				   "  sysname = \"Linux\";\n");
	declare_setting(out, "kernel_release", machine->release);
	declare_setting(out, "machine", machine->architecture);
	buffer_printf(out, "};\n"
			   "\nclock {\n"
			   "  name = \"monotonic\";\n");
	if (is_boot_id(machine->boot_id))
		declare_setting(out, "uuid", machine->boot_id);
	buffer_printf(out, "  freq = 1000000000;\n"
			   "  absolute = true;\n"
			   "};\n"
			   "\ntypealias integer { size = 64; align = 8; signed = false; "
			   "map = clock.monotonic.value; } := time64;\n");
	declare_stream(out, CTF_CPU_STREAM);
	declare_stream(out, CTF_OTHER_STREAM);
}
