#include "symbols/debug_sites.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "symbols/libdw.h"
#include "symbols/symbol_names.h"

struct search {
	const struct source_query *query;
	char *name; // the query's function without its C++ scopes, or NULL
	bool is_glob, has_go;
	struct sites *sites;
};

static bool name_matches(const struct search *search, const char *name)
{
	if (search->has_go && strchr(name, '.')) // a Go function's name starts with its package
		return symbol_matches(
			&(struct symbol){ .name = name, .type = STT_FUNC, .is_go = true },
			search->query->function);
	if (search->is_glob)
		return fnmatch(search->name, name, 0) == 0;
	// DWARF's name for an instance of a template includes the template arguments.
	const char *rest = text_after(name, search->name);
	return rest && (!*rest || *rest == '<');
}

static bool is_wanted(const struct search *search, Dwarf_Die *function)
{
	const struct source_query *query = search->query;
	if (!search->name)
		return true;
	const char *name = dw.diename(function);
	if (!name || !name_matches(search, name))
		return false;
	// Only the mangled name has the function's scopes and signature.
	if (strstr(query->function, "::") || strchr(query->function, '(')) {
		const char *mangled = dw.formstring(
			dw.attr_integrate(function, DW_AT_linkage_name, &(Dwarf_Attribute){ 0 }));
		const struct symbol symbol = { .name = mangled, .type = STT_FUNC };
		if (mangled && !symbol_matches(&symbol, query->function))
			return false;
	}
	return !query->file || source_matches(query->file, die_file(function));
}

// The caller frees the result's name.
static struct search begin_search(const struct debug_info *debug, const struct source_query *query,
				  struct sites *sites)
{
	struct search search = { .query = query,
				 .has_go = elf_section(debug->elf, ".go.buildinfo"),
				 .sites = sites };
	if (!query->function)
		return search;
	search.is_glob = symbol_pattern_is_glob(query->function);
	if (search.is_glob) {
		const char *colon = strrchr(query->function, ':');
		search.name = xstrdup(colon ? colon + 1 : query->function);
	} else {
		search.name = symbol_plain_name(query->function);
	}
	return search;
}

static void add_copy(struct search *search, Dwarf_Die *copy)
{
	Dwarf_Addr address, base, end;
	// A copy that names no entry starts with its first range.
	if (dw.entrypc(copy, &address) != 0 && dw.ranges(copy, 0, &base, &address, &end) <= 0)
		return;
	if (!address) // the linker has discarded the code
		return;
	FOR_EACH(site, search->sites->items, search->sites->count)
		if (site->address == address && site->is_inlined_entry)
			return;
	*APPEND(search->sites->items, search->sites->count) = (struct site){
		.address = address, .function = dw.diename(copy), .is_inlined_entry = true
	};
}

// Adds the wanted inlined copies below `parent`, which is part of the function `caller`. A function
// that the compiler has split shows up as inlined into itself. That is no new call, and is skipped.
static void find_copies(struct search *search, Dwarf_Die *parent, Dwarf_Die *caller, int depth)
{
	FOR_EACH_CHILD(child, parent) {
		int tag = dw.tag(child);
		if (tag == DW_TAG_inlined_subroutine && is_wanted(search, child) &&
		    !(caller && die_is_named(caller, dw.diename(child))))
			add_copy(search, child);
		if (depth < MAX_DEPTH && (die_is_function(child) || tag == DW_TAG_lexical_block ||
					  tag == DW_TAG_namespace))
			find_copies(search, child, die_is_function(child) ? child : caller,
				    depth + 1);
	}
}

// Only GCC marks the units that come from link-time optimisation.
static bool is_from_gcc(Dwarf_Die *unit)
{
	const char *producer =
		dw.formstring(dw.attr(unit, DW_AT_producer, &(Dwarf_Attribute){ 0 }));
	return producer && text_after(producer, "GNU ");
}

// Looks for the function's abstract instance at the top of the unit, which is much cheaper than
// looking into every function. The instance may be inside a namespace, or in another unit if this
// one has imports, is Go's or comes from link-time optimisation. Such units are always searched.
static bool may_have_copies(struct search *search, Dwarf_Die *unit)
{
	if (search->has_go || die_is_named(unit, "<artificial>") || !is_from_gcc(unit))
		return true;
	FOR_EACH_CHILD(child, unit) {
		int tag = dw.tag(child);
		if (tag == DW_TAG_imported_unit || tag == DW_TAG_namespace ||
		    (tag == DW_TAG_subprogram && dw.hasattr(child, DW_AT_inline) &&
		     is_wanted(search, child)))
			return true;
	}
	return false;
}

