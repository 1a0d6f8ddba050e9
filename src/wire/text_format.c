#include "wire/text_format.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "wire/schema.h"
#include "wire/text_lexer.h"
#include "wire/writer.h"

// A recursive-descent parser, which appends each field to the output as soon as it is read:
//
//   fields  = { field [ "," | ";" ] }
//   field   = name [ ":" ] ( value | list )      only a message may leave out the colon
//   list    = "[" [ value { "," value } [ "," ] ] "]"
//   value   = word | string | "{" fields "}" | "<" fields ">"
struct parser {
	struct text_lexer lexer;
	struct buffer *out;
	struct failure *err;
	int depth;
};

// Refuses the text at the current token.
#define reject(parser, ...) \
	text_lexer_refuse(&(parser)->lexer, (parser)->lexer.token_start, (parser)->err, __VA_ARGS__)

static int parse_fields(struct parser *parser, const struct schema_type *type, const char *opening);

static int advance(struct parser *parser)
{
	return text_lexer_next(&parser->lexer, parser->err);
}

static const char *word(struct parser *parser)
{
	return buffer_text(&parser->lexer.value);
}

// Looks the current word up among a message's fields or an enum's values.
static int find_member(struct parser *parser, const struct schema_type *type, const char *what,
		       int (*compare)(const char *, const char *), const struct schema_member **out)
{
	FOR_EACH(member, type->members, type->member_count) {
		if (compare(member->name, word(parser)) == 0) {
			*out = member;
			return 0;
		}
	}
	if (!type->member_count)
		return reject(parser, "%s has no fields", type->name);
	struct nearest nearest = schema_nearest_member(type, word(parser));
	return reject(parser, "%s has no %s \"%.100s\"; the nearest is \"%s\"", type->name, what,
		      word(parser), nearest.best);
}

static const struct integer_kind {
	bool is_signed, is_wide, is_zigzag, is_fixed;
} integer_kinds[] = {
	[SCHEMA_INT32] = { .is_signed = true },
	[SCHEMA_INT64] = { .is_signed = true, .is_wide = true },
	[SCHEMA_UINT32] = { 0 },
	[SCHEMA_UINT64] = { .is_wide = true },
	[SCHEMA_SINT32] = { .is_signed = true, .is_zigzag = true },
	[SCHEMA_SINT64] = { .is_signed = true, .is_wide = true, .is_zigzag = true },
	[SCHEMA_FIXED32] = { .is_fixed = true },
	[SCHEMA_FIXED64] = { .is_wide = true, .is_fixed = true },
	[SCHEMA_SFIXED32] = { .is_signed = true, .is_fixed = true },
	[SCHEMA_SFIXED64] = { .is_signed = true, .is_wide = true, .is_fixed = true },
	[SCHEMA_ENUM] = { .is_signed = true },
};

static void write_integer(struct buffer *out, const struct schema_member *field, uint64_t value)
{
	const struct integer_kind *kind = &integer_kinds[field->kind];
	if (kind->is_zigzag)
		value = value << 1 ^ -(value >> 63);
	if (kind->is_fixed)
		wire_fixed(out, (uint32_t)field->number, value, kind->is_wide ? 8 : 4);
	else
		wire_uint(out, (uint32_t)field->number, value);
}

static int parse_integer(struct parser *parser, const struct schema_member *field)
{
	bool is_signed = integer_kinds[field->kind].is_signed;
	bool is_wide = integer_kinds[field->kind].is_wide;
	uint64_t highest = is_wide ? UINT64_MAX : UINT32_MAX;
	uint64_t lowest = 0; // without its sign
	if (is_signed) {
		highest /= 2;
		lowest = highest + 1;
	}

	const char *digits = word(parser);
	bool negative = *digits == '-';
	if (negative || *digits == '+')
		digits++;
	bool hex = digits[0] == '0' && (digits[1] == 'x' || digits[1] == 'X');
	if (hex)
		digits += 2;
	if (!text_only_has(digits, hex ? TEXT_HEX_DIGITS : TEXT_DIGITS))
		return reject(parser, "%s needs a whole number, not \"%.100s\"", field->name,
			      word(parser));

	// A leading zero does not mean octal, as in Perfetto's own parser.
	errno = 0;
	uint64_t value = strtoull(digits, NULL, hex ? 16 : 10);
	if (errno || value > (negative ? lowest : highest))
		return reject(parser, "%s must be from %s%" PRIu64 " to %" PRIu64 ", not %.100s",
			      field->name, is_signed ? "-" : "", lowest, highest, word(parser));
	write_integer(parser->out, field, negative ? -value : value);
	return 0;
}

static int parse_real(struct parser *parser, const struct schema_member *field)
{
	char *end;
	const char *text = word(parser);
	double value = strtod(text, &end);
	bool has_number = end != text;
	if (*end == 'f' || *end == 'F') // as in 1.5f
		end++;
	if (!has_number || *end)
		return reject(parser, "%s needs a number, not \"%.100s\"", field->name, text);
	if (field->kind == SCHEMA_DOUBLE)
		wire_double(parser->out, (uint32_t)field->number, value);
	else
		wire_float(parser->out, (uint32_t)field->number, (float)value);
	return 0;
}

static int parse_bool(struct parser *parser, const struct schema_member *field)
{
	static const char *const spellings[] = { "false", "true", "f", "t", "0", "1" };
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		if (strcasecmp(word(parser), spellings[i]) == 0) {
			wire_uint(parser->out, (uint32_t)field->number, i % 2);
			return 0;
		}
	}
	return reject(parser, "%s needs true or false, not \"%.100s\"", field->name, word(parser));
}

