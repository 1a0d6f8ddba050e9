#include "symbols/rust_names.h"

#include <ctype.h>

#include "base/cleanup.h"
#include "base/span.h"
#include "base/text.h"

enum {
	HASH_SIZE = 17,	  // 'h' and 16 digits
	MAX_STEPS = 4096, // of one symbol, since references to earlier parts can make a loop
	MAX_NESTING = 100,
};

// Takes "LENGTH" and that many bytes. `data` is NULL if they are not there.
static struct span take_counted(const char **at, bool may_have_separator)
{
	if (!isdigit((unsigned char)**at))
		return NO_BYTES;
	size_t digits = **at == '0' ? 1 : strspn(*at, TEXT_DIGITS);
	size_t size = **at == '0' ? 0 : strtoul(*at, NULL, 10);
	const char *start = *at + digits;
	start += may_have_separator && *start == '_';
	if (strnlen(start, size) != size)
		return NO_BYTES;
	*at = start + size;
	return (struct span){ start, size };
}

// `code` is what stands between two '$': a short name, or 'u' and a character's number in hex.
static char unescape(const char *code)
{
	static const char *const escapes[] = { "@SP$", "*BP$", "&RF$", "<LT$",
					       ">GT$", "(LP$", ")RP$", ",C$" };
	FOR_EACH(escape, escapes, ARRAY_SIZE(escapes))
		if (text_after(code, *escape + 1))
			return **escape;
	unsigned long number = *code == 'u' ? strtoul(code + 1, NULL, 16) : 0;
	return (char)(number >= ' ' && number <= '~' ? number : '?');
}

static void put_legacy_part(struct span part, struct buffer *out)
{
	AUTO_FREE char *text = span_to_text(part);
	for (const char *at = text_after(text, "_$") ? text + 1 : text; *at;) {
		const char *end = *at == '$' ? strchr(at + 1, '$') : NULL;
		if (end) {
			buffer_printf(out, "%c", unescape(at + 1));
			at = end + 1;
		} else if (text_after(at, "..")) {
			buffer_printf(out, "::");
			at += 2;
		} else {
			buffer_append(out, at++, 1);
		}
	}
}

// This is C++'s mangling of a nested name, whose last part is a hash.
static bool put_legacy(const char *at, struct buffer *out)
{
	for (struct span part; (part = take_counted(&at, false)).data;) {
		if (*at == 'E')
			return part.size == HASH_SIZE && *(const char *)part.data == 'h' &&
			       (!at[1] || at[1] == '.');
		if (out->size)
			buffer_printf(out, "::");
		put_legacy_part(part, out);
	}
	return false;
}

// Each function below takes one part of v0's grammar. It prints to `out`, or if that is NULL, only
// moves past the part.
struct parser {
	const char *start, *at;
	unsigned steps, nesting;
	bool has_failed;
};

static bool take(struct parser *parser, char wanted)
{
	bool is_there = *parser->at == wanted;
	parser->at += is_there;
	return is_there;
}

// True at the 'E' that ends a list, and after a failure.
static bool take_end(struct parser *parser)
{
	return parser->has_failed || take(parser, 'E');
}

static void put(struct buffer *out, const char *text)
{
	if (out)
		buffer_printf(out, "%s", text);
}

// A number in base 62, which '_' ends. "_" is 0, and "0_" is 1.
static size_t take_number(struct parser *parser)
{
	static const char digits[] =
		TEXT_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
	size_t count = strspn(parser->at, digits), value = 0;
	FOR_EACH(digit, parser->at, count)
		value = 62 * value + (size_t)(strchr(digits, *digit) - digits);
	parser->at += count;
	parser->has_failed |= !take(parser, '_');
	return count ? value + 1 : 0;
}

static void skip_tagged_number(struct parser *parser, char tag)
{
	if (take(parser, tag))
		take_number(parser);
}

// Returns its length. One that is not ASCII stays in Punycode.
static size_t take_identifier(struct parser *parser, struct buffer *out)
{
	skip_tagged_number(parser, 's');
	take(parser, 'u');
	struct span name = take_counted(&parser->at, true);
	parser->has_failed |= !name.data;
	if (out)
		buffer_append(out, name.data, name.size);
	return name.size;
}

static void take_part(struct parser *parser, struct buffer *out);

static void skip_constant(struct parser *parser)
{
	if (take(parser, 'B')) {
		take_number(parser);
	} else if (!take(parser, 'p')) { // a letter for its type, and hex digits
		parser->at += strspn(parser->at, TEXT_DIGITS "abcdefghijlmnostxy");
		parser->has_failed |= !take(parser, '_');
	}
}

static void take_list(struct parser *parser, struct buffer *out)
{
	for (const char *comma = ""; !take_end(parser); comma = ", ") {
		put(out, comma);
		if (take(parser, 'L'))
			take_number(parser);
		else if (take(parser, 'K'))
			skip_constant(parser);
		else
			take_part(parser, out);
	}
}