void debug_sites_add_inlined(struct debug_info *debug, const struct source_query *query,
			     struct sites *sites)
{
	struct search search = begin_search(debug, query, sites);
	Dwarf_Die skeleton, unit;
	for (Dwarf_CU *cursor = NULL; debug_next_unit(debug, &cursor, &skeleton, &unit);)
		if (may_have_copies(&search, &unit))
			find_copies(&search, &unit, NULL, 0);
	free(search.name);
}

// A row of the line table.
struct row {
	Dwarf_Addr address;
	int line;
	const char *file;
	bool ends_prologue;
};

// False unless the row is the start of a statement.
static bool read_statement(Dwarf_Lines *lines, size_t index, struct row *row)
{
	Dwarf_Line *line = dw.onesrcline(lines, index);
	bool is_statement = false, is_end = true;
	dw.linebeginstatement(line, &is_statement);
	dw.lineendsequence(line, &is_end);
	return is_statement && !is_end && dw.lineaddr(line, &row->address) == 0 &&
	       dw.lineno(line, &row->line) == 0 &&
	       dw.lineprologueend(line, &row->ends_prologue) == 0 &&
	       (row->file = dw.linesrc(line, NULL, NULL));
}

static char *without_blanks(const char *text, size_t size)
{
	char *copy = xstrndup(text, size), *out = copy;
	for (const char *at = copy; *at; at++)
		if (!strchr(TEXT_SPACE, *at))
			*out++ = *at;
	*out = '\0';
	return copy;
}

// The source file that was read last.
struct source_file {
	const char *name;
	char *text;
};

static bool line_matches(struct source_file *source, Dwarf_Die *skeleton, struct row row,
			 const char *pattern)
{
	if (!source->name || !text_equal(source->name, row.file)) {
		const char *folder =
			dw.formstring(dw.attr(skeleton, DW_AT_comp_dir, &(Dwarf_Attribute){ 0 }));
		if (!folder || *row.file == '/')
			folder = "";
		free(source->text);
		source->name = row.file;
		source->text = file_text(AT_FDCWD, "%s/%s", folder, row.file);
	}
	const char *at = source->text;
	for (int line = 1; at && line < row.line; line++) {
		at = strchr(at, '\n');
		if (at)
			at++;
	}
	if (!at)
		return false;
	AUTO_FREE char *text = without_blanks(at, strcspn(at, "\n"));
	return fnmatch(pattern, text, 0) == 0;
}

// The best row so far for one copy of a function: the earliest line, and of that the lowest
// address.
struct candidate {
	struct site site;
	int wanted_line;
};

struct candidates {
	struct candidate *items;
	size_t count;
	struct map by_copy; // from a function's copy and a wanted line to an index, plus 1
	struct source_file source;
};

// One table may give a path whole, and another from the folder of the build.
static bool is_same_file(const char *a, const char *b)
{
	return source_matches(a, b) || source_matches(b, a);
}

// The innermost of the scopes whose source text can hold the row, or NULL. That need not be the
// innermost function: the row may belong to a caller of what is inlined at its address.
static Dwarf_Die *function_of_row(struct scopes *scopes, struct row row, int *first_line)
{
	for (size_t at = scopes->count; at--;) {
		Dwarf_Die *scope = &scopes->items[at];
		const char *file = die_is_function(scope) ? die_file(scope) : NULL;
		// Go gives a function neither a file nor a line, in some or all of its copies.
		*first_line = 0;
		if (file && is_same_file(file, row.file) &&
		    (dw.decl_line(scope, first_line) != 0 || *first_line <= row.line))
			return scope;
	}
	return NULL;
}

// Makes the row a candidate if it is in a wanted function, on the wanted line or after it.
static void consider_row(struct search *search, struct scopes *scopes, struct row row,
			 struct candidates *candidates)
{
	const struct source_query *query = search->query;
	if (!scopes_find_in_unit(row.address, scopes))
		return;
	int first_line = 0;
	Dwarf_Die *function = function_of_row(scopes, row, &first_line);
	if (!function || !is_wanted(search, function))
		return;

	int wanted_line = (int)query->line;
	if (query->pattern)
		wanted_line = row.line;
	else if (search->name)
		wanted_line += first_line;
	if (row.line < wanted_line || wanted_line < first_line)
		return;
	if (query->pattern &&
	    !line_matches(&candidates->source, &scopes->skeleton, row, query->pattern))
		return;

