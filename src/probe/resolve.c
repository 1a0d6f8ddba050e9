#include "probe/resolve.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "probe/arguments.h"
#include "probe/go.h"
#include "probe/placement.h"
#include "probe/returns.h"
#include "probe/sites.h"
#include "probe/values/variables.h"
#include "symbols/symbol_names.h"
#include "wire/message.h"

// The state of resolving one definition.
struct resolution {
	struct target *target;
	const struct definition *definition;
	Pb__Probes *probes;	 // NULL when listing variables
	struct strings *listing; // NULL otherwise
	struct strings *notices;
	struct failure *err;
	size_t marker_count;
};

void resolver_deinit(struct resolver *resolver)
{
	target_close(&resolver->target);
	free(resolver->key);
	strings_deinit(&resolver->notices);
}

int resolver_open(struct resolver *resolver, struct target_name name, struct target_needs needs,
		  struct failure *err)
{
	if (name.binary || name.vmlinux)
		needs = (struct target_needs){ 0 };
	AUTO_FREE char *key =
		xasprintf("%d\n%s\n%s\n%s\n%s", needs.types, or_empty(needs.only_function),
			  or_empty(name.binary), or_empty(name.vmlinux), or_empty(name.module));
	if (resolver->key && text_equal(key, resolver->key))
		return 0;
	target_close(&resolver->target);
	free(TAKE_PTR(resolver->key));
	int result = target_open(&resolver->target, name, needs, err);
	if (result == 0)
		resolver->key = TAKE_PTR(key);
	return result;
}

static bool is_glob(const struct definition *definition)
{
	return !definition->provider && definition->function &&
	       symbol_pattern_is_glob(definition->function);
}

static int open_for(struct resolver *resolver, struct target_name name,
		    const struct definition *definition, bool reads_variables, struct failure *err)
{
	bool has_source = definition->has_line || definition->pattern || definition->source;
	struct target_needs needs = { .types = reads_variables || has_source };
	if (reads_variables && !has_source && !definition->has_offset && !is_glob(definition))
		needs.only_function = definition->function;
	return resolver_open(resolver, name, needs, err);
}

static bool entry_reads_variables(const struct definition *definition)
{
	FOR_EACH(argument, definition->arguments, definition->argument_count) {
		if (argument->kind == ARGUMENT_PARAMETERS)
			return true;
		if (!definition->on_return &&
		    (argument->kind == ARGUMENT_VARIABLE || argument->kind == ARGUMENT_LOCALS))
			return true;
	}
	return false;
}

// Moves a site at a function's start past Go's check of the stack. In other languages it moves it
// past the prologue, as a debugger does, if the site is a line or variables are to be read there.
static struct site skip_prologue(struct target *target, struct site site, bool for_variables)
{
	const struct symbol *function =
		site.line ? symbols_function_at(&target->symbols, site.address) : site.symbol;
	if (!function || function->address != site.address)
		return site;
	if (function->is_go) {
		site.address = go_after_stack_check(target, function);
		site.is_after_stack_check = true;
	} else if ((for_variables || site.line) && target_debug(target)) {
		site.address = debug_sites_after_prologue(target->debug, function);
	}
	return site;
}

// The timeline pairs an entry with its return by these two fields.
static void describe_call(const struct target *target, const struct site *site, Pb__Probe *probe)
{
	// A kernel's addresses depend on where its symbols came from.
	uint64_t inside = site->address - site->symbol->address;
	probe->function =
		probe->symbol
			? xasprintf("%s+%" PRIu64, probe->symbol, probe->offset - inside)
			: xasprintf("%.100s@%" PRIx64, site->symbol->name, site->symbol->address);
	bool has_pushed_address = target->machine && target->machine->call_pushes_address;
	if (!probe->on_return && (!site_is_function_entry(site) || has_pushed_address))
		PB_SET(probe, stack_is_lower, true);
}

static int add_probe(const struct resolution *resolution, struct site site, bool on_return)
{
	const struct definition *definition = resolution->definition;
	struct target *target = resolution->target;
	struct failure *err = resolution->err;
	bool is_entry = site_is_function_entry(&site);
	site = skip_prologue(target, site, !on_return && entry_reads_variables(definition));
	Pb__Probe *probe =
		probe_place(target, definition, &site, on_return, resolution->probes, err);
	if (!probe ||
	    (on_return && !target->is_kernel &&
	     returns_set_exits(target, site.symbol, probe, resolution->notices, err) < 0)) {
		if (!is_glob(definition))
			definition_point_at(definition, definition->position, err);
		return -EINVAL;
	}
	probe->has_is_optional = probe->is_optional = is_glob(definition);
	if (is_entry)
		describe_call(target, &site, probe);
	int result = arguments_add(&(struct probe_context){ target, definition, &site, NULL, probe,
							    resolution->notices },
				   err);
	if (target->is_kernel && probe->n_argument && definition_has_variables(definition))
		probe_tie_to_running_kernel(target, &site, probe);
	return result;
}

static int add_site(const struct resolution *resolution, const struct site *site)
{
	const struct definition *definition = resolution->definition;
	bool needs_entry = !definition->on_return;
	FOR_EACH(argument, definition->arguments, definition->argument_count)
		needs_entry |= argument_is_read_at_entry(argument);
	int result = needs_entry ? add_probe(resolution, *site, false) : 0;
	return result == 0 && definition->on_return ? add_probe(resolution, *site, true) : result;
}

