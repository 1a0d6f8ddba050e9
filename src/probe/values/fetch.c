#include "probe/values/fetch.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/definition.h"
#include "probe/values/strings.h"
#include "wire/message.h"

enum {
	MAX_ARRAY_LENGTH = 64, // the kernel's limit
	MAX_ENUMERATORS = 256,
};

static void add_enumerators(const struct type *type, Pb__Probe__Argument *argument)
{
	AUTO(type_members_deinit) struct type_members members = type_members(type);
	FOR_EACH(member, members.items, MIN(members.count, MAX_ENUMERATORS)) {
		Pb__Probe__Argument__Enumerator *enumerator = xmalloc(sizeof(*enumerator));
		pb__probe__argument__enumerator__init(enumerator);
		enumerator->name = xstrdup(or_empty(member->name));
		PB_SET(enumerator, value, member->number);
		*APPEND(argument->enumerator, argument->n_enumerator) = enumerator;
	}
}

// The kernel fetches only integers, so the probe notes how the timeline is to show this one.
static void choose_shown(const struct type *type, Pb__Probe__Argument *argument)
{
	if (type_is_pointer(type) || type->kind == TYPE_FUNCTION)
		PB_SET(argument, shown, SHOWN(POINTER));
	else if (type->kind == TYPE_BOOL)
		PB_SET(argument, shown, SHOWN(BOOL));
	else if (type->kind == TYPE_REAL)
		PB_SET(argument, shown, type->size == 4 ? SHOWN(FLOAT) : SHOWN(DOUBLE));
	else if (type->kind == TYPE_ENUM)
		add_enumerators(type, argument);
}

// The letter of the kernel's type: signed, unsigned or hexadecimal. A cast of one letter chooses
// it.
static char type_letter(const struct type *type, const char *cast)
{
	if (cast && !cast[1])
		return *cast;
	if (type->is_signed)
		return 's';
	return type->kind == TYPE_REAL ? 'x' : 'u';
}

static int add_scalar(struct value value, const char *name, const char *cast, Pb__Probe *probe,
		      struct failure *err)
{
	uint64_t size = type_size(value.type), word = value.scope->word_size;
	bool is_integer_size = size == 1 || size == 2 || size == 4 || size == 8;
	if (is_integer_size && place_select(&value.place, size, err) < 0)
		return -EINVAL;
	if (!is_integer_size || (size > word && value.place.kind == IN_VALUE))
		return refuse(err,
			      "its type has %" PRIu64
			      " bytes, which is no number that a probe can read",
			      size);
	// A member in the middle of a register is cut out of it as a bitfield.
	if (value.place.kind == IN_VALUE && value.place.offset) {
		value.bit_offset += 8 * (uint64_t)value.place.offset;
		if (!value.bits)
			value.bits = 8 * size;
		size = word;
	}
	// A field of a packed structure may need a wider read than its type.
	if (value.bits && value.bit_offset + value.bits > 8 * size)
		size = 8;
	if (value.bits > 64 || value.bit_offset + value.bits > 64)
		return refuse(err, "it is spread over several words");

	AUTO_FREE char *place = place_fetch(&value.place);
	char letter = type_letter(&value.type, cast);
	char *fetch;
	if (value.bits) {
		// The kernel's bWIDTH@SHIFT/BITS counts from the least significant bit.
		uint64_t shift = value.bit_offset;
		if (value.scope->big_endian)
			shift = 8 * size - value.bit_offset - value.bits;
		fetch = xasprintf("%s:b%" PRIu64 "@%" PRIu64 "/%" PRIu64, place, value.bits, shift,
				  8 * size);
	} else if (cast && cast[1]) {
		fetch = xasprintf("%s:%s", place, cast);
	} else {
		fetch = xasprintf("%s:%c%" PRIu64, place, letter, 8 * size);
	}
	Pb__Probe__Argument *argument = probe_add_argument(probe, name, fetch);
	if (value.bits && letter == 's')
		PB_SET(argument, signed_bits, (uint32_t)value.bits);
	if (!cast)
		choose_shown(&value.type, argument);
	return 0;
}

