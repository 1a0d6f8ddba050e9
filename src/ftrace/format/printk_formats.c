#include "ftrace/format/printk_formats.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ftrace/format/page.h"

// The kernel escapes newlines, tabs and quotes, but not backslashes.
static size_t unescape(uint8_t *out, const char *text, const char *end)
{
	static const char letters[] = "nt\"", meanings[] = "\n\t\"";
	size_t size = 0;
	for (; text < end; text++) {
		const char *letter = NULL;
		if (*text == '\\' && text + 1 < end)
			letter = strchr(letters, text[1]);
		if (letter) {
			out[size++] = (uint8_t)meanings[letter - letters];
			text++;
		} else {
			out[size++] = (uint8_t)*text;
		}
	}
	return size;
}

// A line reads `0xADDRESS : "TEXT"`. Of several lines for one address, the first counts.
static void parse_line(struct printk_formats *strings, const char *line, const char *end)
{
	if (!text_after(line, "0x"))
		return;
	char *rest;
	uint64_t address = strtoull(line, &rest, 16);
	const char *text = text_after(rest, " : \"");
	if (!text || text >= end || end[-1] != '"' || map_get(&strings->places, address))
		return;

	uint8_t *out = buffer_reserve(&strings->text, (size_t)(end - text) + PAGE_SLACK);
	size_t size = unescape(out, text, end - 1);
	size = MIN(size, PRINTK_FORMATS_MAX_STRING);
	map_set(&strings->places, address, (uint64_t)(strings->text.size + 1) << 32 | size);
	strings->text.size += size;
}

void printk_formats_parse(struct printk_formats *strings, const char *text)
{
	while (*text) {
		const char *end = strchrnul(text, '\n');
		parse_line(strings, text, end);
		text = *end ? end + 1 : end;
	}
}

void printk_formats_deinit(struct printk_formats *strings)
{
	map_deinit(&strings->places);
	buffer_deinit(&strings->text);
}
