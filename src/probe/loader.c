#include "probe/loader.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "base/text.h"
#include "probe/exits.h"
#include "probe/placement.h"
#include "symbols/binary_path.h"
#include "symbols/mappings.h"

enum {
	MAX_LIBRARIES = 16,
	// A handle points at a link_map. Its first word is the base address in every C library, and
	// in glibc this word is the link namespace.
	NAMESPACE_WORD = 6,
};

static const struct loader_function {
	const char *name;
	const char *arguments[3]; // each is NAME=TYPE, where the type may be empty
} functions[] = {
	{ "dlopen", { "path=string", "flags=x32" } },
	{ "dlmopen", { "requested_namespace=s32", "path=string", "flags=x32" } },
	{ "dlclose", { "handle=" } },
};

// The distinct C libraries that have been found.
struct search {
	struct map inodes;
	struct strings paths;
};

static bool on_mapping(void *context, const struct mapping *mapping)
{
	static const char *const names[] = { "libc.so", "libc-", "libdl.so", "libdl-", "ld-musl" };
	struct search *search = context;
	FOR_EACH(name, names, ARRAY_SIZE(names)) {
		if (!text_after(strrchr(mapping->path, '/') + 1, *name) ||
		    map_get(&search->inodes, mapping->inode))
			continue;
		AUTO_FREE char *path = mapping_locate(mapping);
		if (path)
			strings_add(&search->paths, path);
		map_set(&search->inodes, mapping->inode, true);
	}
	return search->paths.count < MAX_LIBRARIES;
}

static Pb__Probe *place_with_title(const struct target *target, const struct site *site,
				   const char *name, Pb__Probes *probes, struct failure *err)
{
	Pb__Probe *probe = probe_place(target, &(struct definition){ 0 }, site, false, probes, err);
	if (probe) {
		free(probe->title);
		probe->title = xstrdup(name);
	}
	return probe;
}

static void add_entry_arguments(const struct probe_machine *machine,
				const struct loader_function *function, Pb__Probe *probe)
{
	for (unsigned i = 0; i < ARRAY_SIZE(function->arguments) && function->arguments[i]; i++) {
		const char *type = strchr(function->arguments[i], '=') + 1;
		AUTO_FREE char *name = xstrndup(function->arguments[i],
						(size_t)(type - 1 - function->arguments[i]));
		AUTO_FREE char *value = machine_argument(machine, i + 1);
		char *fetch;
		if (text_equal(type, "string")) // the argument points at it
			fetch = xasprintf("+0(%s):string", value);
		else
			fetch = xasprintf("%s%s%s", value, *type ? ":" : "", type);
		probe_add_argument(probe, name, fetch);
	}
}

static void add_exit_arguments(const struct target *target, const struct loader_function *function,
			       Pb__Probe *probe)
{
	char *result = machine_register(target->machine, target->machine->result);
	probe_add_argument(probe, "result", result);
	if (text_equal(function->name, "dlclose"))
		return;
	probe_add_argument(probe, "base", xasprintf("+0(%s)", result));
	if (symbols_find(&target->symbols, "dlmopen")) // only glibc has it
		probe_add_argument(probe, "namespace",
				   xasprintf("+%d(%s):s%d",
					     NAMESPACE_WORD * target->machine->word_size, result,
					     8 * target->machine->word_size));
}

static int add_function(struct target *target, const struct loader_function *function,
			Pb__Probes *probes, struct failure *err)
{
	const struct symbol *symbol = symbols_find(&target->symbols, function->name);
	if (!symbol || symbol->type != STT_FUNC || !target->machine)
		return 0;
	Pb__Probe *entry = place_with_title(
		target, &(struct site){ .address = symbol->address, .symbol = symbol },
		function->name, probes, err);
	if (!entry)
		return -EINVAL;
	add_entry_arguments(target->machine, function, entry);

	// glibc's jumps to other code are for static programs, which have no C library to probe.
	AUTO(exits_deinit) struct exits exits = { 0 };
	if (exits_find(target, symbol, &exits, err) < 0)
		return 0;
	FOR_EACH(exit, exits.items, exits.count) {
		if (exit->kind != EXIT_KIND(RETURN) || exit->is_shared)
			continue;
		const struct site site = { .address = exit->address, .symbol = symbol };
		Pb__Probe *probe = place_with_title(target, &site, function->name, probes, err);
		if (!probe)
			return -EINVAL;
		add_exit_arguments(target, function, probe);
		if (!entry->function)
			entry->function = xstrdup(function->name);
	}
	return 0;
}

void loader_add_probes(Pb__Probes *probes, struct outcomes *problems)
{
	struct search search = { 0 };
	mappings_visit(0, on_mapping, &search);
	// The system's own libraries are probed even if no process has mapped them yet.
	static const char *const usual[] = { "libc", "libdl" };
	FOR_EACH(name, usual, ARRAY_SIZE(usual)) {
		AUTO_FREE char *path = binary_find(*name);
		struct stat status;
		if (path && stat(path, &status) == 0 && !map_get(&search.inodes, status.st_ino))
			strings_add(&search.paths, path);
	}
	FOR_EACH(path, search.paths.items, search.paths.count) {
		AUTO(target_close) struct target target;
		struct failure err;
		int result = target_open(&target, (struct target_name){ .binary = *path },
					 (struct target_needs){ 0 }, &err);
		size_t before = probes->n_probe;
		FOR_EACH(function, functions, ARRAY_SIZE(functions))
			if (result == 0)
				result = add_function(&target, function, probes, &err);
		if (result < 0) {
			probes_truncate(probes, before);
			outcomes_add(problems, OUTCOME_LIBRARIES, OUTCOME_IGNORED, "calls",
				     "those in %s are not seen: %s", *path, err.message);
		}
	}
	map_deinit(&search.inodes);
	strings_deinit(&search.paths);
}