	const struct site site = { .address = row.address,
				   .function = dw.diename(function),
				   .file = row.file,
				   .line = (unsigned)row.line };
	uint64_t key = (uintptr_t)function->addr * 1000003 + (uint64_t)wanted_line;
	uint64_t number = map_get(&candidates->by_copy, key);
	if (!number) {
		*APPEND(candidates->items, candidates->count) =
			(struct candidate){ site, wanted_line };
		map_set(&candidates->by_copy, key, candidates->count);
		return;
	}
	struct site *best = &candidates->items[number - 1].site;
	if (site.line < best->line || (site.line == best->line && site.address < best->address))
		*best = site;
}

static bool may_have_function(struct search *search, Dwarf_Die *unit)
{
	FOR_EACH_CHILD(child, unit)
		if (dw.tag(child) == DW_TAG_subprogram && !dw.hasattr(child, DW_AT_declaration) &&
		    is_wanted(search, child))
			return true;
	return may_have_copies(search, unit);
}

int debug_sites_add_lines(struct debug_info *debug, const struct source_query *query,
			  struct sites *sites, struct strings *notices, struct failure *err)
{
	struct search search = begin_search(debug, query, sites);
	struct candidates candidates = { 0 };
	struct scopes scopes;
	for (Dwarf_CU *cursor = NULL;
	     debug_next_unit(debug, &cursor, &scopes.skeleton, &scopes.unit);) {
		Dwarf_Lines *lines;
		size_t count;
		struct row row;
		if ((search.name && !may_have_function(&search, &scopes.unit)) ||
		    dw.getsrclines(&scopes.skeleton, &lines, &count) != 0)
			continue;
		for (size_t i = 0; i < count; i++) {
			if (!read_statement(lines, i, &row) || !row.address)
				continue;
			if (search.name || (source_matches(query->file, row.file) &&
					    (uint64_t)row.line >= query->line))
				consider_row(&search, &scopes, row, &candidates);
		}
	}
	FOR_EACH(candidate, candidates.items, candidates.count) {
		*APPEND(sites->items, sites->count) = candidate->site;
		if ((int)candidate->site.line != candidate->wanted_line)
			strings_addf(notices,
				     "line %d has no code of its own, so the probe is at line %u",
				     candidate->wanted_line, candidate->site.line);
	}
	free(search.name);
	free(candidates.items);
	free(candidates.source.text);
	map_deinit(&candidates.by_copy);
	if (candidates.count)
		return 0;
	if (query->pattern)
		return refuse(err, "no line with code matches, or its source file cannot be read");
	return refuse(err, "no function has code on that line or after it");
}

const char *debug_sites_file_at(struct debug_info *debug, uint64_t address)
{
	struct scopes scopes;
	return scopes_find(debug, address, &scopes) ? die_file(&scopes.items[0]) : NULL;
}

// Optimised code describes a parameter by a location list that is valid from the entry on.
// Unoptimised code gives a single place on the stack, where the prologue has yet to store it. And
// a place that is relative to a register is valid only once the prologue has set the register.
static bool spills_parameters(Dwarf_Die *function)
{
	Dwarf_Op *ops;
	size_t count;
	bool is_base_the_cfa =
		dw.getlocation(dw.attr(function, DW_AT_frame_base, &(Dwarf_Attribute){ 0 }), &ops,
			       &count) == 0 &&
		count && ops->atom == DW_OP_call_frame_cfa;
	FOR_EACH_CHILD(child, function) {
		if (dw.tag(child) == DW_TAG_formal_parameter &&
		    dw.getlocation(dw.attr(child, DW_AT_location, &(Dwarf_Attribute){ 0 }), &ops,
				   &count) == 0 &&
		    count &&
		    ((ops->atom == DW_OP_fbreg && (!is_base_the_cfa || (int64_t)ops->number < 0)) ||
		     (ops->atom >= DW_OP_breg0 && ops->atom <= DW_OP_breg31)))
			return true;
	}
	return false;
}

uint64_t debug_sites_after_prologue(struct debug_info *debug, const struct symbol *function)
{
	struct scopes scopes;
	Dwarf_Lines *lines;
	size_t count;
	uint64_t second_statement = 0;
	if (!scopes_find(debug, function->address, &scopes) ||
	    !spills_parameters(&scopes.items[0]) ||
	    dw.getsrclines(&scopes.skeleton, &lines, &count) != 0)
		return function->address;
	for (size_t i = 0; i < count; i++) {
		struct row row;
		if (!read_statement(lines, i, &row) ||
		    row.address - function->address >= function->size)
			continue;
		if (row.ends_prologue)
			return row.address;
		if (!second_statement && row.address > function->address)
			second_statement = row.address;
	}
	// Where no row marks the end of the prologue, the body starts with the second statement.
	return second_statement ? second_statement : function->address;
}