// A name inside another. A namespace in upper case is the compiler's, as for closures.
static void take_nested(struct parser *parser, struct buffer *out)
{
	char space = *parser->at;
	parser->at += space != '\0';
	take_part(parser, out);
	put(out, "::");
	bool is_special = isupper((unsigned char)space);
	if (is_special)
		put(out, space == 'C' ? "{{closure}}" : "{{shim}}");
	if (!take_identifier(parser, is_special ? NULL : out) && !is_special && out)
		out->size -= strlen("::");
}

// 'M' is a type's own impl, 'X' that of a trait for a type, and 'Y' a trait's default.
static void take_impl(struct parser *parser, char tag, struct buffer *out)
{
	if (tag != 'Y') {
		skip_tagged_number(parser, 's');
		take_part(parser, NULL);
	}
	put(out, tag == 'M' ? "" : "<");
	take_part(parser, out);
	if (tag == 'M')
		return;
	put(out, " as ");
	take_part(parser, out);
	put(out, ">");
}

static void take_function_type(struct parser *parser, struct buffer *out)
{
	skip_tagged_number(parser, 'G');
	take(parser, 'U');
	if (take(parser, 'K') && !take(parser, 'C'))
		take_identifier(parser, NULL);
	take_list(parser, NULL);
	take_part(parser, NULL);
	put(out, "fn");
}

// Prints only the first trait.
static void take_trait_object(struct parser *parser, struct buffer *out)
{
	put(out, "dyn ");
	skip_tagged_number(parser, 'G');
	for (; !take_end(parser); out = NULL) {
		take_part(parser, out);
		while (!parser->has_failed && take(parser, 'p')) {
			take_identifier(parser, NULL);
			take_part(parser, NULL);
		}
	}
	skip_tagged_number(parser, 'L');
}

static void take_reference_to_earlier(struct parser *parser, struct buffer *out)
{
	size_t offset = take_number(parser);
	const char *after = parser->at;
	parser->has_failed |= offset >= (size_t)(after - parser->start);
	if (!out || parser->has_failed)
		return;
	parser->at = parser->start + offset;
	take_part(parser, out);
	parser->at = after;
}

static void take_basic_type(struct parser *parser, char tag, struct buffer *out)
{
	// Each name follows its letter.
	static const char names[] = " ai8 bbool cchar df64 estr ff32 hu8 iisize jusize li32 mu32 "
				    "ni128 ou128 p_ si16 tu16 u() v... xi64 yu64 z!";
	const char *name = strstr(names, (char[]){ ' ', tag, '\0' });
	parser->has_failed |= !name;
	if (name && out)
		buffer_append(out, name + 2, strcspn(name + 2, " "));
}

static void take_tagged(struct parser *parser, char tag, struct buffer *out)
{
	if (tag == 'C') { // a crate
		take_identifier(parser, out);
	} else if (tag == 'N') {
		take_nested(parser, out);
	} else if (strchr("MXY", tag)) {
		take_impl(parser, tag, out);
	} else if (tag == 'I') { // generic arguments follow
		take_part(parser, out);
		take_list(parser, NULL);
	} else if (tag == 'B') {
		take_reference_to_earlier(parser, out);
	} else if (tag == 'A' || tag == 'S') { // an array or a slice
		put(out, "[");
		take_part(parser, out);
		put(out, "]");
		if (tag == 'A')
			skip_constant(parser);
	} else if (tag == 'T') {
		put(out, "(");
		take_list(parser, out);
		put(out, ")");
	} else if (strchr("RQPO", tag)) { // references and pointers
		put(out, tag == 'R' || tag == 'Q' ? "&" : "*");
		skip_tagged_number(parser, 'L');
		take_part(parser, out);
	} else if (tag == 'F') {
		take_function_type(parser, out);
	} else if (tag == 'D') {
		take_trait_object(parser, out);
	} else {
		take_basic_type(parser, tag, out);
	}
}

// A path or a type. No letter starts both.
static void take_part(struct parser *parser, struct buffer *out)
{
	parser->has_failed |=
		!*parser->at || ++parser->steps > MAX_STEPS || parser->nesting == MAX_NESTING;
	if (parser->has_failed)
		return;
	parser->nesting++;
	take_tagged(parser, *parser->at++, out);
	parser->nesting--;
}

char *rust_demangle(const char *symbol)
{
	AUTO(buffer_deinit) struct buffer out = { 0 };
	const char *legacy = text_after(symbol, "_ZN"), *v0 = text_after(symbol, "_R");
	bool is_rust = legacy && put_legacy(legacy, &out);
	if (v0 && *v0 && strchr("NI", *v0)) {
		struct parser parser = { .start = v0, .at = v0 };
		take_part(&parser, &out);
		is_rust = !parser.has_failed;
	}
	return is_rust ? xstrdup(buffer_text(&out)) : NULL;
}
