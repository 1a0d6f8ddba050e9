#include "ftrace/translate/field_types.h"

#include <string.h>

#include "base/text.h"
#include "ftrace/format/printk_formats.h"

#define AS_INFO(id, name, matcher, size, targets, own, traits, growth, encoder) \
	{ name, size, targets, own, growth, traits },
const struct field_type_info field_types[] = { FIELD_TYPES(AS_INFO) };

// A field as the matchers see it.
struct candidate {
	const struct event_format *event;
	const struct field_format *field;
	const char *type;    // without leading qualifiers
	size_t element_size; // if it is an array
};

enum {
	KERNEL_LONG = 0
};

static const struct integer_type {
	const char *names; // each between bars
	uint8_t size;
	bool is_signed;
} integer_types[] = {
	{ "|char|unsigned char|bool|u8|uint8_t|", 1, false },
	{ "|signed char|s8|int8_t|", 1, true },
	{ "|unsigned short|u16|le16|be16|uint16_t|umode_t|old_uid_t|old_gid_t|", 2, false },
	{ "|short|short int|s16|int16_t|", 2, true },
	{ "|unsigned|unsigned int|u32|le32|be32|uint32_t|uid_t|gid_t|qid_t|", 4, false },
	{ "|int|s32|int32_t|pid_t|clockid_t|timer_t|mqd_t|key_t|key_serial_t|rwf_t|", 4, true },
	{ "|unsigned long long|u64|le64|be64|uint64_t|", 8, false },
	{ "|long long|s64|int64_t|loff_t|", 8, true },
	{ "|unsigned long|unsigned long int|size_t|cpumask_t|", KERNEL_LONG, false },
	{ "|long|long int|ssize_t|off_t|", KERNEL_LONG, true },
};

// `names` has each name between bars.
static bool is_among(const char *names, const char *name)
{
	size_t length = strlen(name);
	for (const char *at = names; length && (at = strstr(at + 1, name));)
		if (at[-1] == '|' && at[length] == '|')
			return true;
	return false;
}

// NULL for a type that is not known by name. Leading underscores, as in __u32, are ignored.
static const struct integer_type *integer_type_of(const char *type)
{
	type = text_after(type, "enum ") ? "int" : type + strspn(type, "_");
	FOR_EACH(entry, integer_types, ARRAY_SIZE(integer_types))
		if (is_among(entry->names, type))
			return entry;
	return NULL;
}

// Returns 0 for a type that is not known by name.
static size_t size_by_name(const char *type, const struct page_layout *layout)
{
	if (text_ends_with(type, "*"))
		return layout->long_size;
	const struct integer_type *known = integer_type_of(type);
	if (!known)
		return 0;
	return known->size == KERNEL_LONG ? layout->long_size : known->size;
}

static bool is_word_size(size_t size)
{
	return size == 1 || size == 2 || size == 4 || size == 8;
}

// Returns the size of an array's elements. The field's size divided by its bounds counts for more
// than the name of its type. An array that neither explains is taken as bytes.
static size_t element_size(const struct candidate *c, const struct page_layout *layout)
{
	const struct field_format *field = c->field;
	if (field->location == LOCATION_INLINE && field->size && !field->dimensions)
		return 1; // not an array
	size_t named = size_by_name(c->type, layout);
	if (field->location != LOCATION_INLINE || !field->size)
		return named ? named : 1;
	uint64_t count = field->bounds[0];
	if (field->dimensions > 1)
		count *= field->bounds[1];
	if (count && field->size % count == 0 && is_word_size((size_t)(field->size / count)))
		return (size_t)(field->size / count);
	if (named && field->size % named == 0)
		return named;
	// f2fs declares "nid_t nid[3]" with the size of one element.
	return count && is_word_size(field->size) ? field->size : 1;
}

static bool is_any(const struct candidate *c)
{
	(void)c;
	return true;
}

static bool is_never(const struct candidate *c)
{
	(void)c;
	return false;
}

// The packed arguments of ftrace/bprint. The encoder expects the pointer to their format right
// before them.
static bool is_printk(const struct candidate *c)
{
	if (!format_is(c->event, "ftrace", "bprint") || !text_equal(c->field->name, "buf"))
		return false;
	const struct field_format *format = format_field(c->event, "fmt");
	return format && c->field->offset == format->offset + format->size && c->field->offset >= 8;
}

// Before Linux 2.6.32 a __data_loc had no type, and was always a string.
static bool is_char(const struct candidate *c)
{
	return text_equal(c->type, "char") || !*c->type;
}

// Addresses and UUIDs are often declared as char too.
static bool is_text(const struct candidate *c)
{
	unsigned printed_as = c->field->printed_as;
	return is_char(c) && (printed_as & PRINTED_AS_TEXT || !(printed_as & PRINTED_AS_NUMBERS));
}