static int parse_enum(struct parser *parser, const struct schema_member *field)
{
	if (strchr(TEXT_DIGITS "-", *word(parser)))
		return parse_integer(parser, field);
	const struct schema_member *value;
	int result = find_member(parser, schema_type_of(field), "value", strcasecmp, &value);
	if (result == 0)
		wire_int(parser->out, (uint32_t)field->number, value->number);
	return result;
}

static int parse_string(struct parser *parser, const struct schema_member *field)
{
	const struct buffer *value = &parser->lexer.value;
	if (parser->lexer.token != TOKEN_STRING)
		return reject(parser, "%s needs text in quotes", field->name);
	if (field->kind == SCHEMA_STRING && strlen(word(parser)) != value->size)
		return reject(parser, "%s cannot hold a NUL character", field->name);
	wire_bytes(parser->out, (uint32_t)field->number, value->data, value->size);
	return 0;
}

static int parse_message(struct parser *parser, const struct schema_member *field)
{
	const char *opening = parser->lexer.token_start;
	if (parser->lexer.token != '{' && parser->lexer.token != '<')
		return reject(parser, "%s needs a block: { ... }", field->name);
	if (++parser->depth > TEXT_FORMAT_MAX_DEPTH)
		return reject(parser, "blocks may nest %d deep at most", TEXT_FORMAT_MAX_DEPTH);
	size_t begun = wire_begin(parser->out, (uint32_t)field->number);
	if (advance(parser) < 0 || parse_fields(parser, schema_type_of(field), opening) < 0)
		return -EINVAL;
	wire_end(parser->out, begun);
	parser->depth--;
	return 0;
}

// The value's last token stays the current one.
static int parse_value(struct parser *parser, const struct schema_member *field)
{
	if (field->kind == SCHEMA_MESSAGE)
		return parse_message(parser, field);
	if (field->kind == SCHEMA_STRING || field->kind == SCHEMA_BYTES)
		return parse_string(parser, field);
	if (parser->lexer.token != TOKEN_WORD)
		return reject(parser, "%s needs a value%s", field->name,
			      parser->lexer.token == TOKEN_STRING ? " without quotes" : "");
	switch (field->kind) {
	case SCHEMA_BOOL:
		return parse_bool(parser, field);
	case SCHEMA_ENUM:
		return parse_enum(parser, field);
	case SCHEMA_FLOAT:
	case SCHEMA_DOUBLE:
		return parse_real(parser, field);
	default:
		return parse_integer(parser, field);
	}
}

static int parse_list(struct parser *parser, const struct schema_member *field)
{
	if (!field->repeated)
		return reject(parser, "%s takes one value, not a list", field->name);
	do {
		if (advance(parser) < 0)
			return -EINVAL;
		if (parser->lexer.token == ']')
			return 0;
		if (parse_value(parser, field) < 0 || advance(parser) < 0)
			return -EINVAL;
	} while (parser->lexer.token == ',');
	return parser->lexer.token == ']' ? 0 : reject(parser, "expected ',' or ']'");
}

// `seen` has an element for each of the type's fields.
static int parse_field(struct parser *parser, const struct schema_type *type, bool *seen)
{
	const struct schema_member *field;
	if (find_member(parser, type, "field", strcmp, &field) < 0)
		return -EINVAL;
	size_t index = (size_t)(field - type->members);
	if (seen[index] && !field->repeated)
		return reject(parser, "%s is given twice", field->name);
	seen[index] = true;

	if (advance(parser) < 0)
		return -EINVAL;
	if (parser->lexer.token != ':' && field->kind != SCHEMA_MESSAGE)
		return reject(parser, "expected ':' after %s", field->name);
	if (parser->lexer.token == ':' && advance(parser) < 0)
		return -EINVAL;
	int result =
		parser->lexer.token == '[' ? parse_list(parser, field) : parse_value(parser, field);
	if (result < 0 || advance(parser) < 0)
		return -EINVAL;
	if (parser->lexer.token == ',' || parser->lexer.token == ';')
		return advance(parser);
	return 0;
}

// Parses up to the mark that closes `opening`, or to the end if that is NULL.
static int parse_fields(struct parser *parser, const struct schema_type *type, const char *opening)
{
	AUTO_FREE bool *seen = xcalloc(type->member_count, sizeof(*seen));
	while (parser->lexer.token == TOKEN_WORD)
		if (parse_field(parser, type, seen) < 0)
			return -EINVAL;

	int token = parser->lexer.token;
	int closing = TOKEN_END;
	if (opening)
		closing = *opening == '{' ? '}' : '>';
	if (token == closing)
		return 0;
	if (token == TOKEN_END)
		return text_lexer_refuse(&parser->lexer, opening, parser->err,
					 "this '%c' is never closed", *opening);
	if (token == '}' || token == '>')
		return reject(parser, "this '%c' closes nothing", token);
	return reject(parser, "expected the name of a field of %s", type->name);
}

int text_format_parse(const char *type_name, const char *source_name, const char *text, size_t size,
		      struct buffer *out, struct failure *err)
{
	const struct schema_type *type = schema_find(type_name);
	assert(type);
	if (size > TEXT_FORMAT_MAX_SIZE)
		return refuse(err, "%s: larger than the limit of %d MiB", source_name,
			      TEXT_FORMAT_MAX_SIZE >> 20);
	struct parser parser = { .out = out, .err = err };
	int result = text_lexer_init(&parser.lexer, source_name, text, size, err);
	if (result == 0)
		result = parse_fields(&parser, type, NULL);
	text_lexer_deinit(&parser.lexer);
	return result;
}
