// The message of trace_printk, from its format and the arguments that the kernel has packed.
#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "ftrace/translate/field_encoders.h"

struct packed {
	const uint8_t *start;
	size_t at, size;
	const struct field_access *field;
	struct pointers *pointers;
};

// Each is aligned to its size, up to 4 bytes.
static bool take_number(struct packed *packed, size_t size, uint64_t *value)
{
	size_t step = MIN(size, 4), at = (packed->at + step - 1) / step * step;
	if (at + size > packed->size)
		return false;
	*value = load_uint(packed->start + at, size, packed->field->big_endian);
	packed->at = at + size;
	return true;
}

struct conversion {
	char flags[8];
	int width;     // negative to pad on the right
	int precision; // -1 for none
	size_t size;
	char letter, extension;
};

// False, with *amount unchanged, if there is none.
static bool take_amount(const char **at, struct packed *packed, int *amount)
{
	uint64_t value = 0;
	size_t digits = strspn(*at, TEXT_DIGITS);
	int sign = 1;
	if (**at == '*' && take_number(packed, 4, &value)) {
		++*at;
		sign = value >> 31 ? -1 : 1;
		value = sign < 0 ? -sign_extend(value, 4) : value;
	} else if (digits) {
		value = text_leading_u64(*at);
	} else {
		return false;
	}
	*at += digits;
	*amount = sign * (int)MIN(value, PRINTK_FORMATS_MAX_STRING);
	return true;
}

// From after the percent sign.
static struct conversion take_conversion(const char **at, struct packed *packed)
{
	struct conversion c = { .precision = -1, .size = 4 };
	size_t flags = strspn(*at, "-+ #0");
	memcpy(c.flags, *at, MIN(flags, sizeof(c.flags) - 1));
	*at += flags;
	take_amount(at, packed, &c.width);
	c.width = strchr(c.flags, '-') ? -abs(c.width) : c.width;
	if (**at == '.' && ++*at && take_amount(at, packed, &c.precision))
		c.precision = MAX(c.precision, 0);
	for (int longs = 0; **at && strchr("hlLzZt", **at); ++*at)
		c.size = **at == 'h'		  ? MAX(c.size / 2, 1)
			 : **at == 'L' || longs++ ? 8
						  : packed->field->long_size;
	c.letter = **at;
	*at += **at != '\0';
	if (c.letter == 'p') {
		size_t rest = strspn(*at, TEXT_IDENTIFIER);
		rest = MIN(rest, strcspn(*at, "_"));
		c.extension = (char)(rest ? **at : 0);
		c.size = packed->field->long_size;
		*at += rest;
	}
	c.size = c.letter == 'c' ? 1 : c.size;
	return c;
}

#pragma GCC diagnostic ignored \
	"-Wformat-nonliteral" // it is put together here, from known characters

// Returns the size that it wants, as snprintf does, or -1 if the argument is missing.
static int put_argument(char *out, size_t room, struct conversion c, struct packed *packed,
			const struct kallsyms *symbols)
{
	char format[32];
	// The kernel has already followed any pointer that it could not keep as a number.
	if (c.letter == 's' || (c.extension && !strchr("SsFfxKeB", c.extension))) {
		const char *text = (const char *)packed->start + packed->at;
		size_t size = strnlen(text, packed->size - packed->at);
		packed->at = MIN(packed->at + size + 1, packed->size);
		return snprintf(out, room, "%*.*s", c.width,
				(int)MIN(size, (size_t)(c.precision < 0 ? PRINTK_FORMATS_MAX_STRING
									: c.precision)),
				text);
	}
	uint64_t value;
	struct kernel_symbol symbol;
	if (!c.letter || !strchr("cdiuxXop", c.letter) || !take_number(packed, c.size, &value))
		return -1;
	if (c.letter == 'c')
		return snprintf(out, room, "%*c", c.width, (char)value);
	if (c.extension && strchr("SsFfB", c.extension) && symbols &&
	    kallsyms_find(symbols, value, &symbol))
		return snprintf(out, room, strchr("sf", c.extension) ? "%s" : "%s+0x%" PRIx64,
				symbol.name, value - symbol.address);
	if (c.letter == 'p')
		return snprintf(out, room, "0x%" PRIx64,
				c.extension == 'x' ? value
						   : pointers_unnamed(packed->pointers, value));
	snprintf(format, sizeof(format), "%%%s*.*ll%c", c.flags, c.letter);
	return snprintf(out, room, format, c.width, c.precision,
			strchr("di", c.letter) ? sign_extend(value, c.size) : value);
}

uint8_t *encode_printk(uint8_t *out, struct field_input in)
{
	const struct field_access *field = in.field;
	struct span known = printk_formats_find(
		&in.context->strings, load_uint(in.record.data + field->offset - field->long_size,
						field->long_size, field->big_endian));
	if (!known.data) // as from a module that was loaded since; the words are still worth having
		return encode_array(out, in);
	AUTO_FREE char *format = span_to_text(known);
	struct packed packed = { in.record.data + field->offset, 0, in.record.size - field->offset,
				 field, &in.context->pointers };
	char *end = (char *)out, *limit = end + PRINTK_FORMATS_MAX_STRING;
	for (const char *at = format; *at && end < limit;) {
		if (*at++ != '%' || (*at == '%' && at++)) {
			*end++ = at[-1];
			continue;
		}
		int size =
			put_argument(end, (size_t)(limit - end) + 1, take_conversion(&at, &packed),
				     &packed, in.context->pointers.symbols);
		if (size < 0)
			return NULL;
		end += MIN(size, limit - end);
	}
	return (uint8_t *)end;
}
