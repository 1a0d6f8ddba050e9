#include "ftrace/format/format.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/format/page.h"
#include "ftrace/format/print_format.h"

bool format_attribute(const char *text, const char *attribute, uint32_t *value)
{
	const char *digits = strstr(text, attribute);
	if (!digits)
		return false;
	digits += strlen(attribute);
	digits += strspn(digits, " \t");
	uint64_t number = text_leading_u64(digits);
	*value = (uint32_t)number;
	return isdigit((unsigned char)*digits) && number <= PAGE_MAX_SIZE;
}

// Blanks out the bracketed text that starts at `opening`. False if it is never closed.
static bool blank_group(char *opening, char closing)
{
	char opener = *opening;
	for (int depth = 0; *opening; opening++) {
		if (*opening == opener)
			depth++;
		else if (*opening == closing)
			depth--;
		*opening = ' ';
		if (!depth)
			return true;
	}
	return false;
}

// Blanks out each __attribute__((...)). Returns false if one is malformed.
static bool blank_attributes(char *declaration)
{
	for (char *at; (at = strstr(declaration, "__attribute__"));) {
		char *opening = strchr(at, '(');
		if (!opening)
			return false;
		memset(at, ' ', (size_t)(opening - at));
		if (!blank_group(opening, ')'))
			return false;
	}
	return true;
}

// Counts the pairs of brackets, keeps the bounds that are plain numbers, and blanks the brackets
// out. They follow the name in a C array and the type in a dynamic one, and can hold an expression.
static bool parse_brackets(char *declaration, struct field_format *field)
{
	for (char *at; (at = strchr(declaration, '[')); field->dimensions++) {
		size_t digits = strspn(at + 1, TEXT_DIGITS);
		if (field->dimensions < ARRAY_SIZE(field->bounds) && digits <= 8 &&
		    at[1 + digits] == ']')
			field->bounds[field->dimensions] = (uint32_t)text_leading_u64(at + 1);
		if (!blank_group(at, ']'))
			return false;
	}
	return true;
}

// Returns a copy with one space between words, where each star is a word, so that "void*" and
// "void  *" compare equal.
static char *normalize_type(const char *type)
{
	struct buffer out = { 0 };
	while (*(type += strspn(type, TEXT_SPACE))) {
		size_t size = *type == '*' ? 1 : strcspn(type, TEXT_SPACE "*");
		if (out.size)
			buffer_append(&out, " ", 1);
		buffer_append(&out, type, size);
		type += size;
	}
	return buffer_text(&out);
}

// Parses "TYPE NAME". Returns false, with nothing allocated, if the text does not end in a name.
static bool parse_declaration(const char *text, struct field_format *field)
{
	AUTO_FREE char *copy = xstrdup(text);
	if (!blank_attributes(copy) || !parse_brackets(copy, field))
		return false;
	char *type = text_trim(copy), *name = type + strlen(type);
	while (name > type && strchr(TEXT_IDENTIFIER, name[-1]))
		name--;
	if (name == type || !*name || isdigit((unsigned char)*name) || !strchr(" \t*", name[-1]) ||
	    strlen(name) > FORMAT_MAX_NAME)
		return false;
	field->name = xstrdup(name);
	*name = '\0';

	const char *rest;
	if ((rest = text_after(type, "__data_loc ")))
		field->location = LOCATION_DATA_LOC;
	else if ((rest = text_after(type, "__rel_loc ")))
		field->location = LOCATION_REL_LOC;
	field->type = normalize_type(rest ? rest : type);
	return true;
}

// A declaration that names no field, as some vendors' have, is taken for a type.
static void parse_nameless(const char *text, struct field_format *field)
{
	*field = (struct field_format){ .name = xstrdup("unnamed"),
					.type = normalize_type(text),
					.offset = field->offset,
					.size = field->size,
					.is_signed = field->is_signed };
}

static int parse_field(struct event_format *format, char *line, struct failure *err)
{
	struct field_format field = { 0 };
	char *attributes = strchr(line, ';');
	if (!attributes || !format_attribute(attributes, "offset:", &field.offset) ||
	    !format_attribute(attributes, "size:", &field.size))
		return refuse(err, "no usable offset and size in \"%.200s\"", line);
	if (format->field_count == FORMAT_MAX_FIELDS)
		return refuse(err, "more than %d fields", FORMAT_MAX_FIELDS);
	uint32_t is_signed;
	if (format_attribute(attributes, "signed:", &is_signed)) {
		format->states_signs = true;
		field.is_signed = is_signed;
	}

	*attributes = '\0';
	if (!parse_declaration(line, &field))
		parse_nameless(line, &field);
	*APPEND(format->fields, format->field_count) = field;
	return 0;
}

static int parse_lines(struct event_format *format, char *text, struct failure *err)
{
	uint32_t id = 0;
	bool may_be_common = true; // a blank line or another name ends the common fields
	for (char *line; (line = text_next_line(&text));) {
		line += strspn(line, TEXT_SPACE);
		if (!*line && format->field_count)
			may_be_common = false;
		if (text_after(line, "ID:") && !format_attribute(line, "ID:", &id))
			id = 0;
		if (!text_after(line, "field:") && !text_after(line, "field special:"))
			continue;
		if (parse_field(format, strchr(line, ':') + 1, err) < 0)
			return -EINVAL;
		struct field_format *field = &format->fields[format->field_count - 1];
		may_be_common = may_be_common && text_after(field->name, "common_");
		field->is_common = may_be_common;
	}
	if (!id || id > UINT16_MAX)
		return refuse(err, "no ID from 1 to %d", UINT16_MAX);
	if (!format->field_count)
		return refuse(err, "no fields");
	format->id = (uint16_t)id;
	return 0;
}

char *format_unused_name(const struct event_format *format, const char *wanted)
{
	char *name = xstrdup(wanted);
	for (int number = 2; format_field(format, name); number++) {
		free(name);
		name = xasprintf("%s_%d", wanted, number);
	}
	return name;
}

static void rename_repeated_fields(struct event_format *format)
{
	FOR_EACH(field, format->fields, format->field_count) {
		if (format_field(format, field->name) == field)
			continue;
		char *name = format_unused_name(format, field->name);
		free(field->name);
		field->name = name;
	}
}

int format_parse(struct event_format *format, const char *group, const char *name, const char *text,
		 struct failure *err)
{
	*format = (struct event_format){ .group = xstrdup(group), .name = xstrdup(name) };
	const char *print_format = strstr(text, "\nprint fmt:");
	AUTO_FREE char *head =
		xstrndup(text, print_format ? (size_t)(print_format - text) : strlen(text));
	int result = parse_lines(format, head, err);
	if (result < 0) {
		failure_add_context(err, "bad format of %s/%s", group, name);
		format_deinit(format);
		return result;
	}
	if (print_format) {
		format->print_format = xstrdup(print_format + strlen("\nprint fmt:"));
		print_format_apply(format, format->print_format);
	}
	rename_repeated_fields(format);
	return 0;
}

void format_deinit(struct event_format *format)
{
	FOR_EACH(field, format->fields, format->field_count) {
		free(field->name);
		free(field->type);
	}
	free(format->fields);
	free(format->print_format);
	free(format->group);
	free(format->name);
	*format = (struct event_format){ 0 };
}

bool format_is(const struct event_format *format, const char *group, const char *name)
{
	return text_equal(format->group, group) && text_equal(format->name, name);
}

const struct field_format *format_field(const struct event_format *format, const char *name)
{
	FOR_EACH(field, format->fields, format->field_count)
		if (field->name[0] == name[0] && text_equal(field->name, name))
			return field;
	return NULL;
}
