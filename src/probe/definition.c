#include "probe/definition.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

enum {
	MAX_LINE = 1 << 30,    // so that a function's first line can be added in an int
	MAX_ARRAY_LENGTH = 64, // the kernel's limit
};

// Each of these starts a modifier of a location.
#define MODIFIERS "+:%@;"

// Refuses the definition, and points at `at`. It uses the caller's `definition` and `err`.
#define reject(at, ...) \
	definition_refuse(definition, (size_t)((at)-definition->text), err, __VA_ARGS__)

void definition_point_at(const struct definition *definition, size_t position, struct failure *err)
{
	const char *rest = definition->text + position;
	failure_add_context(err, "probe \"%.120s\", column %zu (\"%.*s\")", definition->text,
			    position + 1, (int)MIN(strcspn(rest, TEXT_SPACE), 40), rest);
}

// If the keyword "operator" of C++ is at `at`, returns the end of the symbols after it, and
// otherwise NULL. In "operator+%return" and "operator++8", the modifier is not among the symbols.
static const char *skip_operator(const char *start, const char *at)
{
	const char *symbols = text_after(at, "operator");
	if (!symbols || (at > start && strchr(TEXT_IDENTIFIER, at[-1])))
		return NULL;
	const char *end = symbols + strspn(symbols, "+-*/%=<>!&|^~");
	if (text_after(end - 1, "%return") || (end[-1] == '+' && strspn(end, TEXT_DIGITS)))
		end--;
	return end;
}

// The first of the delimiters that is neither escaped nor part of a C++ name or signature, as in
// "a::b", "operator+" and "f<int>(char *)". Returns `end` if there is none.
static const char *find_delimiter(const char *at, const char *end, const char *delimiters)
{
	const char *start = at;
	for (int depth = 0; at < end; at++) {
		const char *after_operator = skip_operator(start, at);
		if (after_operator)
			at = after_operator - 1;
		else if ((*at == '\\' && at + 1 < end) || (at[0] == ':' && at[1] == ':'))
			at++;
		else if (*at == '(' || *at == '<')
			depth++;
		else if (depth && (*at == ')' || (*at == '>' && at[-1] != '-')))
			depth--;
		else if (!depth && strchr(delimiters, *at))
			return at;
	}
	return end;
}

static char *unescape(const char *at, const char *end)
{
	char *text = xstrndup(at, (size_t)(end - at)), *out = text;
	for (; at < end; at++) {
		if (*at == '\\' && at + 1 < end)
			at++;
		*out++ = *at;
	}
	*out = '\0';
	return text;
}

static bool is_name(const char *text)
{
	return text_only_has(text, TEXT_IDENTIFIER) && !strchr(TEXT_DIGITS, *text);
}

// Takes a decimal number, or a hexadecimal one after "0x".
static bool to_number(const char *text, uint64_t *value)
{
	const char *hex = text_after(text, "0x");
	if (!hex || !text_only_has(hex, TEXT_HEX_DIGITS) || strlen(hex) > 16)
		return text_to_u64(text, value);
	*value = strtoull(hex, NULL, 16);
	return true;
}

// Parses "[GROUP:]EVENT". A slash may stand for the colon.
static int parse_names(struct definition *definition, const char *at, const char *end,
		       struct failure *err)
{
	const char *colon = find_delimiter(at, end, ":/");
	definition->group = colon < end ? unescape(at, colon) : NULL;
	definition->event = unescape(colon < end ? colon + 1 : at, end);
	bool is_event_legal = is_name(definition->event) && strlen(definition->event) <= 48;
	bool is_group_legal = !definition->group ||
			      (is_name(definition->group) && strlen(definition->group) <= 63);
	if (!is_event_legal || !is_group_legal)
		return reject(at, "a group and an event are named with letters, digits and '_', up "
				  "to 63 and 48 of them");
	return 0;
}

// Parses one of "+OFFSET", ":LINE", "%return", ";PATTERN" and "@SOURCE".
static int parse_modifier(struct definition *definition, const char *at, const char *end,
			  struct failure *err)
{
	AUTO_FREE char *value = unescape(at + 1, end);
	if (*at == '@') {
		if (definition->source || !*value)
			return reject(at, "one source file or version goes after '@'");
		definition->source = TAKE_PTR(value);
		return 0;
	}
	if (definition->has_offset || definition->has_line || definition->pattern ||
	    definition->on_return)
		return reject(at, "an offset, a line, a pattern and %%return exclude one another");
	definition->modifier_position = (size_t)(at - definition->text);
	definition->has_offset = *at == '+';
	definition->has_line = *at == ':';
	definition->on_return = *at == '%';
	if (*at == ';')
		definition->pattern = xstrdup(value);
	if (definition->on_return && !text_equal(value, "return"))
		return reject(at, "only %%return can stand here");
	if (definition->has_offset && !to_number(value, &definition->offset))
		return reject(at, "an offset is a number of bytes");
	if (definition->has_line &&
	    (!text_to_u64(value, &definition->line) || definition->line >= MAX_LINE))
		return reject(at, "a line is a number");
	return 0;
}

