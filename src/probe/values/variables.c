#include "probe/values/variables.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/dwarf/scope.h"
#include "probe/values/btf_scope.h"
#include "probe/values/fetch.h"
#include "probe/values/results.h"
#include "probe/values/strings.h"

// The state of adding one argument of a definition.
struct addition {
	struct target *target;
	const struct site *site;
	struct variable_scope scope;
	Pb__Probe *probe;
	struct strings *notices;
	struct failure *err;
};

static int read_scope(struct target *target, const struct site *site, struct variable_scope *scope,
		      struct failure *err)
{
	int result;
	if (target_debug(target))
		result = dwarf_scope_read(target, site, scope, err);
	else if (target->is_kernel)
		result = btf_scope_read(target, site, scope, err);
	else
		result = refuse(err, "%s", target->why_no_debug.message);
	return result < 0 ? -ENOENT : 0;
}

static int find_variable(struct addition *addition, const char *name, struct value *value)
{
	struct variable_scope *scope = &addition->scope;
	if (!variable_scope_find(scope, name) && addition->target->debug)
		dwarf_scope_add_global(addition->target, addition->site, name, scope);
	const struct variable *variable = variable_scope_find(scope, name);
	if (!variable)
		return refuse(addition->err,
			      "there is no variable %s here; `traceferry probe --vars` lists those "
			      "that are",
			      name);
	if (addition->probe->on_return && variable->role < VARIABLE_GLOBAL)
		return refuse(addition->err,
			      "a local variable is gone at the return; read it in a probe of "
			      "the entry, or use $params");
	*value = value_of_variable(scope, variable);
	return 0;
}

static char *read_word(const char **at)
{
	size_t size = strspn(*at, TEXT_IDENTIFIER);
	*at += size;
	return xstrndup(*at - size, size);
}

// Applies "[INDEX]". `*at` is after the opening bracket.
static int apply_index(const char **at, struct value *value, struct failure *err)
{
	AUTO_FREE char *word = read_word(at);
	uint64_t index;
	if (!text_to_u64(word, &index) || **at != ']')
		return refuse(err, "an index is a number in brackets");
	(*at)++;
	return value_select_element(value, index, err);
}

// Applies one of ".MEMBER", "->MEMBER" and "[INDEX]", and moves past it. After a member, `name` is
// the member's.
static int apply_operator(const char **at, bool is_go, struct value *value, char **name,
			  struct failure *err)
{
	if (**at == '[') {
		(*at)++;
		return apply_index(at, value, err);
	}
	bool is_arrow = text_after(*at, "->");
	if (!is_arrow && **at != '.')
		return refuse(err, "expected '.', '->' or '[' at \"%s\"", *at);
	*at += is_arrow ? 2 : 1;
	AUTO_FREE char *member = read_word(at);

	// A reference is followed like a pointer, and takes either operator. So does Go's pointer.
	bool is_reference =
		value->type.kind == TYPE_REFERENCE || (is_go && value->type.kind == TYPE_POINTER);
	bool is_structure = type_has_members(&value->type);
	if (is_arrow && is_structure)
		return refuse(err, "%s is no pointer; use '.'", *name);
	if (!is_arrow && !is_structure && !is_reference)
		return refuse(err, "%s is no structure; a pointer needs '->'", *name);
	if (!is_structure && value_select_element(value, 0, err) < 0)
		return -EINVAL;
	if (!value_select_member(value, member))
		return refuse(err, "%s has no member \"%s\"", *name, member);
	free(*name);
	*name = TAKE_PTR(member);
	return 0;
}

static bool is_in_go(const struct addition *addition)
{
	const struct symbol *symbol = addition->site->symbol;
	if (!symbol)
		symbol = symbols_function_at(&addition->target->symbols, addition->site->address);
	return symbol && symbol->is_go;
}

