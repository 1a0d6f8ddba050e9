#include "probe/placement.h"

#include <inttypes.h>

#include "base/bytes.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/build_id.h"
#include "symbols/symbol_names.h"
#include "wire/message.h"

enum {
	// The kernel allows 63 characters in each. An event's name leaves room for suffixes.
	MAX_GROUP_NAME = 63,
	MAX_EVENT_NAME = 44,
};

// True if another function has that symbol's name. With `as_version`, it must be another version,
// with code of its own.
static bool has_namesake(const struct symbols *symbols, const struct symbol *wanted,
			 bool as_version)
{
	FOR_EACH(symbol, symbols->items, symbols->count)
		if (symbol != wanted && symbol_is_code(symbol) &&
		    text_equal(symbol->name, wanted->name) &&
		    (!as_version || (symbol->version && symbol->address != wanted->address)))
			return true;
	return false;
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
	if (!module && has_namesake(&target->symbols, function, false)) {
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

// A marker is a no-op, which tells the instruction set even inside a function of the other.
static bool is_thumb(const struct target *target, const struct site *site)
{
	if (target->elf.machine != EM_ARM)
		return false;
	if (site->symbol)
		return site->symbol->is_thumb;
	AUTO(buffer_deinit) struct buffer code = { 0 };
	uint32_t word =
		target_read(target, site->address, 4, &code) ? load_u32(code.data, false) : 0;
	if (site->address % 4 == 0 && (word == 0xe320f000 || word == 0xe1a00000))
		return false;
	const struct symbol *function = symbols_function_at(&target->symbols, site->address);
	return !function || function->is_thumb;
}

static int place_in_binary(const struct target *target, const struct site *site, Pb__Probe *probe,
			   struct failure *err)
{
	if (is_thumb(target, site))
		return refuse(err,
			      "that is Thumb code, which the kernel's breakpoint would corrupt; "
			      "build it with -marm");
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
	AUTO_FREE char *name = symbol_short_name(site->symbol);
	if (definition->offset)
		return xasprintf("%s+%" PRIu64, name, definition->offset);
	if (site->symbol->version && has_namesake(&target->symbols, site->symbol, true))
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
	const char *name = site->symbol ? probe->title : or_empty(site->function);
	const struct symbol *function =
		site->symbol ? site->symbol : symbols_function_at(&target->symbols, site->address);
	// Go's package is left out, as the scopes of C++ are.
	const char *dot = function && function->is_go ? strchr(basename(name), '.') : NULL;
	AUTO_FREE char *plain = dot ? xstrdup(dot + 1) : symbol_plain_name(name);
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

void probe_tie_to_running_kernel(const struct target *target, const struct site *site,
				 Pb__Probe *probe)
{
	if (!probe->build_id && text_after(target->btf_path, BTF_FOLDER))
		probe->build_id =
			build_id_of_running_kernel(site->symbol ? site->symbol->module : NULL);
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
	if (probe->offset)
		probe_tie_to_running_kernel(target, site, probe);
	name_probe(target, definition, site, probes, probe);
	return probe;
}
