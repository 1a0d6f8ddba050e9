// The table of field types: every kind of kernel field, how to recognise it, which protobuf types
// it may fill, and its encoder. A new kind is one row here, with a matcher in field_types.c and an
// encoder in field_encoders.c if no existing one fits.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ftrace/format/format.h"
#include "ftrace/format/page.h"

// The type of the protobuf field that a value is written to.
enum field_target {
	TO_UINT32 = 1 << 0,
	TO_UINT64 = 1 << 1,
	TO_INT32 = 1 << 2,
	TO_INT64 = 1 << 3,
	TO_STRING = 1 << 4,
	TO_BYTES = 1 << 5,
	TO_REPEATED = 1 << 6, // one integer for each element
	// A string that spells the value out, such as {7,8,9}. Every type can do that.
	TO_DISPLAY = 1 << 7,

	// A varint holds any value whatever the declared width or sign, and Perfetto reads it
	// whole.
	TO_INTEGER = TO_UINT32 | TO_UINT64 | TO_INT32 | TO_INT64,
	TO_NUMBER = TO_INTEGER | TO_STRING,
	TO_TEXT = TO_STRING | TO_BYTES,
};

enum field_trait {
	PLAIN = 1 << 0,	   // the value is the stored integer, so it can take the fast path
	TASK = 1 << 1,	   // a thread id
	INODE = 1 << 2,	   // an inode number
	DEVICE = 1 << 3,   // the device of the event's inodes
	QUOTED = 1 << 4,   // needs quotes when it stands among other text
	POINTER = 1 << 5,  // is written as pointers.h says
	POINTED = 1 << 6,  // needs printk_formats
	TRAILING = 1 << 7, // runs to the end of the record
	OPTIONAL = 1 << 8, // having no value is not a failure
};

// The first row whose size and matcher fit a field gives its type; the last row fits every field.
// The rows with is_never are other ways to write a field, which a plan may choose.
//
//   size      the field's size in bytes, or 0 for any
//   may fill  the targets that the type can have in one of Perfetto's messages
//   own       the target in a self-described event
//   growth    the most bytes written for each byte read; 0 for a single value
// clang-format off
#define FIELD_TYPES(X) \
/*	  id               name               matcher            size  may fill                 own         traits           growth  encoder */ \
	X(LOC_STRINGS,     "string array",    is_loc_strings,    0, TO_STRING,               TO_DISPLAY, 0,                 2,  encode_located_strings) \
	X(CPU_MASK,        "CPU mask",        is_mask,           0, TO_NUMBER,               TO_DISPLAY, 0,                 56, encode_mask) \
	X(DATA_LOC,        "__data_loc",      is_data_loc_text,  0, TO_TEXT,                 TO_DISPLAY, QUOTED,            1,  encode_string) \
	X(REL_LOC,         "__rel_loc",       is_rel_loc_text,   0, TO_TEXT,                 TO_DISPLAY, QUOTED,            1,  encode_string) \
	X(DYNAMIC_BYTES,   "dynamic bytes",   is_located_bytes,  0, TO_TEXT,                 TO_DISPLAY, 0,                 4,  encode_bytes) \
	X(DYNAMIC_ARRAY,   "dynamic array",   is_located,        0, TO_TEXT,                 TO_DISPLAY, 0,                 5,  encode_array) \
	X(PRINTK,          "printk message",  is_printk,         0, TO_STRING,               TO_DISPLAY, QUOTED | TRAILING | POINTED, 5, encode_printk) \
	X(TRAILING_STRING, "trailing string", is_trailing_text,  0, TO_TEXT,                 TO_DISPLAY, QUOTED | TRAILING, 1,  encode_string) \
	X(TRAILING_ARRAY,  "trailing array",  is_trailing,       0, TO_TEXT,                 TO_DISPLAY, TRAILING,          5,  encode_array) \
	X(FIXED_STRINGS,   "string array",    is_fixed_strings,  0, TO_STRING,               TO_DISPLAY, 0,                 5,  encode_fixed_strings) \
	X(FIXED_STRING,    "fixed string",    is_fixed_text,     0, TO_TEXT,                 TO_DISPLAY, QUOTED,            1,  encode_fixed_string) \
	X(WORD_OF_BYTES,   "short byte array", is_word_of_bytes, 0, TO_INTEGER | TO_TEXT,    TO_DISPLAY, 0,                 4,  encode_bytes) \
	X(FIXED_BYTES,     "byte array",      is_fixed_bytes,    0, TO_TEXT,                 TO_DISPLAY, 0,                 4,  encode_bytes) \
	X(FIXED_ARRAY,     "array",           is_array,          0, TO_TEXT | TO_REPEATED,   TO_DISPLAY, 0,                 5,  encode_array) \
	X(STRING_POINTER,  "string pointer",  is_text_pointer,   0, TO_NUMBER,               TO_DISPLAY, QUOTED | POINTED,  0,  encode_string_pointer) \
	X(SYMBOL,          "kernel symbol",   is_code_pointer,   0, TO_NUMBER,               TO_UINT64,  POINTER,           0,  encode_pointer) \
	X(SYMBOL_NAME,     "symbol name",     is_never,          0, TO_STRING,               TO_DISPLAY, OPTIONAL,          0,  encode_symbol_name) \
	X(SYMBOL_ID,       "symbol id",       is_never,          0, TO_UINT64,               TO_UINT64,  OPTIONAL,          0,  encode_symbol_id) \
	X(SYMBOL_NAMES,    "symbol names",    is_never,          0, TO_STRING,               TO_DISPLAY, OPTIONAL,          270, encode_symbol_names) \
	X(BINARY,          "binary data",     is_never,          0, TO_STRING,               TO_DISPLAY, OPTIONAL,          4,  encode_binary) \
	X(WIDE_MASK,       "wide mask",       is_never,          0, TO_STRING,               TO_DISPLAY, OPTIONAL,          56, encode_wide_mask) \
	X(ZIGZAG,          "zigzag",          is_never,          0, TO_INT64,                TO_INT64,   0,                 0,  encode_zigzag) \
	X(BOOL,            "bool",            is_bool,           1, TO_NUMBER,               TO_UINT64,  PLAIN,             0,  encode_integer) \
	X(INODE32,         "inode32",         is_inode,          4, TO_NUMBER,               TO_UINT64,  PLAIN | INODE,     0,  encode_integer) \
	X(INODE64,         "inode64",         is_inode,          8, TO_NUMBER,               TO_UINT64,  PLAIN | INODE,     0,  encode_integer) \
	X(DEVICE32,        "devid32",         is_device,         4, TO_NUMBER,               TO_UINT64,  DEVICE,            0,  encode_device) \
	X(DEVICE64,        "devid64",         is_device,         8, TO_NUMBER,               TO_UINT64,  DEVICE,            0,  encode_device) \
	X(COMMON_PID,      "common pid",      is_common_pid,     4, TO_NUMBER,               TO_INT64,   PLAIN | TASK,      0,  encode_integer) \
	X(PID,             "pid",             is_pid,            4, TO_NUMBER,               TO_INT64,   PLAIN | TASK,      0,  encode_integer) \
	X(S8,              "int8",            is_signed,         1, TO_NUMBER,               TO_INT64,   PLAIN,             0,  encode_integer) \
	X(S16,             "int16",           is_signed,         2, TO_NUMBER,               TO_INT64,   PLAIN,             0,  encode_integer) \
	X(S32,             "int32",           is_signed,         4, TO_NUMBER,               TO_INT64,   PLAIN,             0,  encode_integer) \
	X(S64,             "int64",           is_signed,         8, TO_NUMBER,               TO_INT64,   PLAIN,             0,  encode_integer) \
	X(U8,              "uint8",           is_any,            1, TO_NUMBER,               TO_UINT64,  PLAIN,             0,  encode_integer) \
	X(U16,             "uint16",          is_any,            2, TO_NUMBER,               TO_UINT64,  PLAIN,             0,  encode_integer) \
	X(U32,             "uint32",          is_any,            4, TO_NUMBER,               TO_UINT64,  PLAIN,             0,  encode_integer) \
	X(U64,             "uint64",          is_any,            8, TO_NUMBER,               TO_UINT64,  PLAIN,             0,  encode_integer) \
	X(OPAQUE,          "structure",       is_any,            0, TO_BYTES,                TO_DISPLAY, 0,                 4,  encode_bytes)