// `next` is the character after the name. A slash can also be in the path of Go's package.
static bool is_source_file(const char *name, char next)
{
	static const char *const endings[] = { ".c",   ".h", ".cc", ".cpp", ".cxx",
					       ".hpp", ".C", ".rs", ".S",   ".go" };
	FOR_EACH(ending, endings, ARRAY_SIZE(endings))
		if (text_ends_with(name, *ending))
			return true;
	return strchr(name, '/') && !strstr(name, "operator") && (next == ':' || next == ';');
}

static int parse_marker(struct definition *definition, const char *at, const char *colon,
			const char *end, struct failure *err)
{
	const char *provider = *at == '%' ? at + 1 : at;
	if (text_after(provider, "sdt_"))
		provider += strlen("sdt_");
	definition->provider = unescape(provider, colon);
	definition->function = unescape(colon + 1, end);
	const char *delimiter = find_delimiter(colon + 1, end, MODIFIERS);
	if (delimiter < end)
		return reject(delimiter, "a marker is one point, so nothing can follow its name");
	return 0;
}

static int parse_location(struct definition *definition, const char *at, const char *end,
			  struct failure *err)
{
	definition->position = (size_t)(at - definition->text);
	if (at == end || strchr("+:@;", *at))
		return reject(at, "expected a function, FILE:LINE or PROVIDER:MARKER");
	// A marker may start with '%'.
	const char *delimiter = find_delimiter(*at == '%' ? at + 1 : at, end, MODIFIERS);
	AUTO_FREE char *name = unescape(at, delimiter);
	bool is_file = is_source_file(name, *delimiter);
	// After a colon, a number is a line, and anything else a marker.
	if (!is_file && *delimiter == ':' && delimiter + 1 < end &&
	    !strchr(TEXT_DIGITS "-", delimiter[1]))
		return parse_marker(definition, at, delimiter, end, err);
	if (*at == '%')
		return reject(at, "expected a function, FILE:LINE or PROVIDER:MARKER");
	if (is_file)
		definition->source = TAKE_PTR(name);
	else
		definition->function = TAKE_PTR(name);

	while (delimiter < end) {
		// A pattern takes all that is left.
		const char *next =
			*delimiter == ';' ? end : find_delimiter(delimiter + 1, end, MODIFIERS);
		if (parse_modifier(definition, delimiter, next, err) < 0)
			return -EINVAL;
		delimiter = next;
	}
	if (is_file && !definition->has_line && !definition->pattern)
		return reject(at, "a source file needs a line, as in FILE:LINE, or a function, as "
				  "in FUNCTION@FILE");
	return 0;
}

// True for "[LENGTH]".
static bool is_array_suffix(const char *suffix)
{
	const char *digits = suffix + 1;
	uint64_t length = text_leading_u64(digits);
	return length && length <= MAX_ARRAY_LENGTH &&
	       text_equal(digits + strspn(digits, TEXT_DIGITS), "]");
}

static bool is_type(const char *cast)
{
	static const char *const names[] = { "string", "ustring", "symbol", "symstr", "char" };
	AUTO_FREE char *element = xstrndup(cast, strcspn(cast, "["));
	const char *suffix = cast + strlen(element);
	if (*suffix && !is_array_suffix(suffix))
		return false;
	FOR_EACH(name, names, ARRAY_SIZE(names))
		if (text_equal(element, *name))
			return true;
	if (*element == 'b') // a bitfield: bWIDTH@OFFSET/BITS
		return text_only_has(element + 1, TEXT_DIGITS "@/") && strchr(element, '@') &&
		       strchr(element, '/');
	if (!*element || !strchr("sux", *element))
		return false;
	const char *bits = element + 1; // without them, the value keeps its own size
	return !*bits || text_equal(bits, "8") || text_equal(bits, "16") ||
	       text_equal(bits, "32") || text_equal(bits, "64");
}

