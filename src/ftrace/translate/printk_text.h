// Formats the message of a trace_printk call. The kernel records only the address of the format
// string and the packed arguments (ftrace/bprint), and leaves the formatting to the reader.
#pragma once

#include <stdint.h>

#include "base/span.h"
#include "ftrace/translate/field_types.h"
#include "ftrace/translate/pointers.h"

// Writes at most PRINTK_FORMATS_MAX_STRING bytes and a NUL, and returns the end of the text.
// Returns NULL if a number is missing from the arguments or a conversion is unknown. `field` gives
// the kernel's byte order and the size of its long.
uint8_t *printk_text_write(uint8_t *out, struct span format, struct span arguments,
			   const struct field_access *field, const struct pointers *pointers);