// clang-format on

enum {
	FIELD_MAX_STACK_BYTES = 4096 // of a stack, only this much gets names
};

#define AS_ENUM(id, ...) FIELD_##id,
enum field_type {
	FIELD_TYPES(AS_ENUM)
};
#undef AS_ENUM

struct field_type_info {
	char name[17];
	uint8_t size, targets, own_target;
	uint16_t growth, traits;
};

extern const struct field_type_info field_types[];

// All that an encoder needs to know of one field.
struct field_access {
	uint8_t type;	  // enum field_type
	uint8_t target;	  // one enum field_target
	uint8_t location; // enum field_location
	uint8_t long_size;
	bool big_endian, is_signed;
	bool trailing;		 // runs to the end of the record, whatever `size` says
	bool is_code;		 // it, or each of its elements, may be an address of kernel code
	bool is_from_text_start; // that address counts from _stext
	bool may_be_binary;	 // it is taken for text, but may hold any bytes
	uint32_t offset, size;
	uint32_t element_size;
};

// Cannot fail, since every field has a type. The target is the type's own; a caller may change it.
struct field_access field_classify(const struct event_format *format,
				   const struct field_format *field,
				   const struct page_layout *layout);

// The first element of an inline array, as a plain integer.
struct field_access field_element_of(const struct field_access *array);

static inline bool field_has_trait(const struct field_access *field, unsigned trait)
{
	return field_types[field->type].traits & trait;
}

// The type that writes the name or names for a field that is_code.
static inline enum field_type field_symbol_type(const struct field_access *field)
{
	return field_types[field->type].growth ? FIELD_SYMBOL_NAMES : FIELD_SYMBOL_NAME;
}

// The most that the field's encoder can write, scratch bytes included.
uint64_t field_output_bound(const struct field_access *field, const struct page_layout *layout);
