#include "probe/dwarf/scope.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/dwarf/location.h"
#include "symbols/dwarf_types.h"

static bool is_variable(Dwarf_Die *die)
{
	return dw.tag(die) == DW_TAG_variable || dw.tag(die) == DW_TAG_formal_parameter;
}

// Finds the variable of that name, and prefers one that has a location to a declaration. The search
// goes into namespaces, and into imported units, to which dwz moves what units have in common.
static bool find_in_scope(Dwarf_Die *scope, const char *name, int depth, Dwarf_Die *out)
{
	bool is_found = false;
	FOR_EACH_CHILD(child, scope) {
		Dwarf_Die inner = *child, found = *child;
		bool is_nested = dw.tag(child) == DW_TAG_namespace ||
				 (dw.tag(child) == DW_TAG_imported_unit &&
				  die_reference(child, DW_AT_import, &inner));
		bool matches = is_variable(child) && die_is_named(child, name);
		if (is_nested && depth < MAX_DEPTH / 8)
			matches = find_in_scope(&inner, name, depth + 1, &found);
		if (!matches)
			continue;
		*out = found;
		is_found = true;
		if (dw.hasattr(out, DW_AT_location))
			break;
	}
	return is_found;
}

static void add_variable(struct frame *frame, Dwarf_Die *die, enum variable_role role,
			 struct variable_scope *scope)
{
	*APPEND(scope->variables, scope->count) =
		(struct variable){ dw.diename(die), role, dwarf_type_of(frame->target->debug, die),
				   role == VARIABLE_RESULT ? (struct place){ 0 }
							   : location_of_variable(frame, die) };
}

static enum variable_role role_of(Dwarf_Die *die)
{
	if (dw.tag(die) == DW_TAG_variable)
		return VARIABLE_LOCAL;
	// Go lists results among the parameters.
	bool is_result = false;
	dw.formflag(dw.attr_integrate(die, DW_AT_variable_parameter, &(Dwarf_Attribute){ 0 }),
		    &is_result);
	return is_result ? VARIABLE_RESULT : VARIABLE_PARAMETER;
}

// A copy of a function leaves out the variables that were optimised away, but its abstract origin
// has them all. Go's origins lack the results, which its copies have.
static void add_block(struct frame *frame, Dwarf_Die *block, struct variable_scope *scope)
{
	Dwarf_Die origin, own;
	bool has_origin = die_reference(block, DW_AT_abstract_origin, &origin);
	if (has_origin) {
		FOR_EACH_CHILD(child, &origin)
			if (is_variable(child) && dw.diename(child) &&
			    role_of(child) != VARIABLE_RESULT)
				add_variable(frame,
					     find_in_scope(block, dw.diename(child), 0, &own)
						     ? &own
						     : child,
					     role_of(child), scope);
	}
	FOR_EACH_CHILD(child, block)
		if (is_variable(child) && dw.diename(child) &&
		    (!has_origin || role_of(child) == VARIABLE_RESULT ||
		     !find_in_scope(&origin, dw.diename(child), 0, &own)))
			add_variable(frame, child, role_of(child), scope);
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

int dwarf_scope_read(struct target *target, const struct site *site, struct variable_scope *scope,
		     struct failure *err)
{
	struct frame frame;
	if (!open_frame(target, site, &frame)) {
		failure_set(err, 0, "the DWARF of %s does not describe %s", target_title(target),
			    site->symbol ? site->symbol->name : "that place");
		debug_info_explain_gaps(target->debug, err);
		return -EINVAL;
	}
	scope->word_size = frame_word_size(&frame);
	scope->big_endian = target->elf.big_endian;
	for (size_t at = scopes_function(&frame.scopes); at < frame.scopes.count; at++)
		add_block(&frame, &frame.scopes.items[at], scope);
	Dwarf_Word convention = 0;
	die_number(&frame.scopes.items[0], DW_AT_calling_convention, &convention);
	if (!site->symbol || site->symbol->is_go) // add_block has added Go's results
		return 0;
	struct variable *result = APPEND(scope->variables, scope->count);
	result->role = VARIABLE_RESULT;
	result->type = dwarf_type_of(target->debug, &frame.scopes.items[0]);
	if (convention == DW_CC_nocall)
		result->place = place_make(NOWHERE,
					   "the compiler has changed how this function is called, "
					   "and may have dropped its result",
					   0);
	return 0;
}

// True if no other unit can say more about the global. After link-time optimisation, one unit has
// its name and another its place.
static bool ends_search(Dwarf_Die *global, const Dwarf_Die *own_unit)
{
	return global->addr &&
	       (global->cu == own_unit->cu || dw.hasattr(global, DW_AT_location) ||
		dw.hasattr(global, DW_AT_const_value) || dw.hasattr(global, DW_AT_declaration));
}

void dwarf_scope_add_global(struct target *target, const struct site *site, const char *name,
			    struct variable_scope *scope)
{
	struct frame frame;
	Dwarf_Die best = { 0 }, other, skeleton, unit;
	if (!open_frame(target, site, &frame))
		return;
	// Go's globals have their package in their name.
	const char *function = or_empty(dw.diename(&frame.scopes.items[0]));
	const char *dot = strchr(basename(function), '.');
	AUTO_FREE char *full =
		xasprintf("%.*s%s", dot ? (int)(dot + 1 - function) : 0, function, name);
	// A global of the site's own unit hides those of the other units.
	find_in_scope(&frame.scopes.unit, full, 0, &best);
	Dwarf_CU *cursor = NULL;
	while (!ends_search(&best, &frame.scopes.unit) &&
	       debug_next_unit(target->debug, &cursor, &skeleton, &unit))
		if (find_in_scope(&unit, full, 0, &other))
			best = other;
	if (!best.addr)
		return;
	add_variable(&frame, &best, VARIABLE_GLOBAL, scope);
	scope->variables[scope->count - 1].name = name;
}
