// Helpers for C strings: taking apart the line-oriented text of tracefs and /proc, and making any
// bytes safe to print.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/buffer.h"

#define TEXT_DIGITS "0123456789"
#define TEXT_HEX_DIGITS TEXT_DIGITS "abcdefABCDEF"
#define TEXT_IDENTIFIER TEXT_DIGITS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_SPACE " \t\r\n"

// These return the next line, or blank-separated word, and move *cursor past it. They end it with a
// NUL in place, and return NULL at the end of the text.
char *text_next_line(char **cursor);
char *text_next_word(char **cursor);

// Cuts up to `capacity` words out of `line`, in place, and returns how many.
size_t text_split(char *line, char **words, size_t capacity);

// Removes white space at both ends, in place.
char *text_trim(char *text);

// Decodes each \NNN in place, which is how mountinfo has white space and backslashes.
void text_unescape_octal(char *text);

// For a text that is NULL when absent.
static inline const char *or_empty(const char *text)
{
	return text ? text : "";
}

bool text_equal(const char *a, const char *b);

// What follows `prefix`, or NULL if the text does not start with it.
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

// True if the text is not empty and has only characters of `allowed`.
bool text_only_has(const char *text, const char *allowed);

// True if the whole text is one decimal number that fits.
bool text_to_u64(const char *text, uint64_t *value);
bool text_to_i64(const char *text, int64_t *value);

// The decimal number at the start of the text, after any blanks; 0 if there is none or it is NULL.
uint64_t text_leading_u64(const char *text);

// In lines of "key: value", where the value of `key` starts. NULL if no line has it.
const char *text_value_of(const char *lines, const char *key);

// Two lower-case hex digits for each byte. The caller frees the result.
char *text_of_hex(const uint8_t *bytes, size_t size);

// The size of the UTF-8 character at `start`, or 0 if it is invalid or a control character. `size`
// must be at least 1.
size_t text_printable_size(const char *start, size_t size);
// Appends the text with control characters and invalid UTF-8 written as \xNN.
void text_append_printable(struct buffer *out, const char *text, size_t size);
// These append the formatted text as text_append_printable does, and then a newline.
PRINTF_LIKE(2, 3) void text_append_line(struct buffer *out, const char *format, ...);
PRINTF_LIKE(2, 0) void text_append_vline(struct buffer *out, const char *format, va_list args);
