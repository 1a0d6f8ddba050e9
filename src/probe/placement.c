#include "probe/placement.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/debug_file.h"
#include "symbols/symbol_names.h"
#include "wire/message.h"

enum {
	// The kernel allows 63 characters in each. An event's name leaves room for suffixes.
	MAX_GROUP_NAME = 63,
	MAX_EVENT_NAME = 44,
};

static size_t count_named(const struct symbols *symbols, const struct symbol *wanted,
			  bool only_versions)
{
	size_t count = 0;
	FOR_EACH(symbol, symbols->items, symbols->count)
		count += symbol_is_code(symbol) && (!only_versions || symbol->version) &&
			 text_equal(symbol->name, wanted->name);
	return count;
}

static int place_in_kernel(const struct target *target, const struct site *site, Pb__Probe *probe,
			   struct failure *err)
{
	const struct symbol *function =
		site->symbol ? site->symbol : symbols_function_at(&target->symbols, site->address);
	if (!function)
		return refuse(err, "no symbol covers the address 0x%" PRIx64, site->address);
	const char *module = target->module ? target->module : function->module;
	// The kernel would take the first of that name, or refuse.
	if (!module && count_named(&target->symbols, function, false) > 1) {
		if (!function->address)
			return refuse(err,
				      "the kernel has several functions called %s, and telling "
				      "them apart takes root or -k VMLINUX",
				      function->name);
		const struct symbol *text = symbols_find(&target->symbols, "_text");
		function = text ? text : symbols_find(&target->symbols, "_stext");
		if (!function)
			return refuse(err, "the kernel has several functions of that name, and no "
					   "_text to count from");
	}
	probe->symbol =
		module ? xasprintf("%s:%s", module, function->name) : xstrdup(function->name);
	PB_SET(probe, offset, site->address - function->address);
	return 0;
}

static char *title_of(const struct target *target, const struct definition *definition,
		      const struct site *site)
{
	if (!site->symbol)
		return site->line ? xasprintf("%s:%u", or_empty(site->function), site->line)
				  : xstrdup(or_empty(site->function));
	AUTO_FREE char *name = symbol_title(site->symbol->name);
	if (definition->offset)
		return xasprintf("%s+%" PRIu64, name, definition->offset);
	return site->symbol->version && count_named(&target->symbols, site->symbol, true) > 1
		       ? xasprintf("%s@%s", name, site->symbol->version)
		       : TAKE_PTR(name);
}

static bool name_is_taken(const Pb__Probes *probes, const Pb__Probe *probe)
{
	FOR_EACH(other, probes->probe, probes->n_probe)
		if (*other != probe && text_equal((*other)->event, probe->event) &&
		    text_equal((*other)->group, probe->group))
			return true;
	return false;
}

// As perf names them.
static void name_probe(const struct target *target, const struct definition *definition,
		       const struct site *site, const Pb__Probes *probes, Pb__Probe *probe)
{
	const char *file = probe->binary ? strrchr(probe->binary, '/') : NULL;
	AUTO_FREE char *group =
		definition->group ? xstrdup(definition->group)
		: file		  ? xasprintf("probe_%.*s", (int)strcspn(file + 1, ".-"), file + 1)
				  : xstrdup("probe");
	probe->group = probe_legal_name(group, 63);

	const char *version = strchr(probe->title, '@');
	AUTO_FREE char *plain =
		symbol_plain_name(site->symbol ? probe->title : or_empty(site->function));
	plain[strcspn(plain, "@+")] = '\0';
	AUTO_FREE char *wanted =
		definition->line && definition->function
			? xasprintf("%s_L%" PRIu64, plain, definition->line)
			: xasprintf("%s%s", plain, version && !target->is_kernel ? version : "");
	AUTO_FREE char *stem = definition->event ? xstrdup(definition->event)
						 : probe_legal_name(wanted, MAX_EVENT_NAME);
	const char *suffix = probe->on_return ? "__return" : "";
	probe->event = xasprintf("%s%s", stem, suffix);
	for (unsigned i = 1; name_is_taken(probes, probe); i++) {
		free(probe->event);
		probe->event = xasprintf("%s%s_%u", stem, suffix, i);
	}
}

Pb__Probe *probe_place(const struct target *target, const struct definition *definition,
		       const struct site *site, bool on_return, Pb__Probes *probes,
		       struct failure *err)
{
	if (probes->n_probe >= PROBES_MAX) {
		failure_set(err, 0, "that makes more than %d probes", PROBES_MAX);
		return NULL;
	}
	Pb__Probe *probe = probes_add(probes);
	probe->title = title_of(target, definition, site);
	probe->build_id = target->build_id ? xstrdup(target->build_id) : NULL;
	probe->has_on_return = probe->on_return = on_return;
	if (!target->is_kernel) {
		probe->binary = xstrdup(target->elf.path);
		probe->has_offset = elf_offset_of(&target->elf, site->address, &probe->offset);
		failure_set(err, 0,
			    "the address 0x%" PRIx64
			    " is not in the file; a debug file cannot be probed",
			    site->address);
	}
	if (target->is_kernel ? place_in_kernel(target, site, probe, err) < 0 : !probe->has_offset)
		return NULL;
	// What counts from the kernel's start holds for this build only.
	if (!probe->build_id && probe->offset)
		probe->build_id =
			build_id_of_running_kernel(site->symbol ? site->symbol->module : NULL);
	name_probe(target, definition, site, probes, probe);
	return probe;
}
