#include "ftrace/format/format.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/format/page.h"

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

// True if the print format has "__get_ACCESSOR(FIELD)" or its form for __rel_loc.
static bool is_printed_by(const char *print_format, const char *accessor,
			  const struct field_format *field)
{
	const char *prefix = field->location == LOCATION_REL_LOC ? "__get_rel_" : "__get_";
	AUTO_FREE char *call = xasprintf("%s%s(%s)", prefix, accessor, field->name);
	return strstr(print_format, call);
}

static int parse_field(struct event_format *format, char *line, const char *print_format,
		       struct failure *err)
{
	struct field_format field = { 0 };
	char *attributes = strchr(line, ';');
	if (!attributes || !format_attribute(attributes, "offset:", &field.offset) ||
	    !format_attribute(attributes, "size:", &field.size))
		return refuse(err, "no usable offset and size in \"%.200s\"", line);
	if (format->field_count == FORMAT_MAX_FIELDS)
		return refuse(err, "more than %d fields", FORMAT_MAX_FIELDS);
	uint32_t is_signed;
	field.is_signed = format_attribute(attributes, "signed:", &is_signed) && is_signed;

	*attributes = '\0';
	if (!parse_declaration(line, &field)) {
		strings_add(&format->unreadable, text_trim(line));
		return 0;
	}
	if (field.location != LOCATION_INLINE) {
		field.printed_as_mask = is_printed_by(print_format, "bitmask", &field) ||
					is_printed_by(print_format, "cpumask", &field);
		// Syscall events hold the data of a write in a char[].
		AUTO_FREE char *dump = xasprintf("__print_dynamic_array(%s,", field.name);
		field.printed_as_array = (strstr(print_format, dump) ||
					  is_printed_by(print_format, "dynamic_array", &field)) &&
					 !is_printed_by(print_format, "str", &field);
	}
	*APPEND(format->fields, format->field_count) = field;
	return 0;
}

static int parse_lines(struct event_format *format, const char *text, struct failure *err)
{
	// The print format is C source. It is searched, never parsed, so it cannot be malformed.
	const char *print_format = strstr(text, "\nprint fmt:");
	if (!print_format)
		print_format = text + strlen(text);
	AUTO_FREE char *head = xstrndup(text, (size_t)(print_format - text));

	uint32_t id = 0;
	char *cursor = head;
	for (char *line; (line = text_next_line(&cursor));) {
		line += strspn(line, " \t");
		if (text_after(line, "ID:") && !format_attribute(line, "ID:", &id))
			id = 0;
		if (!text_after(line, "field:") && !text_after(line, "field special:"))
			continue;
		if (parse_field(format, strchr(line, ':') + 1, print_format, err) < 0)
			return -EINVAL;
	}
	if (!id || id > UINT16_MAX)
		return refuse(err, "no ID from 1 to %d", UINT16_MAX);
	if (!format->field_count)
		return refuse(err, "no fields");
	format->id = (uint16_t)id;
	return 0;
}

int format_parse(struct event_format *format, const char *group, const char *name, const char *text,
		 struct failure *err)
{
	*format = (struct event_format){ .group = xstrdup(group), .name = xstrdup(name) };
	int result = parse_lines(format, text, err);
	if (result < 0) {
		failure_add_context(err, "bad format of %s/%s", group, name);
		format_deinit(format);
	}
	return result;
}

void format_deinit(struct event_format *format)
{
	FOR_EACH(field, format->fields, format->field_count) {
		free(field->name);
		free(field->type);
	}
	free(format->fields);
	free(format->group);
	free(format->name);
	strings_deinit(&format->unreadable);
	*format = (struct event_format){ 0 };
}

bool format_is(const struct event_format *format, const char *group, const char *name)
{
	return text_equal(format->group, group) && text_equal(format->name, name);
}

const struct field_format *format_field(const struct event_format *format, const char *name)
{
	FOR_EACH(field, format->fields, format->field_count)
		if (text_equal(field->name, name))
			return field;
	return NULL;
}

bool field_is_common(const struct field_format *field)
{
	return text_after(field->name, "common_");
}
