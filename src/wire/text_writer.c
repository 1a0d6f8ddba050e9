// Turns a message into text format, for the kinds of field that our own files have.
#include <inttypes.h>

#include "base/cleanup.h"
#include "wire/reader.h"
#include "wire/schema.h"
#include "wire/text_format.h"

void text_format_quote(struct buffer *out, const char *text)
{
	buffer_append(out, "\"", 1);
	for (const uint8_t *at = (const uint8_t *)text; *at; at++)
		buffer_printf(out, *at < ' ' || *at == '"' || *at == '\\' ? "\\%03o" : "%c", *at);
	buffer_append(out, "\"", 1);
}

static void write_scalar(const struct schema_member *member, const struct wire_field *field,
			 struct buffer *out)
{
	if (member->kind == SCHEMA_STRING) {
		AUTO_FREE char *text = span_to_text(field->bytes);
		text_format_quote(out, text);
		return;
	}
	if (member->kind == SCHEMA_ENUM) {
		const struct schema_member *value =
			schema_member_numbered(schema_type_of(member), field->value);
		if (value) {
			buffer_printf(out, "%s", value->name);
			return;
		}
	}
	if (member->kind == SCHEMA_BOOL)
		buffer_printf(out, "%s", field->value ? "true" : "false");
	else if (member->kind == SCHEMA_UINT64)
		buffer_printf(out, "0x%" PRIx64, field->value);
	else
		buffer_printf(out, "%" PRIu64, field->value);
}

static void write_fields(const struct schema_type *type, struct span message, int indent,
			 struct buffer *out)
{
	FOR_EACH_FIELD(field, message) {
		const struct schema_member *member = schema_member_numbered(type, field->number);
		if (!member)
			continue;
		if (member->kind == SCHEMA_MESSAGE) {
			buffer_printf(out, "%*s%s {\n", indent, "", member->name);
			write_fields(schema_type_of(member), field->bytes, indent + 1, out);
			buffer_printf(out, "%*s}\n", indent, "");
		} else {
			buffer_printf(out, "%*s%s: ", indent, "", member->name);
			write_scalar(member, field, out);
			buffer_printf(out, "\n");
		}
	}
}

void text_format_write(const char *type_name, struct span message, struct buffer *out)
{
	write_fields(schema_find(type_name), message, 0, out);
}
