#include "probe/values/btf_scope.h"

#include "base/cleanup.h"
#include "base/text.h"

static struct place place_of_word(unsigned number)
{
	AUTO_FREE char *fetch = xasprintf("$arg%u", number);
	return place_make(IN_VALUE, fetch, 0);
}

// The kernel's $argN counts words. A parameter of up to one word takes the next. With 64 bits, one
// of two words takes two registers. The rules for the rest differ between machines, and so does
// the place of all that follows.
static void add_parameters(const struct type *function, struct variable_scope *scope)
{
	enum {
		LEAST_REGISTERS = 6
	};
	AUTO(type_members_deinit) struct type_members parameters = type_members(function);
	unsigned used = 0;
	bool is_known = true;
	FOR_EACH(parameter, parameters.items, parameters.count) {
		struct place place = { 0 };
		struct type bare = type_bare(parameter->type);
		uint64_t size = type_size(bare);
		// On s390x, the only big-endian machine here, structures have rules of their own.
		is_known &=
			bare.kind != TYPE_REAL && !(scope->big_endian && type_has_members(&bare));
		if (is_known && size && size <= scope->word_size) {
			place = place_of_word(++used);
		} else if (is_known && size > 8 && size <= 16 && scope->word_size == 8 &&
			   bare.kind == TYPE_STRUCT && used + 2 <= LEAST_REGISTERS) {
			place_add_piece(&place, 0, 8, place_of_word(++used));
			place_add_piece(&place, 8, 8, place_of_word(++used));
		} else {
			is_known = false;
			place = place_make(NOWHERE,
					   "it is, or follows, a parameter that is larger than a "
					   "register, and BTF does not say where those are",
					   0);
		}
		if (parameter->name)
			*APPEND(scope->variables, scope->count) =
				(struct variable){ parameter->name, VARIABLE_PARAMETER,
						   parameter->type, place };
		else
			free(place.pieces);
	}
}

int btf_scope_read(struct target *target, const struct site *site, struct variable_scope *scope,
		   struct failure *err)
{
	const struct symbol *symbol = site->symbol;
	const char *module = symbol && symbol->module ? symbol->module : target->module;
	struct btf *btf = target_btf(target, module, err);
	if (!btf) {
		failure_add_context(err,
				    "the kernel's types need its DWARF or BTF; name a file with "
				    "-k FILE or -m MODULE.ko");
		return -EINVAL;
	}
	if (!symbol || !site_is_function_entry(site))
		return refuse(err, "BTF knows only the parameters at a function's entry; for more, "
				   "name an image with DWARF with -k VMLINUX");
	// A clone, such as f.isra.0, has other parameters than its source, and so has no entry.
	struct type function;
	size_t count = btf_find_function(btf, symbol->name, &function), namesakes = 0;
	if (!count)
		return refuse(err, "the BTF of %s does not describe %s", target_title(target),
			      symbol->name);
	FOR_EACH(other, target->symbols.items, target->symbols.count)
		namesakes += other->address != symbol->address && symbol_is_code(other) &&
			     text_equal(other->name, symbol->name) &&
			     text_equal(or_empty(other->module), or_empty(symbol->module));
	if (count > 1 || namesakes)
		return refuse(err,
			      "several functions are called %s, and BTF does not tell them apart",
			      symbol->name);
	scope->word_size = btf_word_size(btf);
	scope->big_endian = btf_is_big_endian(btf);
	add_parameters(&function, scope);
	*APPEND(scope->variables, scope->count) =
		(struct variable){ .role = VARIABLE_RESULT, .type = type_inner(&function) };
	return 0;
}
