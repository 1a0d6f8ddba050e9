#include "probe/resolve.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "config/trace_config.h"
#include "probe/dwarf/variables.h"
#include "probe/placement.h"
#include "probe/sdt.h"
#include "probe/sites.h"
#include "wire/message.h"

// The state of resolving one definition.
struct resolution {
	struct target *target;
	const struct definition *definition;
	Pb__Probes *probes;
	struct strings *notices;
	struct failure *err;
};

void resolver_deinit(struct resolver *resolver)
{
	target_close(&resolver->target);
	free(resolver->key);
	strings_deinit(&resolver->notices);
}

int resolver_open(struct resolver *resolver, struct target_name name, bool for_dwarf,
		  struct failure *err)
{
	AUTO_FREE char *key =
		xasprintf("%d\n%s\n%s\n%s", for_dwarf && !name.binary, or_empty(name.binary),
			  or_empty(name.vmlinux), or_empty(name.module));
	if (resolver->key && text_equal(key, resolver->key))
		return 0;
	target_close(&resolver->target);
	free(TAKE_PTR(resolver->key));
	int result = target_open(&resolver->target, name, for_dwarf, err);
	if (result == 0)
		resolver->key = TAKE_PTR(key);
	return result;
}

// Appends a fetch argument, with each $argN replaced by where the ABI puts that argument. For its
// own functions the kernel understands $argN itself.
static int expand_fetch(const struct resolution *resolution, const struct site *site,
			const Pb__Probe *probe, const char *at, struct buffer *out)
{
	const struct target *target = resolution->target;
	struct failure *err = resolution->err;
	while (*at) {
		if (*at == '%' && !target->machine && !target->is_kernel)
			return refuse(err, "no register of this architecture is known");
		const char *digits = text_after(at, "$arg");
		if (!digits) {
			buffer_append(out, at++, 1);
			continue;
		}
		uint64_t number = text_leading_u64(digits);
		if (!number || number > PROBE_MAX_ARGUMENTS)
			return refuse(err, "arguments count from $arg1");
		if (probe->on_return || !site_is_function_entry(site))
			return refuse(err, "no register is known to hold that argument, "
					   "except at a function's very entry");
		AUTO_FREE char *fetch =
			target->is_kernel ? xasprintf("$arg%u", (unsigned)number)
					  : machine_argument(target->machine, (unsigned)number);
		if (!fetch)
			return refuse(err, "no register of this architecture is known");
		buffer_printf(out, "%s", fetch);
		at = digits + strspn(digits, TEXT_DIGITS);
	}
	return 0;
}

// Adds an argument that is in the kernel's own syntax.
static int add_fetch(const struct resolution *resolution, const struct site *site,
		     const struct argument_definition *argument, Pb__Probe *probe)
{
	AUTO(buffer_deinit) struct buffer fetch = { 0 };
	const char *cast = argument->cast, *text = argument->expression;
	// A string is read from memory, so a register or an argument is taken for a pointer to it.
	bool is_pointer = cast && strstr(cast, "string") &&
			  (*text == '%' || text_after(text, "$arg") || text_after(text, "$retval"));
	if (is_pointer)
		buffer_printf(&fetch, "+0(");
	if (expand_fetch(resolution, site, probe, text, &fetch) < 0)
		return -EINVAL;
	if (is_pointer)
		buffer_printf(&fetch, ")");
	if (cast)
		buffer_printf(&fetch, ":%s", cast);
	if (cast && !cast[1]) { // "s", "u" or "x" alone has the size of a word
		const struct machine *machine = resolution->target->machine;
		buffer_printf(&fetch, "%d", machine ? 8 * machine->word_size : 64);
	}

	AUTO_FREE char *numbered = xasprintf("arg%zu", probe->n_argument + 1);
	const char *name = argument->name;
	if (!name)
		name = *text == '$' ? text + 1 : numbered;
	probe_add_argument(probe, name, xstrdup(buffer_text(&fetch)));
	return 0;
}

static int add_argument(const struct resolution *resolution, const struct site *site,
			const struct argument_definition *argument, Pb__Probe *probe)
{
	struct target *target = resolution->target;
	// $retval takes its type from the DWARF if it can, and is otherwise the bare register.
	bool is_result = argument->kind == ARGUMENT_RESULT;
	if (argument->kind == ARGUMENT_FETCH ||
	    (is_result && (argument->cast || !target_debug(target))))
		return add_fetch(resolution, site, argument, probe);
	if (!target_debug(target))
		return refuse(resolution->err, "%s", target->why_no_debug.message);
	int result = variables_add_argument(target, site, argument, probe, resolution->notices,
					    resolution->err);
	if (result == -ENOENT && is_result)
		return add_fetch(resolution, site, argument, probe);
	return result;
}

// Parameters are gone when a function returns. A definition with %return that asks for some gets a
// second probe, at the entry, which reads those arguments and no others.
static bool is_read_at_entry(const struct argument_definition *argument)
{
	return argument->kind == ARGUMENT_PARAMETERS || strstr(argument->expression, "$arg");
}