static bool has_byte_elements(const struct candidate *c)
{
	return c->element_size == 1 && (!c->field->is_signed || is_char(c));
}

// A __data_loc or __rel_loc field, which holds a locator: the offset and size of its data.
// Synthetic events give the locator a slot of 8 bytes, and use the first 4.
static bool is_located(const struct candidate *c)
{
	return c->field->location != LOCATION_INLINE &&
	       (c->field->size == 2 || c->field->size >= 4);
}

// A probe's array of strings is declared as "char[][N]", and holds N locators.
static bool is_loc_strings(const struct candidate *c)
{
	return is_located(c) && is_char(c) && c->field->dimensions > 1 && c->field->size % 4 == 0;
}

static bool is_mask(const struct candidate *c)
{
	return is_located(c) &&
	       (c->field->printed_as & PRINTED_AS_MASK || text_equal(c->type, "cpumask_t"));
}

static bool is_located_text(const struct candidate *c)
{
	return is_located(c) && is_text(c);
}

static bool is_data_loc_text(const struct candidate *c)
{
	return is_located_text(c) && c->field->location == LOCATION_DATA_LOC;
}

static bool is_rel_loc_text(const struct candidate *c)
{
	return is_located_text(c) && c->field->location == LOCATION_REL_LOC;
}

static bool is_located_bytes(const struct candidate *c)
{
	return is_located(c) && has_byte_elements(c);
}

// A kernel stack is declared with 8 frames, and recorded with as many as there are.
static bool is_trailing(const struct candidate *c)
{
	return !c->field->size || (format_is(c->event, "ftrace", "kernel_stack") &&
				   text_equal(c->field->name, "caller"));
}

static bool is_trailing_text(const struct candidate *c)
{
	return is_trailing(c) && is_text(c) && !format_is(c->event, "ftrace", "raw_data");
}

static bool is_array(const struct candidate *c)
{
	return c->field->dimensions > 0;
}

static bool is_fixed_text(const struct candidate *c)
{
	return is_array(c) && is_text(c);
}

static bool is_fixed_strings(const struct candidate *c)
{
	const struct field_format *field = c->field;
	return is_fixed_text(c) && field->dimensions == 2 && field->bounds[0] &&
	       field->size % field->bounds[0] == 0;
}

static bool is_fixed_bytes(const struct candidate *c)
{
	return is_array(c) && has_byte_elements(c);
}

static bool is_word_of_bytes(const struct candidate *c)
{
	return is_fixed_bytes(c) && is_word_size(c->field->size);
}

static bool is_pointer_sized(const struct candidate *c)
{
	return c->field->size == 4 || c->field->size == 8;
}

static bool is_text_pointer(const struct candidate *c)
{
	return is_pointer_sized(c) && text_ends_with(c->type, "char *");
}

// "const void *" is for data, and Perfetto expects its address.
static bool is_code_pointer(const struct candidate *c)
{
	bool graph =
		text_equal(c->event->group, "ftrace") && text_after(c->event->name, "funcgraph_");
	return is_pointer_sized(c) && (text_after(c->field->type, "void *") ||
				       (graph && text_equal(c->field->name, "func")));
}

static bool is_bool(const struct candidate *c)
{
	return text_equal(c->type, "bool");
}

// Many events store the inode in a plain unsigned integer.
static bool is_inode(const struct candidate *c)
{
	bool named = text_equal(c->field->name, "ino") || text_equal(c->field->name, "i_ino");
	return text_equal(c->type, "ino_t") || (named && !c->field->is_signed);
}

static bool is_device(const struct candidate *c)
{
	return text_equal(c->type, "dev_t");
}

static bool is_common_pid(const struct candidate *c)
{
	return text_equal(c->field->name, "common_pid");
}

static bool is_pid(const struct candidate *c)
{
	return text_equal(c->type, "pid_t");
}

static bool is_signed(const struct candidate *c)
{
	return c->field->is_signed;
}

static enum field_type match(const struct candidate *c)
{
#define AS_MATCHER(id, name, matcher, ...) matcher,
	static bool (*const matchers[])(const struct candidate *) = { FIELD_TYPES(AS_MATCHER) };
	enum field_type type = 0;
	while ((field_types[type].size && field_types[type].size != c->field->size) ||
	       !matchers[type](c))
		type++;
	return type;
}

static const char *without_qualifiers(const char *type)
{
	for (;;) {
		const char *rest = text_after(type, "const ");
		if (!rest)
			rest = text_after(type, "volatile ");
		if (!rest)
			return type;
		type = rest;
	}
}