// A match of a glob that cannot be probed is left out, unless that leaves none or the list is full.
static int add_sites(const struct resolution *resolution, const struct sites *sites)
{
	const struct definition *definition = resolution->definition;
	Pb__Probes *probes = resolution->probes;
	size_t first = probes->n_probe;
	bool is_full = false;
	FOR_EACH(site, sites->items, sites->count) {
		size_t before = probes->n_probe;
		if (add_site(resolution, site) == 0)
			continue;
		if (!is_glob(definition))
			return -EINVAL;
		is_full = probes->n_probe >= PROBES_MAX;
		if (is_full)
			break;
		probes_truncate(probes, before);
		AUTO_FREE char *name = site->symbol ? symbol_short_name(site->symbol)
						    : xstrdup(or_empty(site->function));
		strings_addf(resolution->notices, "%s is left out: %s", name,
			     resolution->err->message);
	}
	if (!is_full && probes->n_probe > first)
		return 0;
	definition_point_at(definition, definition->position, resolution->err);
	return -EINVAL;
}

static char *name_of_address(const struct target *target, const struct site *site)
{
	const struct symbol *function =
		site->symbol ? site->symbol : symbols_function_at(&target->symbols, site->address);
	AUTO_FREE char *name = function ? symbol_short_name(function) : xstrdup("");
	return xasprintf("%s+%" PRIu64, name, site->address - (function ? function->address : 0));
}

static int list_sites(const struct resolution *resolution, const struct sites *sites)
{
	int result = -ENOENT;
	FOR_EACH(found, sites->items, sites->count) {
		struct site site = skip_prologue(resolution->target, *found, true);
		AUTO_FREE char *place = name_of_address(resolution->target, &site);
		AUTO(strings_deinit) struct strings variables = { 0 };
		if (variables_list(resolution->target, &site, &variables, resolution->err) == 0)
			result = 0;
		FOR_EACH(variable, variables.items, variables.count)
			strings_addf(resolution->listing, "%s\t%s", place, *variable);
	}
	return result;
}

static void list_operands(const struct resolution *resolution, const struct site *site,
			  const struct marker_operands *operands)
{
	AUTO_FREE char *place = name_of_address(resolution->target, site);
	FOR_EACH(operand, operands->items, operands->count) {
		const char *integer = operand->is_signed ? "s" : "u";
		if (operand->fetch)
			strings_addf(resolution->listing, "%s\t$arg%td\t%s%u", place,
				     operand - operands->items + 1,
				     operand->is_real ? "f" : integer, operand->bits);
	}
}

// Acts on the marker if it is one that the definition names.
static int on_marker(void *context, const struct marker *marker)
{
	struct resolution *resolution = context;
	struct target *target = resolution->target;
	const char *provider = marker->provider;
	if (text_after(provider, "sdt_"))
		provider += strlen("sdt_");
	if (fnmatch(resolution->definition->provider, provider, 0) != 0 ||
	    fnmatch(resolution->definition->function, marker->name, 0) != 0)
		return 0;
	resolution->marker_count++;
	const struct site site = { .address = marker->address };
	AUTO(marker_operands_deinit)
	struct marker_operands operands = marker_operands_read(target, marker);
	if (resolution->listing) {
		list_operands(resolution, &site, &operands);
		return 0;
	}
	AUTO_FREE char *group = xasprintf("sdt_%s", provider);
	struct definition named = *resolution->definition;
	if (!named.group)
		named.group = group;
	Pb__Probe *probe = marker_place(target, &named, marker, resolution->probes,
					resolution->notices, resolution->err);
	if (!probe)
		return -EINVAL;
	return arguments_add(&(struct probe_context){ target, resolution->definition, &site,
						      &operands, probe, resolution->notices },
			     resolution->err);
}

static int resolve_markers(struct resolution *resolution)
{
	int result = markers_visit(&resolution->target->elf, on_marker, resolution);
	if (resolution->marker_count)
		return result;
	if (resolution->target->is_kernel)
		return definition_refuse(resolution->definition, resolution->definition->position,
					 resolution->err,
					 "an SDT marker needs -x BINARY; a module is named with "
					 "-m, and a line by its number");
	return definition_refuse(
		resolution->definition, resolution->definition->position, resolution->err,
		"%s has no such marker; `traceferry probe --markers` lists those that it has",
		target_title(resolution->target));
}

static int resolve(struct resolver *resolver, struct target_name name, const char *text,
		   struct resolution resolution)
{
	AUTO(definition_deinit) struct definition definition;
	if (definition_parse(&definition, text, resolution.err) < 0 ||
	    open_for(resolver, name, &definition,
		     resolution.listing || definition_has_variables(&definition),
		     resolution.err) < 0)
		return -EINVAL;
	resolution.target = &resolver->target;
	resolution.definition = &definition;
	resolution.notices = &resolver->notices;
	if (definition.provider)
		return resolve_markers(&resolution);
	struct sites sites = { 0 };
	int result = sites_find(resolution.target, &definition, &sites, resolution.notices,
				resolution.err);
	if (result == 0)
		result = resolution.probes ? add_sites(&resolution, &sites)
					   : list_sites(&resolution, &sites);
	free(sites.items);
	return result;
}

int resolver_add(struct resolver *resolver, struct target_name name, const char *text,
		 Pb__Probes *probes, struct failure *err)
{
	size_t before = probes->n_probe;
	int result =
		resolve(resolver, name, text, (struct resolution){ .probes = probes, .err = err });
	if (result < 0)
		probes_truncate(probes, before);
	return result;
}

int resolver_list_variables(struct resolver *resolver, struct target_name name,
			    const char *location, struct strings *out, struct failure *err)
{
	return resolve(resolver, name, location, (struct resolution){ .listing = out, .err = err });
}
