#include "wire/text_lexer.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

// True if the next character is one of the set.
static bool is_in(const struct text_lexer *lexer, const char *set)
{
	return lexer->pos < lexer->end && *lexer->pos && strchr(set, *lexer->pos);
}

// True if the text comes next.
static bool is_at(const struct text_lexer *lexer, const char *text)
{
	size_t size = strlen(text);
	return (size_t)(lexer->end - lexer->pos) >= size && memcmp(lexer->pos, text, size) == 0;
}

int text_lexer_init(struct text_lexer *lexer, const char *source_name, const char *text,
		    size_t size, struct failure *err)
{
	*lexer = (struct text_lexer){
		.source_name = source_name, .start = text, .pos = text, .end = text + size
	};
	if (is_at(lexer, "\xff\xfe") || is_at(lexer, "\xfe\xff"))
		return text_lexer_refuse(lexer, text, err, "the text is UTF-16; save it as UTF-8");
	if (is_at(lexer, BYTE_ORDER_MARK)) {
		lexer->pos += strlen(BYTE_ORDER_MARK);
		lexer->start = lexer->pos;
	}
	return text_lexer_next(lexer, err);
}

void text_lexer_deinit(struct text_lexer *lexer)
{
	buffer_deinit(&lexer->value);
}

void text_lexer_locate(const struct text_lexer *lexer, const char *place, struct failure *err)
{
	size_t line = 1, column = 1;
	for (const char *at = lexer->start; at < place; at++) {
		if (*at == '\n' || (*at == '\r' && (at + 1 == lexer->end || at[1] != '\n'))) {
			line++;
			column = 1;
		} else if ((*at & 0xc0) != 0x80) { // a UTF-8 character counts once
			column++;
		}
	}
	failure_add_context(err, "%s:%zu:%zu", lexer->source_name, line, column);
}

// Skips comments too.
static void skip_blanks(struct text_lexer *lexer)
{
	for (;;) {
		while (is_in(lexer, TEXT_SPACE "\f\v"))
			lexer->pos++;
		if (!is_at(lexer, "#") && !is_at(lexer, "//"))
			return;
		while (lexer->pos < lexer->end && !is_in(lexer, "\r\n"))
			lexer->pos++;
	}
}

// Reads up to `most` digits. Returns how many there were.
static int read_digits(struct text_lexer *lexer, uint32_t base, int most, uint32_t *value)
{
	const char *digits = base == 8 ? "01234567" : TEXT_HEX_DIGITS;
	int count = 0;
	for (*value = 0; count < most && is_in(lexer, digits); count++) {
		const char digit[] = { *lexer->pos++, '\0' };
		*value = *value * base + (uint32_t)strtoul(digit, NULL, 16);
	}
	return count;
}

static void append_utf8(struct buffer *out, uint32_t code)
{
	// The first byte says how many more follow, and each of those holds 6 bits.
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int more = 0;
	if (code >= 0x10000)
		more = 3;
	else if (code >= 0x800)
		more = 2;
	else if (code >= 0x80)
		more = 1;
	for (int i = more; i >= 0; i--) {
		uint32_t bits = code >> (6 * i);
		uint8_t byte = (uint8_t)(i == more ? leads[more] | bits : 0x80 | (bits & 0x3f));
		buffer_append(out, &byte, 1);
	}
}

// Reads what follows a backslash, and appends its meaning to the value. False for a bad escape.
static bool read_escape(struct text_lexer *lexer)
{
	static const char letters[] = "abfnrtv\\'\"?", meanings[] = "\a\b\f\n\r\t\v\\'\"?";
	uint32_t code;
	if (is_in(lexer, "uU")) {
		int wanted = *lexer->pos++ == 'u' ? 4 : 8;
		if (read_digits(lexer, 16, wanted, &code) != wanted || code > 0x10ffff ||
		    (code >= 0xd800 && code <= 0xdfff))
			return false;
		append_utf8(&lexer->value, code);
		return true;
	}
	if (is_in(lexer, letters)) {
		code = (uint8_t)meanings[strchr(letters, *lexer->pos++) - letters];
	} else if (is_in(lexer, "xX")) {
		lexer->pos++;
		if (!read_digits(lexer, 16, 2, &code))
			return false;
	} else if (!read_digits(lexer, 8, 3, &code) || code > 0xff) {
		return false;
	}
	buffer_append(&lexer->value, &(uint8_t){ (uint8_t)code }, 1);
	return true;
}

static int read_string(struct text_lexer *lexer, struct failure *err)
{
	const char *opening = lexer->pos++;
	while (lexer->pos < lexer->end && !is_in(lexer, "\r\n")) {
		const char *at = lexer->pos++;
		if (*at == *opening)
			return 0;
		if (*at != '\\')
			buffer_append(&lexer->value, at, 1);
		else if (!read_escape(lexer))
			return text_lexer_refuse(lexer, at, err,
						 "unknown escape; write a backslash as \\\\");
	}
	return text_lexer_refuse(lexer, opening, err, "this string is not closed on its line");
}

// Names the mistakes that a word processor or another config language leads to.
static int refuse_character(const struct text_lexer *lexer, struct failure *err)
{
	const char *at = lexer->pos;
	if (is_at(lexer, "\u201c") || is_at(lexer, "\u201d") || is_at(lexer, "\u2018") ||
	    is_at(lexer, "\u2019"))
		return text_lexer_refuse(lexer, at, err, "a curly quote; use \" or '");
	if (is_at(lexer, "\xc2\xa0"))
		return text_lexer_refuse(lexer, at, err, "a no-break space; use a plain one");
	if (*at == '=')
		return text_lexer_refuse(lexer, at, err, "unexpected '='; write NAME: VALUE");
	if (*at > ' ' && *at < 0x7f)
		return text_lexer_refuse(lexer, at, err, "unexpected '%c'; text needs quotes", *at);
	return text_lexer_refuse(lexer, at, err, "unexpected byte 0x%02x", (uint8_t)*at);
}

int text_lexer_next(struct text_lexer *lexer, struct failure *err)
{
	skip_blanks(lexer);
	lexer->token_start = lexer->pos;
	lexer->value.size = 0;
	if (lexer->pos == lexer->end) {
		lexer->token = TOKEN_END;
	} else if (is_in(lexer, "{}<>[]:,;")) {
		lexer->token = (uint8_t)*lexer->pos++;
	} else if (is_in(lexer, "\"'")) {
		lexer->token = TOKEN_STRING;
		// Strings that follow one another are one string.
		for (; is_in(lexer, "\"'"); skip_blanks(lexer))
			if (read_string(lexer, err) < 0)
				return -EINVAL;
	} else if (is_in(lexer, TEXT_IDENTIFIER "+-.")) {
		lexer->token = TOKEN_WORD;
		while (is_in(lexer, TEXT_IDENTIFIER "+-."))
			buffer_append(&lexer->value, lexer->pos++, 1);
	} else {
		return refuse_character(lexer, err);
	}
	return 0;
}