// The events of system calls hold each argument as an unsigned register, whatever its type, and
// old formats state no signs. Returns the field as its declaration has it.
static struct field_format as_declared(const struct event_format *format,
				       const struct field_format *field,
				       const struct page_layout *layout)
{
	struct field_format declared = *field;
	bool is_argument = text_equal(format->group, "syscalls") && !field->is_common;
	if (!is_argument && format->states_signs)
		return declared;
	const char *type = without_qualifiers(field->type);
	const struct integer_type *known = integer_type_of(type);
	if (!known)
		return declared;
	declared.is_signed = known->is_signed;
	uint32_t size = (uint32_t)size_by_name(type, layout);
	if (is_argument && !field->dimensions && size < field->size && is_word_size(field->size)) {
		declared.offset += layout->big_endian ? field->size - size : 0;
		declared.size = size;
	}
	return declared;
}

// Old kernels and the tracers print some addresses of code as numbers, so the name counts too. A
// system call's arguments and a user stack have only addresses of user space.
static bool is_code(const struct candidate *c, const struct field_access *access)
{
	static const char names[] = "|ip|parent_ip|call_site|caller|fn|func|function|location|"
				    "stack|stacktrace|__probe_ip|__probe_func|__probe_ret_ip|";
	if (text_equal(c->event->group, "syscalls") || format_is(c->event, "ftrace", "user_stack"))
		return false;
	if (field_has_trait(access, POINTER))
		return true;
	bool is_number = field_has_trait(access, PLAIN);
	if (c->field->printed_as & PRINTED_FROM_TEXT_START)
		return is_number;
	bool is_list = access->type == FIELD_FIXED_ARRAY || access->type == FIELD_DYNAMIC_ARRAY ||
		       access->type == FIELD_TRAILING_ARRAY;
	if (is_number ? access->size < access->long_size
		      : !is_list || access->element_size < access->long_size)
		return false;
	return c->field->printed_as & PRINTED_AS_SYMBOL || is_among(names, c->field->name);
}

// Of an array of char that the print format leaves out, nothing says whether it is text.
static bool may_be_binary(const struct candidate *c, enum field_type type)
{
	if (c->field->printed_as & PRINTED_AS_DATA)
		return field_types[type].traits & QUOTED;
	if (type != FIELD_FIXED_STRING || c->field->printed_as || strstr(c->field->name, "comm"))
		return false;
	FOR_EACH(other, c->event->fields, c->event->field_count)
		if (other->printed_as)
			return true;
	return false;
}

struct field_access field_classify(const struct event_format *format,
				   const struct field_format *field,
				   const struct page_layout *layout)
{
	const struct field_format declared = as_declared(format, field, layout);
	field = &declared;
	struct candidate c = { format, field, without_qualifiers(field->type), 0 };
	c.element_size = element_size(&c, layout);

	enum field_type type = match(&c);
	const struct field_type_info *info = &field_types[type];
	if (type == FIELD_FIXED_STRINGS)
		c.element_size = field->size / field->bounds[0];
	bool is_list = info->own_target == TO_DISPLAY && info->growth;
	struct field_access access = {
		.type = (uint8_t)type,
		.target = info->own_target,
		// A locator of an impossible size is just its bytes.
		.location = (uint8_t)(is_located(&c) ? field->location : LOCATION_INLINE),
		.long_size = (uint8_t)layout->long_size,
		.big_endian = layout->big_endian,
		.is_signed =
			is_list ? field->is_signed && !is_char(&c) : info->own_target == TO_INT64,
		.trailing = info->traits & TRAILING,
		.offset = field->offset,
		.size = field->size,
		.element_size = (uint32_t)c.element_size,
		.is_from_text_start = field->printed_as & PRINTED_FROM_TEXT_START,
		.may_be_binary = may_be_binary(&c, type),
	};
	access.is_code = !field->is_common && is_code(&c, &access);
	return access;
}

struct field_access field_element_of(const struct field_access *array)
{
	struct field_access element = *array;
	element.type = FIELD_U64; // the encoder goes by the size and the sign
	element.target = TO_UINT64;
	element.size = array->element_size;
	return element;
}

uint64_t field_output_bound(const struct field_access *field, const struct page_layout *layout)
{
	uint64_t input = field->size;
	if (field->trailing)
		input = layout->size;
	else if (field->location != LOCATION_INLINE) // each locator can cover a whole page
		input = (uint64_t)(layout->size + 4) * MAX(field->size / 4, 1);
	if (field->type == FIELD_SYMBOL_NAMES)
		input = MIN(input, FIELD_MAX_STACK_BYTES);
	// The longest value that does not depend on the input's size is a printk string.
	return input * field_types[field->type].growth + PRINTK_FORMATS_MAX_STRING + 64;
}
