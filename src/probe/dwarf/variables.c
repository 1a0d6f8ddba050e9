#include "probe/dwarf/variables.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/dwarf/values.h"

static bool find_in_scope(Dwarf_Die *scope, const char *name, int depth, Dwarf_Die *out)
{
	FOR_EACH_CHILD(child, scope) {
		if ((dw.tag(child) == DW_TAG_variable ||
		     dw.tag(child) == DW_TAG_formal_parameter) &&
		    die_is_named(child, name)) {
			*out = *child;
			return true;
		}
		if (dw.tag(child) == DW_TAG_namespace && depth < MAX_DEPTH &&
		    find_in_scope(child, name, depth + 1, out))
			return true;
	}
	return false;
}

// Searches the scopes of the innermost function, from the inside out. A copy of a function leaves
// out the variables that were optimised away, but its abstract origin has them all.
static bool find_local(struct frame *frame, const char *name, Dwarf_Die *out)
{
	for (size_t at = frame->scopes.count; at-- > scopes_function(&frame->scopes);) {
		Dwarf_Die origin, *scope = &frame->scopes.items[at];
		if (find_in_scope(scope, name, 0, out) ||
		    (die_reference(scope, DW_AT_abstract_origin, &origin) &&
		     find_in_scope(&origin, name, 0, out)))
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
	// A global of the site's own unit hides those of the other units.
	if (!is_found)
		is_found = find_in_scope(&frame->scopes.unit, name, 0, &variable);
	for (Dwarf_CU *cursor = NULL;
	     !is_found && debug_next_unit(frame->target->debug, &cursor, &skeleton, &unit);)
		is_found = find_in_scope(&unit, name, 0, &variable);
	if (!is_found)
		return refuse(err,
			      "there is no variable %s here; `traceferry probe --vars` lists those "
			      "that are",
			      name);
	*value = (struct value){ 0 };
	value_set_type_of(value, &variable);
	return location_of_variable(frame, &variable, &value->location, err);
}

static char *read_word(const char **at)
{
	size_t size = strspn(*at, TEXT_IDENTIFIER);
	*at += size;
	return xstrndup(*at - size, size);
}

// Applies "[INDEX]". `*at` is after the opening bracket.
static int apply_index(struct frame *frame, const char **at, struct value *value,
		       struct failure *err)
{
	AUTO_FREE char *word = read_word(at);
	uint64_t index;
	if (!text_to_u64(word, &index) || **at != ']')
		return refuse(err, "an index is a number in brackets");
	(*at)++;
	return value_select_element(frame, value, index, err);
}

// Applies one of ".MEMBER", "->MEMBER" and "[INDEX]", and moves past it. After a member, `name` is
// the member's.
static int apply_operator(struct frame *frame, const char **at, struct value *value, char **name,
			  struct failure *err)
{
	if (**at == '[') {
		(*at)++;
		return apply_index(frame, at, value, err);
	}
	bool is_arrow = text_after(*at, "->");
	if (!is_arrow && **at != '.')
		return refuse(err, "expected '.', '->' or '[' at \"%s\"", *at);
	*at += is_arrow ? 2 : 1;
	AUTO_FREE char *member = read_word(at);

	// A C++ reference is followed like a pointer, and takes either operator.
	bool is_reference = value_tag(value) == DW_TAG_pointer_type &&
			    dw.tag(&value->type) != DW_TAG_pointer_type;
	bool is_structure = value_tag(value) == DW_TAG_structure_type;
	if (is_arrow && is_structure)
		return refuse(err, "%s is no pointer; use '.'", *name);
	if (!is_arrow && !is_structure && !is_reference)
		return refuse(err, "%s is no structure; a pointer needs '->'", *name);
	if (!is_structure && value_select_element(frame, value, 0, err) < 0)
		return -EINVAL;
	if (!value_select_member(frame, value, member, 0))
		return refuse(err, "%s has no member \"%s\"", *name, member);
	free(*name);
	*name = TAKE_PTR(member);
	return 0;
}

// Adds a C expression such as "*a->b.c[2]". As in C, the stars apply last.
static int add_expression(struct frame *frame, const struct argument_definition *argument,
			  Pb__Probe *probe, struct strings *notices, struct failure *err)
{
	size_t stars = strspn(argument->expression, "*");
	const char *at = argument->expression + stars;
	AUTO_FREE char *name = read_word(&at);
	bool is_bare = !*at;
	struct value value;
	if (!*name)
		return refuse(err, "expected the name of a variable");
	int result = find_variable(frame, name, probe->on_return, &value, err);
	while (result == 0 && *at)
		result = apply_operator(frame, &at, &value, &name, err);
	while (result == 0 && stars--)
		result = value_select_element(frame, &value, 0, err);
	if (result < 0)
		return result;

	// As in perf, an argument is named after its last member, and "n:x32" is named "n_x32".
	AUTO_FREE char *default_name = is_bare && argument->cast
					       ? xasprintf("%s_%s", name, argument->cast)
					       : xstrdup(name);
	return value_add(frame, value, argument->name ? argument->name : default_name,
			 argument->cast, 0, probe, notices, err);
}

// Lists the parameters of the innermost function, and with `with_locals` its variables in scope.
static void list_names(struct frame *frame, bool with_locals, struct strings *names)
{
	for (size_t at = scopes_function(&frame->scopes); at < frame->scopes.count; at++) {
		Dwarf_Die scope = frame->scopes.items[at];
		die_reference(&frame->scopes.items[at], DW_AT_abstract_origin, &scope);
		FOR_EACH_CHILD(child, &scope) {
			const char *name = dw.diename(child);
			bool is_wanted = dw.tag(child) == DW_TAG_formal_parameter ||
					 (with_locals && dw.tag(child) == DW_TAG_variable);
			if (name && is_wanted && !strings_contain(names, name))
				strings_add(names, name);
		}
	}
}

// Adds $params, or with `with_locals` $vars.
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
	value_set_type_of(&value, &frame->scopes.items[0]);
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

// False if the DWARF does not describe the site.
static bool open_frame(struct target *target, const struct site *site, struct frame *frame)
{
	*frame = (struct frame){ .target = target,
				 .address = site->address,
				 .is_entry = site_is_function_entry(site) };
	struct scopes *scopes = &frame->scopes;
	if (!scopes_find(target->debug, site->address, scopes))
		return false;
	// An inlined function can start at the same address, and must not hide the variables of the
	// site's function. So the scopes are cut off at the first function inside that one. A site
	// that names no function belongs to the outermost.
	size_t function_index = scopes->count - 1;
	while (function_index && !(die_is_function(&scopes->items[function_index]) &&
				   die_is_named(&scopes->items[function_index], site->function)))
		function_index--;
	for (size_t at = scopes->count; --at > function_index;)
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

// Writes the type of a variable, roughly as C spells it.
static void write_type(Dwarf_Die *die, int depth, struct buffer *out)
{
	Dwarf_Die type;
	if (depth == MAX_DEPTH || !die_reference(die, DW_AT_type, &type)) {
		buffer_printf(out, "void");
		return;
	}
	int tag = dw.tag(&type);
	const char *prefix = "", *suffix = "";
	if (tag == DW_TAG_const_type)
		prefix = "const ";
	else if (tag == DW_TAG_structure_type)
		prefix = "struct ";
	else if (tag == DW_TAG_union_type)
		prefix = "union ";
	else if (tag == DW_TAG_enumeration_type)
		prefix = "enum ";
	else if (tag == DW_TAG_pointer_type)
		suffix = " *";
	else if (tag == DW_TAG_array_type)
		suffix = "[]";
	else if (tag == DW_TAG_reference_type)
		suffix = " &";

	buffer_printf(out, "%s", prefix);
	if (dw.diename(&type))
		buffer_printf(out, "%s", dw.diename(&type));
	else if (tag != DW_TAG_structure_type && tag != DW_TAG_union_type)
		write_type(&type, depth + 1, out);
	buffer_printf(out, "%s", suffix);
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
