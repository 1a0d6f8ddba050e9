#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

char *text_next_line(char **cursor)
{
	char *line = *cursor;
	if (!*line)
		return NULL;
	char *end = strchrnul(line, '\n');
	*cursor = *end ? end + 1 : end;
	*end = '\0';
	return line;
}

char *text_next_word(char **cursor)
{
	char *word = *cursor + strspn(*cursor, TEXT_SPACE);
	if (!*word)
		return NULL;
	char *end = word + strcspn(word, TEXT_SPACE);
	*cursor = *end ? end + 1 : end;
	*end = '\0';
	return word;
}

size_t text_split(char *line, char **words, size_t capacity)
{
	size_t count = 0;
	while (count < capacity && (words[count] = text_next_word(&line)))
		count++;
	return count;
}

char *text_trim(char *text)
{
	text += strspn(text, TEXT_SPACE);
	size_t size = strlen(text);
	while (size && strchr(TEXT_SPACE, text[size - 1]))
		text[--size] = '\0';
	return text;
}

void text_unescape_octal(char *text)
{
	char *out = text;
	for (; *text; text++) {
		if (*text == '\\' && strspn(text + 1, "01234567") >= 3) {
			*out++ = (char)((text[1] & 7) << 6 | (text[2] & 7) << 3 | (text[3] & 7));
			text += 3;
		} else {
			*out++ = *text;
		}
	}
	*out = '\0';
}

bool text_equal(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

const char *text_after(const char *text, const char *prefix)
{
	// Most calls fail at the first letter, so this loop is faster than strlen and strncmp.
	for (; *prefix; text++, prefix++)
		if (*text != *prefix)
			return NULL;
	return text;
}

bool text_ends_with(const char *text, const char *suffix)
{
	size_t size = strlen(text), suffix_size = strlen(suffix);
	return size >= suffix_size && text_equal(text + size - suffix_size, suffix);
}

bool text_only_has(const char *text, const char *allowed)
{
	return *text && !text[strspn(text, allowed)];
}

bool text_to_u64(const char *text, uint64_t *value)
{
	if (!text_only_has(text, TEXT_DIGITS))
		return false;
	errno = 0;
	*value = strtoull(text, NULL, 10);
	return errno == 0;
}

bool text_to_i64(const char *text, int64_t *value)
{
	bool is_negative = *text == '-';
	uint64_t size;
	if (!text_to_u64(text + is_negative, &size) || size > (uint64_t)INT64_MAX + is_negative)
		return false;
	*value = (int64_t)(is_negative ? -size : size);
	return true;
}

uint64_t text_leading_u64(const char *text)
{
	return text ? strtoull(text, NULL, 10) : 0;
}

const char *text_value_of(const char *lines, const char *key)
{
	while (*lines) {
		const char *rest = text_after(lines, key);
		if (rest && *rest == ':')
			return rest + 1 + strspn(rest + 1, " \t");
		lines = strchrnul(lines, '\n');
		if (*lines)
			lines++;
	}
	return NULL;
}

size_t text_printable_size(const char *start, size_t size)
{
	const uint8_t *text = (const uint8_t *)start;
	if (text[0] < 0x80)
		return text[0] >= ' ' && text[0] != 0x7f;
	if (text[0] < 0xc2 || text[0] > 0xf4)
		return 0;
	// The first byte is 110xxxxx, 1110xxxx or 11110xxx, and each further one is 10xxxxxx.
	size_t length = 2;
	if (text[0] >= 0xf0)
		length = 4;
	else if (text[0] >= 0xe0)
		length = 3;
	if (length > size)
		return 0;
	uint32_t code = text[0] & (0x7fU >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3fU);
	}
	// Below 0xa0 are the C1 controls; the other minimums rule out overlong forms.
	static const uint32_t minimum[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };
	bool surrogate = code >= 0xd800 && code <= 0xdfff;
	return code >= minimum[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

void text_append_printable(struct buffer *out, const char *text, size_t size)
{
	for (size_t at = 0; at < size;) {
		size_t length = text_printable_size(text + at, size - at);
		if (length)
			buffer_append(out, text + at, length);
		else
			buffer_printf(out, "\\x%02x", (uint8_t)text[at]);
		at += MAX(length, 1);
	}
}

void text_append_vline(struct buffer *out, const char *format, va_list args)
{
	struct buffer raw = { 0 };
	buffer_vprintf(&raw, format, args);
	text_append_printable(out, (const char *)raw.data, raw.size);
	buffer_append(out, "\n", 1);
	buffer_deinit(&raw);
}

void text_append_line(struct buffer *out, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	text_append_vline(out, format, args);
	va_end(args);
}

char *text_of_hex(const uint8_t *bytes, size_t size)
{
	struct buffer text = { 0 };
	FOR_EACH(byte, bytes, size)
		buffer_printf(&text, "%02x", *byte);
	return buffer_text(&text);
}
