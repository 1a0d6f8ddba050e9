// The kernel reads a string up to its NUL, and most of these have none. So a fixed number of bytes
// is read, and the length beside them.
#include "probe/values/strings.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "wire/message.h"

enum {
	MAX_TEXTS = 8 // of one probe, whose event may have 3 KiB
};

// The C++ types are known by name, since Clang's DWARF usually leaves their members out.
enum layout {
	NO_STRING,
	BY_MEMBERS,    // some member is the pointer, and one is named as the length
	POINTER_FIRST, // two words
	LENGTH_FIRST,  // two words
	TERMINATED,    // the first word points at a C string
	LIBCXX,	       // three words, which hold a short text themselves
};

static bool has_member(const struct type *type, const char *name)
{
	return value_select_member(&(struct value){ .type = *type }, name);
}

static enum layout layout_of(const struct type *type)
{
	const char *name = type->kind == TYPE_STRUCT ? or_empty(type->name) : "";
	bool is_libcxx = strstr(name, " std::__1::") || strstr(name, " std::__ndk1::");
	if (text_after(name, "basic_string<char,"))
		return is_libcxx ? LIBCXX : TERMINATED;
	if (text_after(name, "basic_string_view<char,"))
		return is_libcxx ? POINTER_FIRST : LENGTH_FIRST;
	bool is_rust = text_equal(name, "&str") || text_equal(name, "&mut str") ||
		       text_equal(name, "&std::path::Path") ||
		       (text_equal(name, "String") && has_member(type, "vec"));
	// A type of Go's has its package in its name, unless it is built in.
	bool is_go = (text_equal(name, "string") || strchr(name, '.')) && has_member(type, "str") &&
		     type->size <= 16 && has_member(type, "len");
	return is_rust || is_go ? BY_MEMBERS : NO_STRING;
}

bool strings_is_type(const struct type *type)
{
	return layout_of(type) != NO_STRING;
}

// Finds the first pointer and the length, however deeply they are wrapped.
static void find_parts(struct value value, int depth, struct place *pointer, struct place *length)
{
	AUTO(type_members_deinit) struct type_members members = type_members(&value.type);
	FOR_EACH(member, members.items, members.count) {
		struct value inner = value;
		value_enter_member(&inner, member);
		if (text_after(or_empty(member->name), "len"))
			*length = inner.place;
		else if (type_is_pointer(&inner.type) && pointer->kind == NOWHERE)
			*pointer = inner.place;
		else if (inner.type.kind == TYPE_STRUCT && depth < MAX_DEPTH / 8)
			find_parts(inner, depth + 1, pointer, length);
	}
}

static void add(Pb__Probe *probe, const char *name, const struct place *place, const char *type,
		Pb__Probe__Argument__Shown shown)
{
	AUTO_FREE char *fetch = place_fetch(place);
	Pb__Probe__Argument *argument =
		probe_add_argument(probe, name, xasprintf("%s:%s", fetch, type));
	if (shown)
		PB_SET(argument, shown, shown);
}

int strings_add_value(struct value value, const char *name, Pb__Probe *probe, struct failure *err)
{
	enum layout layout = layout_of(&value.type);
	unsigned word = value.scope->word_size;
	struct place pointer = value.place, length = value.place;
	if (layout == BY_MEMBERS && value.place.kind != NOWHERE) {
		pointer = length = place_make(NOWHERE, "its members are not those of a string", 0);
		find_parts(value, 0, &pointer, &length);
	}
	if (layout == LIBCXX)
		pointer.offset += 2 * word;
	else if (layout == LENGTH_FIRST)
		pointer.offset += word;
	else if (layout == POINTER_FIRST)
		length.offset += word;
	if (place_follow(&pointer, word, err) < 0)
		return -EINVAL;
	if (layout == TERMINATED) {
		add(probe, name, &pointer, "string", SHOWN(AS_FETCHED));
		return 0;
	}
	if (place_select(&length, layout == LIBCXX ? 3 * word : word, err) < 0)
		return -EINVAL;
	size_t count = 0;
	FOR_EACH(argument, probe->argument, probe->n_argument)
		count += (*argument)->shown == SHOWN(HIDDEN);
	if (count == MAX_TEXTS)
		return refuse(err, "a probe can read %d strings of that kind", MAX_TEXTS);
	AUTO_FREE char *bytes = xasprintf("x64[%d]", PROBE_TEXT_SIZE / 8);
	AUTO_FREE char *words = xasprintf("u%u%s", 8 * word, layout == LIBCXX ? "[3]" : "");
	AUTO_FREE char *length_name = xasprintf("%.20s_length", name);
	add(probe, name, &pointer, bytes, layout == LIBCXX ? SHOWN(LIBCXX_STRING) : SHOWN(TEXT));
	add(probe, length_name, &length, words, SHOWN(HIDDEN));
	return 0;
}