static int add_arguments(const struct resolution *resolution, const struct site *site,
			 Pb__Probe *probe)
{
	const struct definition *definition = resolution->definition;
	FOR_EACH(argument, definition->arguments, definition->argument_count) {
		bool is_for_return = definition->on_return && !is_read_at_entry(argument);
		if (is_for_return != (bool)probe->on_return)
			continue;
		if (add_argument(resolution, site, argument, probe) < 0 ||
		    probe_check(probe, resolution->err) < 0) {
			definition_point_at(definition, argument->position, resolution->err);
			return -EINVAL;
		}
	}
	return 0;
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

static int add_probe(const struct resolution *resolution, struct site site, bool on_return)
{
	const struct definition *definition = resolution->definition;
	struct target *target = resolution->target;
	bool is_entry = site_is_function_entry(&site);
	if (is_entry && !on_return && entry_reads_variables(definition) && target_debug(target))
		site.address = debug_sites_after_prologue(target->debug, site.symbol);

	Pb__Probe *probe = probe_place(target, definition, &site, on_return, resolution->probes,
				       resolution->err);
	if (!probe) {
		definition_point_at(definition, definition->position, resolution->err);
		return -EINVAL;
	}
	// The timeline pairs an entry with its return by these two fields.
	if (is_entry) {
		probe->function = xasprintf("%s@%" PRIx64, site.symbol->name, site.symbol->address);
		bool is_after_prologue = site.address != site.symbol->address;
		bool has_pushed_address = target->machine && target->machine->call_pushes_address;
		if (!on_return && (is_after_prologue || has_pushed_address))
			PB_SET(probe, stack_is_lower, true);
	}
	if (on_return && !target->is_kernel && site.symbol &&
	    (text_equal(site.symbol->name, "dlopen") || text_equal(site.symbol->name, "dlmopen")))
		strings_addf(resolution->notices,
			     "a probe on the return of %s hides its caller, which breaks RUNPATH "
			     "and $ORIGIN; `record --libraries` does not",
			     site.symbol->name);
	return add_arguments(resolution, &site, probe);
}

static int add_sites(const struct resolution *resolution)
{
	const struct definition *definition = resolution->definition;
	struct sites sites = { 0 };
	bool needs_entry = !definition->on_return;
	FOR_EACH(argument, definition->arguments, definition->argument_count)
		needs_entry |= is_read_at_entry(argument);
	int result = sites_find(resolution->target, definition, &sites, resolution->notices,
				resolution->err);
	FOR_EACH(site, sites.items, sites.count) {
		if (result == 0 && needs_entry)
			result = add_probe(resolution, *site, false);
		if (result == 0 && definition->on_return)
			result = add_probe(resolution, *site, true);
	}
	free(sites.items);
	return result;
}

// Adds a probe if the marker is one that the definition names.
static int on_marker(void *context, const struct marker *marker)
{
	const struct resolution *resolution = context;
	const char *provider = marker->provider;
	if (text_after(provider, "sdt_"))
		provider += strlen("sdt_");
	if (fnmatch(resolution->definition->provider, provider, 0) != 0 ||
	    fnmatch(resolution->definition->function, marker->name, 0) != 0)
		return 0;
	AUTO_FREE char *group = xasprintf("sdt_%s", provider);
	struct definition named = *resolution->definition;
	if (!named.group)
		named.group = group;
	struct site site = { .address = marker->address, .function = marker->name };
	Pb__Probe *probe = probe_place(resolution->target, &named, &site, false, resolution->probes,
				       resolution->err);
	if (!probe)
		return -EINVAL;
	free(probe->title);
	probe->title = xasprintf("%s:%s", marker->provider, marker->name);
	if (marker->semaphore) {
		probe->has_semaphore = elf_offset_of(&resolution->target->elf, marker->semaphore,
						     &probe->semaphore);
		if (!probe->has_semaphore)
			return refuse(resolution->err, "the semaphore of %s is not in the file",
				      probe->title);
	}
	marker_add_arguments(resolution->target, marker, probe, resolution->notices);
	site.function = NULL; // the marker's name served to name the event, and is no function's
	return add_arguments(resolution, &site, probe);
}

static int add_markers(struct resolution *resolution)
{
	size_t before = resolution->probes->n_probe;
	int result = markers_visit(&resolution->target->elf, on_marker, resolution);
	if (result < 0 || resolution->probes->n_probe > before)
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

int resolver_add(struct resolver *resolver, struct target_name name, const char *text,
		 Pb__Probes *probes, struct failure *err)
{
	AUTO(definition_deinit) struct definition definition;
	if (definition_parse(&definition, text, err) < 0 ||
	    resolver_open(resolver, name, definition_needs_dwarf(&definition), err) < 0)
		return -EINVAL;
	struct resolution resolution = { &resolver->target, &definition, probes, &resolver->notices,
					 err };
	size_t before = probes->n_probe;
	int result = definition.provider ? add_markers(&resolution) : add_sites(&resolution);
	if (result < 0)
		probes_truncate(probes, before);
	return result;
}

void resolver_add_configured(struct resolver *resolver, const Pb__Options *options,
			     Pb__Probes *probes, struct outcomes *failures)
{
	struct failure err;
	FOR_EACH(entry, options->probe, options->n_probe) {
		struct target_name name = { (*entry)->binary, (*entry)->vmlinux, (*entry)->module };
		if (resolver_add(resolver, name, or_empty((*entry)->definition), probes, &err) < 0)
			outcomes_add(failures, OUTCOME_PROBE, OUTCOME_FAILED, "definition", "%s",
				     err.message);
	}
	FOR_EACH(path, options->saved_probes, options->n_saved_probes) {
		if (text_equal(*path, "-")) // probes_load would read our standard input
			outcomes_add(failures, OUTCOME_PROBE, OUTCOME_FAILED, "file",
				     "it must be a file");
		else if (probes_load(probes, *path, &err) < 0)
			outcomes_add(failures, OUTCOME_PROBE, OUTCOME_FAILED, "file", "%s",
				     err.message);
	}
}
