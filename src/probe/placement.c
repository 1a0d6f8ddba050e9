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

// How many functions have that symbol's name.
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
	// Given an ambiguous name, a kernel takes the first function or refuses. Such a probe is
	// therefore placed by its distance from the start of the kernel's code.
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

static int place_in_binary(const struct target *target, const struct site *site, Pb__Probe *probe,
			   struct failure *err)
{
	probe->binary = xstrdup(target->elf.path);
	probe->has_offset = elf_offset_of(&target->elf, site->address, &probe->offset);
	if (!probe->has_offset)
		return refuse(err,
			      "the address 0x%" PRIx64
			      " is not in the file; a debug file cannot be probed",
			      site->address);
	return 0;
}

// The probe's name on the timeline, for the caller to free.
static char *title_of(const struct target *target, const struct definition *definition,
		      const struct site *site)
{
	if (!site->symbol && site->line)
		return xasprintf("%s:%u", or_empty(site->function), site->line);
	if (!site->symbol)
		return xstrdup(or_empty(site->function));
	AUTO_FREE char *name = symbol_title(site->symbol->name);
	if (definition->offset)
		return xasprintf("%s+%" PRIu64, name, definition->offset);
	if (site->symbol->version && count_named(&target->symbols, site->symbol, true) > 1)
		return xasprintf("%s@%s", name, site->symbol->version);
	return TAKE_PTR(name);
}

static bool event_is_taken(const Pb__Probes *probes, const Pb__Probe *probe)
{
	FOR_EACH(other, probes->probe, probes->n_probe)
		if (*other != probe && text_equal((*other)->event, probe->event) &&
		    text_equal((*other)->group, probe->group))
			return true;
	return false;
}

// "probe" for the kernel, and "probe_libc" for /lib/libc.so.6. The caller frees it.
static char *default_group(const Pb__Probe *probe)
{
	const char *slash = probe->binary ? strrchr(probe->binary, '/') : NULL;
	if (!slash)
		return xstrdup("probe");
	return xasprintf("probe_%.*s", (int)strcspn(slash + 1, ".-"), slash + 1);
}

// The function's plain name, with the line or the symbol's version. The caller frees it.
static char *default_event(const struct target *target, const struct definition *definition,
			   const struct site *site, const Pb__Probe *probe)
{
	AUTO_FREE char *plain =
		symbol_plain_name(site->symbol ? probe->title : or_empty(site->function));
	plain[strcspn(plain, "@+")] = '\0';
	const char *version = target->is_kernel ? NULL : strchr(probe->title, '@');
	AUTO_FREE char *wanted = NULL;
	if (definition->line && definition->function)
		wanted = xasprintf("%s_L%" PRIu64, plain, definition->line);
	else
		wanted = xasprintf("%s%s", plain, or_empty(version));
	return probe_legal_name(wanted, MAX_EVENT_NAME);
}

// Sets the group and the event, as perf would.
static void name_probe(const struct target *target, const struct definition *definition,
		       const struct site *site, const Pb__Probes *probes, Pb__Probe *probe)
{
	AUTO_FREE char *group =
		definition->group ? xstrdup(definition->group) : default_group(probe);
	probe->group = probe_legal_name(group, MAX_GROUP_NAME);

	AUTO_FREE char *stem = definition->event ? xstrdup(definition->event)
						 : default_event(target, definition, site, probe);
	const char *suffix = probe->on_return ? "__return" : "";
	probe->event = xasprintf("%s%s", stem, suffix);
	for (unsigned i = 1; event_is_taken(probes, probe); i++) {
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
	int result = target->is_kernel ? place_in_kernel(target, site, probe, err)
				       : place_in_binary(target, site, probe, err);
	if (result < 0)
		return NULL;
	// An offset from a symbol of the running kernel is right only for this build of it.
	if (!probe->build_id && probe->offset)
		probe->build_id =
			build_id_of_running_kernel(site->symbol ? site->symbol->module : NULL);
	name_probe(target, definition, site, probes, probe);
	return probe;
}