bool definition_is_fetch(const char *text)
{
	return text_only_has(text, TEXT_IDENTIFIER "%@$+-\\()./:[]");
}

static enum argument_kind kind_of(const char *expression)
{
	if (text_equal(expression, "$retval"))
		return ARGUMENT_RESULT;
	if (text_equal(expression, "$params"))
		return ARGUMENT_PARAMETERS;
	if (text_equal(expression, "$vars"))
		return ARGUMENT_LOCALS;
	return strchr("%@$+-\\", *expression) ? ARGUMENT_FETCH : ARGUMENT_VARIABLE;
}

static int parse_argument(struct definition *definition, const char *at, const char *end,
			  struct failure *err)
{
	if (definition->argument_count == PROBE_MAX_ARGUMENTS)
		return reject(at, "a probe may have %d arguments", PROBE_MAX_ARGUMENTS);
	struct argument_definition *argument =
		APPEND(definition->arguments, definition->argument_count);
	argument->position = (size_t)(at - definition->text);
	const char *equals = memchr(at, '=', (size_t)(end - at));
	const char *start = equals ? equals + 1 : at;
	const char *colon = memchr(start, ':', (size_t)(end - start));
	argument->name = equals ? xstrndup(at, (size_t)(equals - at)) : NULL;
	argument->expression = xstrndup(start, (size_t)((colon ? colon : end) - start));
	argument->cast = colon ? xstrndup(colon + 1, (size_t)(end - colon - 1)) : NULL;
	argument->kind = kind_of(argument->expression);

	if (equals && (!is_name(argument->name) || strlen(argument->name) > 28))
		return reject(at, "an argument is named with up to 28 letters, digits and '_'");
	bool is_legal = argument->kind == ARGUMENT_VARIABLE
				? text_only_has(argument->expression, TEXT_IDENTIFIER "->.[]*&")
				: definition_is_fetch(argument->expression);
	if (!is_legal)
		return reject(start, "expected a variable, such as a->b.c[2], or a fetch argument, "
				     "such as +8(%%di)");
	if (colon && !is_type(argument->cast))
		return reject(colon + 1,
			      "the types are s8 to s64, u8 to u64, x8 to x64, string, ustring, "
			      "symbol, symstr, char, bWIDTH@OFFSET/BITS, and TYPE[1 to 64]");
	bool is_list = argument->kind == ARGUMENT_PARAMETERS || argument->kind == ARGUMENT_LOCALS;
	if (is_list && (equals || colon))
		return reject(at, "%s takes neither a name nor a type", argument->expression);
	if (strstr(argument->expression, "$retval") && !definition->on_return)
		return reject(at, "$retval needs %%return");
	return 0;
}

int definition_parse(struct definition *definition, const char *text, struct failure *err)
{
	*definition = (struct definition){ .text = text };
	if (strlen(text) > DEFINITION_MAX_SIZE)
		return refuse(err, "a probe's definition may have %d KiB",
			      DEFINITION_MAX_SIZE >> 10);
	// The first word has the names and the location. A blank inside a C++ signature does not
	// end it. A pattern, after ';', is no C++: it may have any brackets or '=', and any blank
	// ends it.
	const char *at = text + strspn(text, TEXT_SPACE);
	const char *end = find_delimiter(at, text + strlen(text), TEXT_SPACE ";");
	const char *equals = find_delimiter(at, end, "=");
	end += strcspn(end, TEXT_SPACE);
	if (*equals == '=' && parse_names(definition, at, equals, err) < 0)
		return -EINVAL;
	if (parse_location(definition, *equals == '=' ? equals + 1 : at, end, err) < 0)
		return -EINVAL;
	for (at = end + strspn(end, TEXT_SPACE); *at; at = end + strspn(end, TEXT_SPACE)) {
		end = at + strcspn(at, TEXT_SPACE);
		if (parse_argument(definition, at, end, err) < 0)
			return -EINVAL;
	}
	return 0;
}

void definition_deinit(struct definition *definition)
{
	FOR_EACH(argument, definition->arguments, definition->argument_count) {
		free(argument->name);
		free(argument->expression);
		free(argument->cast);
	}
	free(definition->arguments);
	free(definition->group);
	free(definition->event);
	free(definition->function);
	free(definition->provider);
	free(definition->source);
	free(definition->pattern);
}

bool definition_has_variables(const struct definition *definition)
{
	FOR_EACH(argument, definition->arguments, definition->argument_count)
		if (argument->kind != ARGUMENT_FETCH && argument->kind != ARGUMENT_RESULT)
			return true;
	return false;
}
