#include "ftrace/translate/printk_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/format/printk_formats.h"

// A cursor over the arguments, as the kernel's vbin_printf packs them. A number is aligned to its
// size, or to 4 bytes if it is larger. A string is copied in with its NUL, and is not aligned.
struct arguments {
	const uint8_t *start;
	size_t at, size;
	size_t long_size;
	bool big_endian;
};

// One "%[flags][width][.precision][length]letter" of the format.
struct conversion {
	char flags[8];
	int width;     // negative to pad on the right
	int precision; // negative for none
	size_t size;   // of the argument, in bytes
	char letter;
	char extension; // the character after "%p", such as the S of "%pS"; 0 for none
};

static bool read_number(struct arguments *arguments, size_t size, uint64_t *value)
{
	size_t alignment = MIN(size, 4);
	size_t at = (arguments->at + alignment - 1) / alignment * alignment;
	if (at + size > arguments->size)
		return false;
	*value = load_uint(arguments->start + at, size, arguments->big_endian);
	arguments->at = at + size;
	return true;
}

// Parses a width or a precision: digits, or a "*" that stands for the next argument. Returns false,
// with *amount unchanged, if there is neither.
static bool parse_amount(const char **at, struct arguments *arguments, int *amount)
{
	uint64_t value;
	if (**at == '*' && read_number(arguments, 4, &value)) {
		++*at;
		int64_t number = (int32_t)value;
		*amount = (int)MAX(MIN(number, PRINTK_FORMATS_MAX_STRING),
				   -PRINTK_FORMATS_MAX_STRING);
		return true;
	}
	size_t digits = strspn(*at, TEXT_DIGITS);
	if (!digits)
		return false;
	value = text_leading_u64(*at);
	*amount = (int)MIN(value, PRINTK_FORMATS_MAX_STRING);
	*at += digits;
	return true;
}

// Parses length modifiers such as "hh" and "ll", and returns the size that they give an integer.
static size_t parse_length(const char **at, size_t long_size)
{
	size_t size = 4;
	bool has_long = false;
	for (; **at && strchr("hlLzZt", **at); ++*at) {
		if (**at == 'h') {
			size = MAX(size / 2, 1);
		} else if (**at == 'L' || has_long) {
			size = 8;
		} else {
			size = long_size;
			has_long = true;
		}
	}
	return size;
}

// *at starts after the percent sign, and ends after the conversion.
static struct conversion parse_conversion(const char **at, struct arguments *arguments)
{
	struct conversion c = { .precision = -1 };
	size_t flags = strspn(*at, "-+ #0");
	memcpy(c.flags, *at, MIN(flags, sizeof(c.flags) - 1));
	*at += flags;
	parse_amount(at, arguments, &c.width);
	if (strchr(c.flags, '-'))
		c.width = -abs(c.width);
	if (**at == '.') {
		++*at;
		if (parse_amount(at, arguments, &c.precision))
			c.precision = MAX(c.precision, 0);
	}
	c.size = parse_length(at, arguments->long_size);
	c.letter = **at;
	if (c.letter)
		++*at;

	if (c.letter == 'c') {
		c.size = 1;
	} else if (c.letter == 'p') {
		// As in the kernel, all letters and digits after "%p" belong to the conversion.
		size_t suffix = MIN(strspn(*at, TEXT_IDENTIFIER), strcspn(*at, "_"));
		if (suffix)
			c.extension = **at;
		c.size = arguments->long_size;
		*at += suffix;
	}
	return c;
}

// For a conversion such as "%pI4" the kernel follows the pointer at once, and packs the text.
static bool is_packed_as_text(const struct conversion *c)
{
	return c->letter == 's' || (c->extension && !strchr("SsFfxKeB", c->extension));
}

// Each put_ function returns the size that the whole text needs, as snprintf does.
static int put_text(char *out, size_t room, const struct conversion *c, struct arguments *arguments)
{
	const char *text = (const char *)arguments->start + arguments->at;
	size_t size = strnlen(text, arguments->size - arguments->at);
	arguments->at = MIN(arguments->at + size + 1, arguments->size);
	size_t limit = c->precision < 0 ? PRINTK_FORMATS_MAX_STRING : (size_t)c->precision;
	return snprintf(out, room, "%*.*s", c->width, (int)MIN(size, limit), text);
}

static int put_pointer(char *out, size_t room, char extension, uint64_t address,
		       const struct pointers *pointers)
{
	struct kernel_symbol symbol;
	bool wants_symbol = extension && strchr("SsFfB", extension);
	if (wants_symbol && pointers->policy.symbols &&
	    kallsyms_find(pointers->policy.symbols, address, &symbol)) {
		if (extension == 's' || extension == 'f')
			return snprintf(out, room, "%s", symbol.name);
		return snprintf(out, room, "%s+0x%" PRIx64, symbol.name, address - symbol.address);
	}
	// "%px" asks for the real address.
	uint64_t shown = extension == 'x' ? address : pointers_unnamed(pointers, address);
	return snprintf(out, room, "0x%" PRIx64, shown);
}

// The format for an integer is put together here, from characters that have been checked.
#pragma GCC diagnostic ignored "-Wformat-nonliteral"

// Returns -1 if the conversion is unknown or its number is missing.
static int put_argument(char *out, size_t room, const struct conversion *c,
			struct arguments *arguments, const struct pointers *pointers)
{
	if (is_packed_as_text(c))
		return put_text(out, room, c, arguments);
	uint64_t value;
	if (!c->letter || !strchr("cdiuxXop", c->letter) ||
	    !read_number(arguments, c->size, &value))
		return -1;
	if (c->letter == 'c')
		return snprintf(out, room, "%*c", c->width, (char)value);
	if (c->letter == 'p')
		return put_pointer(out, room, c->extension, value, pointers);
	if (c->letter == 'd' || c->letter == 'i')
		value = sign_extend(value, c->size);
	char format[32];
	snprintf(format, sizeof(format), "%%%s*.*ll%c", c->flags, c->letter);
	return snprintf(out, room, format, c->width, c->precision, value);
}

uint8_t *printk_text_write(uint8_t *out, struct span format, struct span arguments,
			   const struct field_access *field, const struct pointers *pointers)
{
	AUTO_FREE char *text = span_to_text(format);
	struct arguments cursor = { .start = arguments.data,
				    .size = arguments.size,
				    .long_size = field->long_size,
				    .big_endian = field->big_endian };
	char *end = (char *)out, *limit = end + PRINTK_FORMATS_MAX_STRING;
	for (const char *at = text; *at && end < limit;) {
		if (*at != '%') {
			*end++ = *at++;
		} else if (at[1] == '%') {
			*end++ = '%';
			at += 2;
		} else {
			at++;
			struct conversion c = parse_conversion(&at, &cursor);
			int size =
				put_argument(end, (size_t)(limit - end) + 1, &c, &cursor, pointers);
			if (size < 0)
				return NULL;
			end += MIN(size, limit - end);
		}
	}
	return (uint8_t *)end;
}
