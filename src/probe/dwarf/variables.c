#include "probe/dwarf/variables.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/dwarf/values.h"

static bool find_in(Dwarf_Die *scope, const char *name, int depth, Dwarf_Die *out)
{
	FOR_EACH_CHILD(child, scope) {
		if ((dw.tag(child) == DW_TAG_variable ||
		     dw.tag(child) == DW_TAG_formal_parameter) &&
		    die_is_named(child, name)) {
			*out = *child;
			return true;
		}
		if (dw.tag(child) == DW_TAG_namespace && depth < MAX_DEPTH &&
		    find_in(child, name, depth + 1, out))
			return true;
	}
	return false;
}

// A copy of a function leaves out the variables that it does without; its origin has them all.
static bool find_local(struct frame *frame, const char *name, Dwarf_Die *out)
{
	for (size_t at = frame->scopes.count; at-- > scopes_function(&frame->scopes);) {
		Dwarf_Die origin, *scope = &frame->scopes.items[at];
		if (find_in(scope, name, 0, out) ||
		    (die_reference(scope, DW_AT_abstract_origin, &origin) &&
		     find_in(&origin, name, 0, out)))
			return true;
	}
	return false;
}

static int find_variable(struct frame *frame, const char *name, bool on_return, struct value *value,
			 struct failure *err)
{
	Dwarf_Die variable, skeleton, unit;
	bool is_found = find_local(frame, name, &variable);
	if (is_found && on_return)
		return refuse(err, "a local variable is gone at the return; read it in a probe of "
				   "the entry, or use $params");
	is_found = is_found || find_in(&frame->scopes.unit, name, 0, &variable);
	for (Dwarf_CU *cursor = NULL;
	     !is_found && debug_next_unit(frame->target->debug, &cursor, &skeleton, &unit);)
		is_found = find_in(&unit, name, 0, &variable);
	if (!is_found)
		return refuse(err,
			      "there is no variable %s here; `traceferry probe --vars` lists those "
			      "that are",
			      name);
	*value = (struct value){ 0 };
	value_take_type_of(value, &variable);
	return location_of_variable(frame, &variable, &value->location, err);
}

static char *take_word(const char **at)
{
	size_t size = strspn(*at, TEXT_IDENTIFIER);
	*at += size;
	return xstrndup(*at - size, size);
}

// Applies one of ".member", "->member" and "[index]". `name` becomes the member's.
static int take_step(struct frame *frame, const char **at, struct value *value, char **name,
		     struct failure *err)
{
	char mark = **at;
	if (!text_after(*at, "->") && mark != '.' && mark != '[')
		return refuse(err, "expected '.', '->' or '[' at \"%s\"", *at);
	*at += mark == '-' ? 2 : 1;
	AUTO_FREE char *word = take_word(at);
	uint64_t index;
	if (mark == '[')
		return text_to_u64(word, &index) && *(*at)++ == ']'
			       ? value_take_element(frame, value, index, err)
			       : refuse(err, "an index is a number in brackets");
	bool is_reference = value_tag(value) == DW_TAG_pointer_type &&
			    dw.tag(&value->type) != DW_TAG_pointer_type;
	if (!is_reference && (mark == '-') == (value_tag(value) == DW_TAG_structure_type))
		return refuse(err,
			      mark == '-' ? "%s is no pointer; use '.'"
					  : "%s is no structure; a pointer needs '->'",
			      *name);
	if ((mark == '-' || is_reference) && value_take_element(frame, value, 0, err) < 0)
		return -EINVAL;
	if (!value_take_member(frame, value, word, 0))
		return refuse(err, "%s has no member \"%s\"", *name, word);
	free(*name);
	*name = TAKE_PTR(word);
	return 0;
}

static int add_expression(struct frame *frame, const struct argument_definition *argument,
			  Pb__Probe *probe, struct strings *notices, struct failure *err)
{
	size_t stars = strspn(argument->expression, "*");
	const char *at = argument->expression + stars;
	AUTO_FREE char *name = take_word(&at);
	bool is_bare = !*at;
	struct value value;
	if (!*name)
		return refuse(err, "expected the name of a variable");
	int result = find_variable(frame, name, probe->on_return, &value, err);
	while (result == 0 && *at)
		result = take_step(frame, &at, &value, &name, err);
	while (result == 0 && stars--)
		result = value_take_element(frame, &value, 0, err);
	// As perf names them.
	AUTO_FREE char *with_cast =
		is_bare && argument->cast ? xasprintf("%s_%s", name, argument->cast) : NULL;
	return result < 0 ? result
			  : value_add(frame, value,
				      argument->name ? argument->name
				      : with_cast    ? with_cast
						     : name,
				      argument->cast, 0, probe, notices, err);
}

