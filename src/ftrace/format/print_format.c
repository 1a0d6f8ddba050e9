#include "ftrace/format/print_format.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

// `at` is after a string's opening quote. Returns its closing quote, or the end of the text.
static const char *string_end(const char *at)
{
	while (*(at += strcspn(at, "\"\\")) == '\\')
		at += at[1] ? 2 : 1;
	return at;
}

// Returns the comma after the argument that starts at `at`, or the end of the text.
static const char *argument_end(const char *at)
{
	for (int depth = 0; *(at += strcspn(at, "\",(){}")); at++) {
		if (*at == ',' && depth <= 0)
			break;
		if (*at == '"' && !*(at = string_end(at + 1)))
			break;
		depth += (*at == '(' || *at == '{') - (*at == ')' || *at == '}');
	}
	return at;
}

// Moves *at past the format string's next conversion, and returns what that makes of its argument.
// *stars is the number of arguments that it takes before that one, as widths.
static unsigned next_conversion(const char **at, const char *end, size_t *stars)
{
	*stars = 0;
	while ((*at = memchr(*at, '%', (size_t)(end - *at))) && (*at)[1] == '%')
		*at += 2;
	if (!*at) {
		*at = end;
		return 0;
	}
	for (++*at; *at < end && strchr("-+ #.*hlLzZt" TEXT_DIGITS, **at); ++*at)
		*stars += **at == '*';
	if (*at == end)
		return 0;
	char letter = *(*at)++;
	if (letter == 's' || letter == 'c')
		return PRINTED_AS_TEXT;
	if (letter == 'p' && isalpha((unsigned char)**at) && strchr("SsFfB", **at))
		return PRINTED_AS_SYMBOL;
	return PRINTED_AS_NUMBERS;
}

static void mark_field(struct event_format *format, const char *name, unsigned printed_as)
{
	size_t size = strspn(name, TEXT_IDENTIFIER);
	FOR_EACH(field, format->fields, format->field_count)
		if (field->name[0] == name[0] && strncmp(field->name, name, size) == 0 &&
		    !field->name[size])
			field->printed_as |= printed_as;
}

// Marks each field that the argument names. The macros that read a dynamic field say how it is
// printed; for other fields the conversion does.
static void apply_argument(struct event_format *format, const char *argument, unsigned printed_as)
{
	static const struct {
		const char *start;
		unsigned printed_as;
	} macros[] = {
		{ "str(", PRINTED_AS_TEXT },
		{ "bitmask(", PRINTED_AS_MASK },
		{ "cpumask(", PRINTED_AS_MASK },
		{ "dynamic_array(", PRINTED_AS_NUMBERS },
	};
	if (strstr(argument, "__print_hex") || strstr(argument, "__print_array"))
		printed_as = PRINTED_AS_NUMBERS;
	else if (printed_as == PRINTED_AS_SYMBOL && strstr(argument, "_stext"))
		printed_as |= PRINTED_FROM_TEXT_START;
	for (const char *at = argument; (at = strstr(at, "->")); at += 2)
		mark_field(format, at + 2, printed_as);

	for (const char *at = argument; (at = strstr(at, "__get_"));) {
		at += strlen(text_after(at, "__get_rel_") ? "__get_rel_" : "__get_");
		FOR_EACH(macro, macros, ARRAY_SIZE(macros))
			if (text_after(at, macro->start))
				mark_field(format, at + strlen(macro->start), macro->printed_as);
	}
	const char *data = text_after(argument, "__print_dynamic_array(");
	if (data)
		mark_field(format, data, PRINTED_AS_DATA);
}

// sched_switch prints its state with a table such as { 0x01, "S" }, { 0x02, "D" }.
static void read_state_letters(struct event_format *format, const char *text)
{
	char *letters = format->state_letters;
	for (const char *at = text; (at = strchr(at, '{'));) {
		char *rest;
		unsigned long long flag = strtoull(++at, &rest, 0);
		rest += strspn(rest, " ,");
		size_t count = strlen(letters);
		if (count < FORMAT_MAX_STATES && flag == 1ULL << count && rest[0] == '"' &&
		    isalpha((unsigned char)rest[1]))
			letters[count] = rest[1];
	}
}

void print_format_apply(struct event_format *format, const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	const char *conversions = copy, *end = argument_end(copy);
	size_t stars = 0;
	bool is_last = !*end, has_conversion = false;
	unsigned printed_as = 0;
	for (char *argument = copy + (end - copy); !is_last;) {
		argument += 1 + strspn(argument + 1, TEXT_SPACE);
		char *comma = argument + (argument_end(argument) - argument);
		is_last = !*comma;
		*comma = '\0';
		if (!has_conversion)
			printed_as = next_conversion(&conversions, end, &stars);
		has_conversion = stars > 0;
		if (has_conversion)
			stars--;
		apply_argument(format, argument, has_conversion ? PRINTED_AS_NUMBERS : printed_as);
		argument = comma;
	}
	if (text_equal(format->name, "sched_switch"))
		read_state_letters(format, text);
}
