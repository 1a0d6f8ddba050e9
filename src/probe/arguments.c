#include "probe/arguments.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/go.h"
#include "probe/probe.h"
#include "probe/values/variables.h"

// The number in a text that is "$argN" and no more, or 0.
static uint64_t bare_position(const char *text)
{
	uint64_t number;
	const char *digits = text_after(text, "$arg");
	return digits && text_to_u64(digits, &number) ? number : 0;
}

static const struct marker_operand *find_operand(const struct probe_context *context,
						 uint64_t number, struct failure *err)
{
	const struct marker_operands *operands = context->operands;
	if (number > operands->count)
		failure_set(err, 0, "%s has only %zu", context->probe->title, operands->count);
	else if (!operands->items[number - 1].fetch)
		failure_set(err, 0, "a probe cannot read %s", operands->items[number - 1].text);
	else
		return &operands->items[number - 1];
	return NULL;
}

// The fetch argument for $argN, for the caller to free: a marker's operand, or else where the
// calling convention puts that argument. For its own functions the kernel knows that itself.
static char *fetch_of_position(const struct probe_context *context, uint64_t number,
			       struct failure *err)
{
	const struct target *target = context->target;
	const struct site *site = context->site;
	if (context->operands) {
		const struct marker_operand *operand = find_operand(context, number, err);
		return operand ? xstrdup(operand->fetch) : NULL;
	}
	if (context->probe->on_return || !site_is_function_entry(site)) {
		failure_set(err, 0,
			    "no register is known to hold that argument, except at a "
			    "function's very entry");
		return NULL;
	}
	if (target->is_kernel)
		return xasprintf("$arg%u", (unsigned)number);
	if (!site->symbol->is_go) {
		failure_set(err, 0, "no register of this architecture is known");
		return machine_argument(target->machine, (unsigned)number);
	}
	if (go_check_convention(target, site->symbol, err) < 0)
		return NULL;
	failure_set(err, 0, "Go passes %u words in registers; name that argument",
		    target->machine->go_argument_count);
	return machine_go_argument(target->machine, (unsigned)number);
}

// Appends a fetch argument, with each $argN replaced.
static int expand_fetch(const struct probe_context *context, const char *at, struct buffer *out,
			struct failure *err)
{
	while (*at) {
		if (*at == '%' && !context->target->machine && !context->target->is_kernel)
			return refuse(err, "no register of this architecture is known");
		const char *digits = text_after(at, "$arg");
		if (!digits) {
			buffer_append(out, at++, 1);
			continue;
		}
		uint64_t number = text_leading_u64(digits);
		if (!number || number > PROBE_MAX_ARGUMENTS)
			return refuse(err, "arguments count from $arg1");
		AUTO_FREE char *fetch = fetch_of_position(context, number, err);
		if (!fetch)
			return -EINVAL;
		buffer_printf(out, "%s", fetch);
		at = digits + strspn(digits, TEXT_DIGITS);
	}
	return 0;
}

// Adds an argument that is in the kernel's own syntax.
static int add_fetch(const struct probe_context *context,
		     const struct argument_definition *argument, struct failure *err)
{
	AUTO(buffer_deinit) struct buffer fetch = { 0 };
	const char *cast = argument->cast, *text = argument->expression;
	// A string is read from memory, so a register or an argument is taken for a pointer to it.
	bool is_pointer = cast && strstr(cast, "string") &&
			  (*text == '%' || text_after(text, "$arg") || text_after(text, "$retval"));
	if (is_pointer)
		buffer_printf(&fetch, "+0(");
	if (expand_fetch(context, text, &fetch, err) < 0)
		return -EINVAL;
	if (is_pointer)
		buffer_printf(&fetch, ")");

	AUTO_FREE char *numbered = xasprintf("arg%zu", context->probe->n_argument + 1);
	const char *name = argument->name;
	if (!name)
		name = *text == '$' ? text + 1 : numbered;
	uint64_t position = context->operands ? bare_position(text) : 0;
	const struct marker_operand *operand =
		position ? find_operand(context, position, err) : NULL;
	if (operand && !cast) {
		marker_operand_add(operand, name, context->probe);
		return 0;
	}
	if (cast)
		buffer_printf(&fetch, ":%s", cast);
	if (cast && !cast[1]) { // "s", "u" or "x" alone has the size of the operand, or of a word
		const struct probe_machine *machine = context->target->machine;
		unsigned word = machine ? 8U * machine->word_size : 64;
		buffer_printf(&fetch, "%u", operand ? operand->bits : word);
	}
	probe_add_argument(context->probe, name, xstrdup(buffer_text(&fetch)));
	return 0;
}

// $retval takes its type from DWARF or BTF if it can, and is otherwise the bare register.
static int add_result(const struct probe_context *context,
		      const struct argument_definition *argument, struct failure *err)
{
	if (argument->cast && !text_ends_with(argument->cast, "string"))
		return add_fetch(context, argument, err);
	int result = variables_add_argument(context->target, context->site, argument,
					    context->probe, context->notices, err);
	if (result == -ENOENT)
		return add_fetch(context, argument, err);
	// Among many functions, and among a kernel's, some return nothing.
	if (result == 0 || (context->target->debug && !context->probe->is_optional))
		return result;
	strings_addf(context->notices, "$retval is left out of %s: %s", context->probe->title,
		     err->message);
	return 0;
}

static int add_argument(const struct probe_context *context,
			const struct argument_definition *argument, struct failure *err)
{
	if (argument->kind == ARGUMENT_FETCH)
		return add_fetch(context, argument, err);
	if (argument->kind == ARGUMENT_RESULT)
		return add_result(context, argument, err);
	return variables_add_argument(context->target, context->site, argument, context->probe,
				      context->notices, err);
}

static void add_unmentioned_operands(const struct probe_context *context)
{
	const struct definition *definition = context->definition;
	for (size_t i = 0; i < context->operands->count; i++) {
		const struct marker_operand *operand = &context->operands->items[i];
		bool is_mentioned = false;
		FOR_EACH(argument, definition->arguments, definition->argument_count)
			is_mentioned |= bare_position(argument->expression) == i + 1;
		AUTO_FREE char *name = xasprintf("arg%zu", i + 1);
		if (!is_mentioned && operand->fetch)
			marker_operand_add(operand, name, context->probe);
		else if (!is_mentioned)
			strings_addf(context->notices,
				     "%s of %s is left out: a probe cannot read %s", name,
				     context->probe->title, operand->text);
	}
}

bool argument_is_read_at_entry(const struct argument_definition *argument)
{
	return argument->kind == ARGUMENT_PARAMETERS || strstr(argument->expression, "$arg");
}

int arguments_add(const struct probe_context *context, struct failure *err)
{
	const struct definition *definition = context->definition;
	if (context->operands)
		add_unmentioned_operands(context);
	FOR_EACH(argument, definition->arguments, definition->argument_count) {
		bool is_for_return = definition->on_return && !argument_is_read_at_entry(argument);
		if (is_for_return != (bool)context->probe->on_return)
			continue;
		if (add_argument(context, argument, err) < 0 ||
		    probe_check(context->probe, err) < 0) {
			if (!context->probe->is_optional)
				definition_point_at(definition, argument->position, err);
			return -EINVAL;
		}
	}
	return 0;
}