static void list_names(struct frame *frame, bool with_locals, struct strings *names)
{
	for (size_t at = scopes_function(&frame->scopes); at < frame->scopes.count; at++) {
		Dwarf_Die scope = frame->scopes.items[at];
		die_reference(&frame->scopes.items[at], DW_AT_abstract_origin, &scope);
		FOR_EACH_CHILD(child, &scope)
			if (dw.diename(child) && !strings_contain(names, dw.diename(child)) &&
			    (dw.tag(child) == DW_TAG_formal_parameter ||
			     (with_locals && dw.tag(child) == DW_TAG_variable)))
				strings_add(names, dw.diename(child));
	}
}

static void add_all(struct frame *frame, bool with_locals, Pb__Probe *probe,
		    struct strings *notices)
{
	AUTO(strings_deinit) struct strings names = { 0 };
	list_names(frame, with_locals, &names);
	FOR_EACH(name, names.items, names.count) {
		struct failure err;
		if (add_expression(frame, &(struct argument_definition){ .expression = *name },
				   probe, notices, &err) < 0)
			strings_addf(notices, "%s is left out of %s: %s", *name, probe->title,
				     err.message);
	}
}

static int add_result(struct frame *frame, const struct argument_definition *argument,
		      Pb__Probe *probe, struct failure *err)
{
	struct value value = { .location = { .kind = IN_VALUE, .base = "$retval" } };
	value_take_type_of(&value, &frame->scopes.items[0]);
	if (value.is_void)
		return refuse(err, "the function returns nothing");
	if (value_encoding(&value) == DW_ATE_float)
		return refuse(
			err,
			"it comes back in a floating-point register, which probes cannot read");
	if (value_tag(&value) == DW_TAG_structure_type)
		return refuse(err, "the function returns a structure; $retval:x64 reads the "
				   "register as it is");
	return value_add_scalar(frame, value, argument->name ? argument->name : "retval", NULL,
				probe, err);
}

// An inlined function can start at the same address, and must not hide the variables of the site's
// own.
static bool open_frame(struct target *target, const struct site *site, struct frame *frame)
{
	*frame = (struct frame){ .target = target,
				 .address = site->address,
				 .is_entry =
					 site->symbol && site->symbol->address == site->address };
	struct scopes *scopes = &frame->scopes;
	if (!scopes_find(target->debug, site->address, scopes))
		return false;
	size_t own = scopes->count - 1;
	while (own && !(die_is_function(&scopes->items[own]) &&
			die_is_named(&scopes->items[own], site->function)))
		own--;
	for (size_t at = scopes->count; --at > own;)
		if (die_is_function(&scopes->items[at]))
			scopes->count = at;
	return true;
}

int variables_add_argument(struct target *target, const struct site *site,
			   const struct argument_definition *argument, Pb__Probe *probe,
			   struct strings *notices, struct failure *err)
{
	struct frame frame;
	if (!open_frame(target, site, &frame)) {
		failure_set(err, 0, "the DWARF of %s does not describe %s", target_title(target),
			    probe->title);
		return -ENOENT;
	}
	if (argument->kind == ARGUMENT_RESULT)
		return add_result(&frame, argument, probe, err);
	if (argument->kind == ARGUMENT_VARIABLE)
		return add_expression(&frame, argument, probe, notices, err);
	add_all(&frame, argument->kind == ARGUMENT_LOCALS, probe, notices);
	return 0;
}

static void write_type(Dwarf_Die *die, int depth, struct buffer *out)
{
	Dwarf_Die type;
	if (depth == MAX_DEPTH || !die_reference(die, DW_AT_type, &type)) {
		buffer_printf(out, "void");
		return;
	}
	int tag = dw.tag(&type);
	buffer_printf(out, "%s",
		      tag == DW_TAG_const_type	       ? "const "
		      : tag == DW_TAG_structure_type   ? "struct "
		      : tag == DW_TAG_union_type       ? "union "
		      : tag == DW_TAG_enumeration_type ? "enum "
						       : "");
	if (dw.diename(&type))
		buffer_printf(out, "%s", dw.diename(&type));
	else if (tag != DW_TAG_structure_type && tag != DW_TAG_union_type)
		write_type(&type, depth + 1, out);
	buffer_printf(out, "%s",
		      tag == DW_TAG_pointer_type     ? " *"
		      : tag == DW_TAG_array_type     ? "[]"
		      : tag == DW_TAG_reference_type ? " &"
						     : "");
}

void variables_list(struct target *target, const struct site *site, struct strings *out)
{
	struct frame frame;
	AUTO(strings_deinit) struct strings names = { 0 };
	if (open_frame(target, site, &frame))
		list_names(&frame, true, &names);
	FOR_EACH(name, names.items, names.count) {
		Dwarf_Die variable;
		struct location location;
		struct failure err;
		AUTO(buffer_deinit) struct buffer type = { 0 };
		if (!find_local(&frame, *name, &variable) ||
		    location_of_variable(&frame, &variable, &location, &err) < 0)
			continue;
		write_type(&variable, 0, &type);
		strings_addf(out, "%s\t%s", *name, buffer_text(&type));
	}
}