// The kernel reads strings and arrays from memory, so a pointer to one is followed first.
static int add_string_or_array(struct value value, const char *name, const char *cast,
			       Pb__Probe *probe, struct failure *err)
{
	if (value.type.kind != TYPE_ARRAY && !type_is_pointer(&value.type))
		return refuse(err, "only a pointer or an array can be read as %s", cast);
	if ((type_is_pointer(&value.type) &&
	     place_follow(&value.place, value.scope->word_size, err) < 0) ||
	    (value.place.kind == NOWHERE && place_select(&value.place, 0, err) < 0))
		return -EINVAL;
	if (value.place.kind != IN_MEMORY && value.place.kind != IN_GLOBAL)
		return refuse(err, "the array is in registers; name its elements");
	AUTO_FREE char *place = place_fetch(&value.place);
	probe_add_argument(probe, name, xasprintf("%s:%s", place, cast));
	return 0;
}

// An array of char is read as a string. One of several dimensions is read as a flat one.
static int add_array(struct value value, const char *name, Pb__Probe *probe,
		     struct strings *notices, struct failure *err)
{
	struct type element = value.type;
	for (int depth = 0; element.kind == TYPE_ARRAY && depth < MAX_DEPTH; depth++)
		element = type_bare(type_inner(&element));
	if (text_equal(or_empty(element.name), "char") && element.size == 1)
		return add_string_or_array(value, name, "string", probe, err);
	uint64_t length = element.size ? type_size(value.type) / element.size : 0;
	if (!length || element.size > 8 || type_has_members(&element) || element.kind == TYPE_REAL)
		return refuse(err, "it is no array of a known number of integers; name an element");
	if (length > MAX_ARRAY_LENGTH)
		strings_addf(notices, "only the first %d elements of %s are read", MAX_ARRAY_LENGTH,
			     name);
	AUTO_FREE char *cast =
		xasprintf("%c%" PRIu64 "[%" PRIu64 "]", element.is_signed ? 's' : 'u',
			  8 * element.size, MIN(length, MAX_ARRAY_LENGTH));
	return add_string_or_array(value, name, cast, probe, err);
}

// A reference to a string always stands for the text, and a pointer does if that is asked for.
static bool is_read_as_text(struct value *value, const char *cast, struct failure *err)
{
	if (cast && !text_ends_with(cast, "string"))
		return false;
	struct value inner = *value;
	if ((value->type.kind == TYPE_REFERENCE || (cast && value->type.kind == TYPE_POINTER)) &&
	    value_select_element(&inner, 0, err) < 0)
		return false;
	if (!strings_is_type(&inner.type))
		return false;
	*value = inner;
	return true;
}

static int add_any(struct value value, const char *name, const char *cast, int depth,
		   Pb__Probe *probe, struct strings *notices, struct failure *err)
{
	if (value.place.kind == NOWHERE)
		return place_select(&value.place, 0, err);
	if (is_read_as_text(&value, cast, err))
		return strings_add_value(value, name, probe, err);
	if (cast && (strchr(cast, '[') || strstr(cast, "string")))
		return add_string_or_array(value, name, cast, probe, err);
	if (value.type.kind == TYPE_ARRAY && !cast)
		return add_array(value, name, probe, notices, err);
	if (!type_has_members(&value.type) || cast)
		return add_scalar(value, name, cast, probe, err);

	size_t before = probe->n_argument;
	// This message stands if no member is even tried.
	failure_set(err, 0, "its type has no members that are known here");
	AUTO(type_members_deinit) struct type_members members = type_members(&value.type);
	FOR_EACH(member, members.items, members.count) {
		if (depth == MAX_DEPTH / 4 || probe->n_argument > PROBE_MAX_ARGUMENTS)
			break;
		struct value inner = value;
		value_enter_member(&inner, member);
		AUTO_FREE char *full_name =
			member->name ? xasprintf("%s_%s", name, member->name) : xstrdup(name);
		if (add_any(inner, full_name, NULL, depth + 1, probe, notices, err) < 0)
			strings_addf(notices, "%s is left out: %s", full_name, err->message);
	}
	return probe->n_argument > before ? 0 : -EINVAL;
}

int fetch_add_value(struct value value, const char *name, const char *cast, Pb__Probe *probe,
		    struct strings *notices, struct failure *err)
{
	return add_any(value, name, cast, 0, probe, notices, err);
}
