#include "base/json.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

// For a code point below U+10000.
static uint8_t *put_code_point(uint8_t *out, unsigned code)
{
	*out++ = '\\';
	*out++ = 'u';
	for (int shift = 12; shift >= 0; shift -= 4)
		*out++ = (uint8_t)TEXT_HEX_DIGITS[code >> shift & 0xf];
	return out;
}

// U+0080 to U+009F are valid UTF-8, but a terminal acts on them.
static bool starts_with_c1_control(const uint8_t *text, size_t size)
{
	return size >= 2 && text[0] == 0xc2 && text[1] >= 0x80 && text[1] < 0xa0;
}

// Printable ASCII, without the quote and the backslash. A table is cheaper than comparisons, and
// `dump --json` tests every byte of every name.
static const bool needs_no_escape[256] = {
	[' ' ... '"' - 1] = true,
	['"' + 1 ... '\\' - 1] = true,
	['\\' + 1 ... '~'] = true,
};

uint8_t *json_escape(uint8_t *out, struct span text)
{
	const uint8_t *bytes = text.data;
	for (size_t at = 0; at < text.size;) {
		uint8_t byte = bytes[at];
		if (LIKELY(needs_no_escape[byte])) {
			*out++ = byte;
			at++;
			continue;
		}
		size_t size = text_printable_size((const char *)bytes + at, text.size - at);
		if (size) {
			if (byte == '"' || byte == '\\')
				*out++ = '\\';
			out = mempcpy(out, bytes + at, size);
			at += size;
		} else if (starts_with_c1_control(bytes + at, text.size - at)) {
			out = put_code_point(out, bytes[at + 1]);
			at += 2;
		} else {
			out = put_code_point(out, byte < 0x80 ? byte : 0xfffd);
			at++;
		}
	}
	return out;
}

void json_key(struct buffer *out, const char *key)
{
	if (out->size && !strchr("{[\n", out->data[out->size - 1]))
		buffer_append(out, ",", 1);
	if (key)
		buffer_printf(out, "\"%s\":", key);
}

void json_open(struct buffer *out, const char *key, char bracket)
{
	json_key(out, key);
	buffer_append(out, &bracket, 1);
}

void json_close(struct buffer *out, char bracket)
{
	buffer_append(out, &bracket, 1);
}

void json_string(struct buffer *out, const char *key, const char *text)
{
	json_key(out, key);
	if (!text) {
		buffer_printf(out, "null");
		return;
	}
	buffer_append(out, "\"", 1);
	struct span plain = { text, strlen(text) };
	uint8_t *end = json_escape(buffer_reserve(out, JSON_MAX_ESCAPE_SIZE * plain.size), plain);
	out->size = (size_t)(end - out->data);
	buffer_append(out, "\"", 1);
}

void json_uint(struct buffer *out, const char *key, uint64_t value)
{
	json_key(out, key);
	buffer_printf(out, "%" PRIu64, value);
}

void json_bool(struct buffer *out, const char *key, bool value)
{
	json_key(out, key);
	buffer_printf(out, "%s", value ? "true" : "false");
}

void json_strings(struct buffer *out, const char *key, const struct strings *list)
{
	json_open(out, key, '[');
	FOR_EACH(text, list->items, list->count)
		json_string(out, NULL, *text);
	json_close(out, ']');
}

void json_uint_or_null(struct buffer *out, const char *key, uint64_t value)
{
	if (value == JSON_NULL)
		json_string(out, key, NULL);
	else
		json_uint(out, key, value);
}
