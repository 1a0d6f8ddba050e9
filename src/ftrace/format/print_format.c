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

const char *print_format_argument_end(const char *at)
{
	for (int depth = 0; *(at += strcspn(at, "\",(){}")); at++) {
		if ((*at == ',' || *at == ')') && depth <= 0)
			break;
		if (*at == '"' && !*(at = string_end(at + 1)))
			break;
		depth += (*at == '(' || *at == '{') - (*at == ')' || *at == '}');
	}
	return at;
}

struct conversion_spec print_format_next_conversion(const char **at, const char *end)
{
	while ((*at = memchr(*at, '%', (size_t)(end - *at))) && (*at)[1] == '%')
		*at += 2;
	struct conversion_spec spec = { .start = *at };
	if (!*at) {
		*at = end;
		return spec;
	}
	for (++*at; *at < end && strchr("-+ #.*hlLzZt" TEXT_DIGITS, **at); ++*at)
		spec.stars += **at == '*';
	if (*at < end)
		spec.letters = (*at)++;
	return spec;
}

static unsigned printed_by(const char *letters)
{
	if (!letters)
		return 0;
	if (*letters == 's' || *letters == 'c')
		return PRINTED_AS_TEXT;
	if (*letters == 'p' && isalpha((unsigned char)letters[1]) && strchr("SsFfB", letters[1]))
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

// Pairs each argument with its conversion in the format string. Each * in a conversion takes an
// argument of its own, a width, before the value.
void print_format_apply(struct event_format *format, const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	const char *conversions = copy, *end = print_format_argument_end(copy);
	struct conversion_spec spec = { 0 };
	size_t arguments_left = 0; // of that conversion
	bool is_last = !*end;
	for (char *argument = copy + (end - copy); !is_last;) {
		argument += 1 + strspn(argument + 1, TEXT_SPACE);
		char *comma = argument + (print_format_argument_end(argument) - argument);
		is_last = !*comma;
		*comma = '\0';
		if (!arguments_left) {
			spec = print_format_next_conversion(&conversions, end);
			arguments_left = spec.stars + 1;
		}
		bool is_width = --arguments_left > 0;
		apply_argument(format, argument,
			       is_width ? PRINTED_AS_NUMBERS : printed_by(spec.letters));
		argument = comma;
	}
	if (text_equal(format->name, "sched_switch"))
		read_state_letters(format, text);
}
