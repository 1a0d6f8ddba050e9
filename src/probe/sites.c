#include "probe/sites.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/nearest.h"
#include "base/text.h"
#include "probe/decoder.h"
#include "probe/probe.h"
#include "symbols/symbol_names.h"

// Checks that an instruction starts at that offset, by decoding the function from its entry.
static int check_offset(const struct target *target, const struct symbol *function, uint64_t offset,
			struct failure *err)
{
	if (function->size && offset >= function->size)
		return refuse(err, "%s ends at +%" PRIu64, function->name, function->size - 1);
	// The kernel checks offsets into its own code, which it patches and which thus differs from
	// the file. It does not check offsets into a program. probe_place refuses Thumb code.
	if (target->is_kernel || !offset || function->is_thumb)
		return 0;
	AUTO(buffer_deinit) struct buffer code = { 0 };
	target_read(target, function->address, function->size, &code);
	uint64_t at = 0, size = 0;
	for (; at < offset && at < code.size; at += size) {
		struct span rest = span_from(span_of(&code), (size_t)at);
		size = decode_instruction(target->machine, rest, 0).size;
		if (!size)
			break;
	}
	if (at == offset)
		return 0;
	if (at > offset)
		return refuse(err,
			      "that is inside an instruction; the nearest start at +%" PRIu64
			      " and +%" PRIu64,
			      at - size, at);
	return refuse(err, "cannot prove that an instruction starts there, and a probe inside one "
			   "would corrupt the program");
}

// `source` is what follows '@' in a definition: a source file or a symbol version. In "f@@V2" it
// starts with the second '@'.
static bool is_of_source(struct target *target, const struct symbol *symbol, const char *source)
{
	if (!source)
		return true;
	const char *version = *source == '@' ? source + 1 : source;
	if (symbol->version && text_equal(symbol->version, version))
		return true;
	struct debug_info *debug = target_debug(target);
	const char *file = debug ? debug_sites_file_at(debug, symbol->address) : NULL;
	return source_matches(source, file ? file : symbol->file);
}

static bool is_listed(const struct sites *sites, const struct symbol *symbol)
{
	// kallsyms may show every address as 0, and then only the names tell symbols apart.
	FOR_EACH(site, sites->items, sites->count)
		if (site->symbol->address == symbol->address &&
		    (symbol->address || text_equal(site->symbol->name, symbol->name)))
			return true;
	return false;
}

// Appends a site in each matching function of the symbol table. Returns -ERANGE for a bad offset,
// whose message already has its column.
static int add_functions(struct target *target, const struct definition *definition,
			 struct sites *sites, struct strings *notices, struct failure *err)
{
	bool is_glob = symbol_pattern_is_glob(definition->function);
	FOR_EACH(symbol, target->symbols.items, target->symbols.count) {
		if (!symbol_matches(symbol, definition->function) || is_listed(sites, symbol) ||
		    !is_of_source(target, symbol, definition->source))
			continue;
		if (symbol->type == STT_GNU_IFUNC) {
			failure_set(err, 0,
				    "%s is an IFUNC: its code only picks an implementation when a "
				    "program starts; probe those, as in '*%s_*', which takes their "
				    "symbols",
				    symbol->name, symbol->name);
			if (!is_glob)
				return -EINVAL;
			strings_add(notices, err->message);
			continue;
		}
		if (sites->count > PROBES_MAX) // enough for probe_place to report the limit
			break;
		if (check_offset(target, symbol, definition->offset, err) < 0) {
			definition_point_at(definition, definition->modifier_position, err);
			return -ERANGE;
		}
		*APPEND(sites->items, sites->count) =
			(struct site){ .address = symbol->address + definition->offset,
				       .symbol = symbol };
	}
	return 0;
}

static void explain_inlined(const struct target *target, const struct sites *copies,
			    struct failure *err)
{
	AUTO(strings_deinit) struct strings callers = { 0 };
	FOR_EACH(copy, copies->items, copies->count) {
		const struct symbol *caller = symbols_function_at(&target->symbols, copy->address);
		strings_add(&callers, caller ? caller->name : "?");
	}
	strings_sort(&callers);
	AUTO_FREE char *list = strings_join(&callers, ", ");
	failure_set(err, 0, "%s is inlined into %.200s, where it has neither a return nor offsets",
		    copies->items[0].function, list);
}

static int refuse_unknown(const struct target *target, const struct definition *definition,
			  struct failure *err)
{
	struct nearest nearest = { .wanted = definition->function };
	AUTO(strings_deinit) struct strings names = { 0 };
	FOR_EACH(symbol, target->symbols.items, target->symbols.count) {
		if (!symbol_is_code(symbol))
			continue;
		*APPEND(names.items, names.count) = symbol_short_name(symbol);
		nearest_consider(&nearest, names.items[names.count - 1]);
	}
	if (nearest.best && !nearest.distance && definition->source)
		return refuse(err, "%s has %s, but not in a file or version called %s",
			      target_title(target), nearest.best, definition->source);
	bool is_stripped = !target->is_kernel && !elf_section(&target->elf, ".symtab") &&
			   !target->debug_elf.path && !elf_section(&target->elf, ".gnu_debugdata");
	return refuse(err, "%s has no such function%s%.100s%s%s%s", target_title(target),
		      nearest.best ? "; the nearest is " : "", or_empty(nearest.best),
		      is_stripped ? "; it is stripped" : "", target->why_symbols_lack ? "; " : "",
		      or_empty(target->why_symbols_lack));
}

// Finds the functions that the definition names, and their inlined copies.
static int find_functions(struct target *target, const struct definition *definition,
			  const struct source_query *query, struct sites *sites,
			  struct strings *notices, struct failure *err)
{
	int result = add_functions(target, definition, sites, notices, err);
	if (result < 0)
		return result;
	// As in perf, a glob that matches some symbol does not match inlined copies too. Over a
	// whole binary it would find every inlined helper.
	bool wants_copies = !sites->count || !symbol_pattern_is_glob(definition->function);
	struct sites copies = { 0 };
	if (wants_copies && target_debug(target))
		debug_sites_add_inlined(target->debug, query, &copies);
	if (copies.count && (definition->on_return || definition->has_offset)) {
		explain_inlined(target, &copies, err);
		if (sites->count)
			strings_addf(notices, "%s; those calls are not seen", err->message);
		else
			result = -EINVAL;
	} else {
		FOR_EACH(copy, copies.items, copies.count)
			*APPEND(sites->items, sites->count) = *copy;
	}
	free(copies.items);
	if (result == 0 && !sites->count)
		return refuse_unknown(target, definition, err);
	return result;
}

int sites_find(struct target *target, const struct definition *definition, struct sites *sites,
	       struct strings *notices, struct failure *err)
{
	const struct source_query query = { .function = definition->function,
					    .file = definition->source,
					    .pattern = definition->pattern,
					    .line = definition->line };
	// FUNCTION:0 is the function's entry, which needs no line table.
	bool by_line = definition->pattern ||
		       (definition->has_line && (definition->line || !definition->function));
	int result;
	if (!by_line)
		result = find_functions(target, definition, &query, sites, notices, err);
	else if (target_debug(target))
		result = debug_sites_add_lines(target->debug, &query, sites, notices, err);
	else
		result = refuse(err, "%s", target->why_no_debug.message);
	if (result == -EINVAL && target->debug)
		debug_info_explain_gaps(target->debug, err);
	if (result == -EINVAL)
		definition_point_at(definition,
				    by_line ? definition->modifier_position : definition->position,
				    err);
	return result < 0 ? -EINVAL : 0;
}