// Adds a C expression such as "*a->b.c[2]". As in C, the stars apply last.
static int add_expression(struct addition *addition, const struct argument_definition *argument)
{
	struct failure *err = addition->err;
	size_t stars = strspn(argument->expression, "*");
	const char *at = argument->expression + stars;
	AUTO_FREE char *name = read_word(&at);
	bool is_bare = !*at;
	struct value value;
	if (!*name)
		return refuse(err, "expected the name of a variable");
	int result = find_variable(addition, name, &value);
	while (result == 0 && *at)
		result = apply_operator(&at, is_in_go(addition), &value, &name, err);
	while (result == 0 && stars--)
		result = value_select_element(&value, 0, err);
	if (result < 0)
		return result;

	// As in perf, an argument is named after its last member, and "n:x32" is named "n_x32".
	AUTO_FREE char *default_name = is_bare && argument->cast
					       ? xasprintf("%s_%s", name, argument->cast)
					       : xstrdup(name);
	return fetch_add_value(value, argument->name ? argument->name : default_name,
			       argument->cast, addition->probe, addition->notices, err);
}

static void add_or_leave_out(struct addition *addition, const struct variable *variable,
			     const char *name)
{
	if (fetch_add_value(value_of_variable(&addition->scope, variable), name, NULL,
			    addition->probe, addition->notices, addition->err) < 0)
		strings_addf(addition->notices, "%s is left out of %s: %s", name,
			     addition->probe->title, addition->err->message);
}

// True for a parameter or a local variable that no inner one of its name hides.
static bool is_visible(const struct variable_scope *scope, const struct variable *variable)
{
	return variable->role <= VARIABLE_LOCAL &&
	       variable_scope_find(scope, variable->name) == variable;
}

// Adds $params, or with `with_locals` $vars.
static int add_all(struct addition *addition, bool with_locals)
{
	if (addition->probe->on_return)
		return refuse(addition->err, "the variables are gone at the return; use $params");
	FOR_EACH(variable, addition->scope.variables, addition->scope.count)
		if (with_locals ? is_visible(&addition->scope, variable)
				: variable->role == VARIABLE_PARAMETER)
			add_or_leave_out(addition, variable, variable->name);
	return 0;
}

// Go's further results are named as in the source, or else as "retval_1".
static int add_results(struct addition *addition, const struct argument_definition *argument)
{
	const char *name = argument->name ? argument->name : "retval";
	struct variable_scope *scope = &addition->scope;
	results_place(addition->target, is_in_go(addition), scope);
	const struct variable *first = NULL;
	size_t count = 0;
	FOR_EACH(variable, scope->variables, scope->count)
		if (variable->role == VARIABLE_RESULT && !count++)
			first = variable;
	if (!count)
		return refuse(addition->err, "the function returns nothing");
	struct value value = value_of_variable(scope, first);
	if (argument->cast && !strings_is_type(&value.type))
		return -ENOENT;
	if (value.type.kind == TYPE_VOID)
		return refuse(addition->err, "the function returns nothing");
	if (count == 1 || argument->cast)
		return fetch_add_value(value, name, NULL, addition->probe, addition->notices,
				       addition->err);
	count = 0;
	FOR_EACH(variable, scope->variables, scope->count) {
		if (variable->role != VARIABLE_RESULT)
			continue;
		AUTO_FREE char *numbered = count ? xasprintf("%s_%zu", name, count) : xstrdup(name);
		bool has_own_name = count++ && variable->name && *variable->name != '~';
		add_or_leave_out(addition, variable, has_own_name ? variable->name : numbered);
	}
	return 0;
}

int variables_add_argument(struct target *target, const struct site *site,
			   const struct argument_definition *argument, Pb__Probe *probe,
			   struct strings *notices, struct failure *err)
{
	struct addition addition = { target, site, { 0 }, probe, notices, err };
	int result = read_scope(target, site, &addition.scope, err);
	if (result == 0 && argument->kind == ARGUMENT_RESULT)
		result = add_results(&addition, argument);
	else if (result == 0 && argument->kind == ARGUMENT_VARIABLE)
		result = add_expression(&addition, argument);
	else if (result == 0)
		result = add_all(&addition, argument->kind == ARGUMENT_LOCALS);
	variable_scope_deinit(&addition.scope);
	return result;
}

int variables_list(struct target *target, const struct site *site, struct strings *out,
		   struct failure *err)
{
	AUTO(variable_scope_deinit) struct variable_scope scope = { 0 };
	int result = read_scope(target, site, &scope, err);
	FOR_EACH(variable, scope.variables, scope.count) {
		if (!is_visible(&scope, variable) || variable->place.kind == NOWHERE)
			continue;
		AUTO(buffer_deinit) struct buffer type = { 0 };
		type_spell(variable->type, &type);
		strings_addf(out, "%s\t%s", variable->name, buffer_text(&type));
	}
	return result;
}
