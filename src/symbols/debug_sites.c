// From functions and lines to addresses.
#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/map.h"
#include "base/text.h"
#include "symbols/libdw.h"

struct search {
	const struct definition *definition;
	char *name; // without C++'s scopes
	bool is_glob;
	struct sites *sites;
};

static bool is_wanted(const struct search *search, Dwarf_Die *function)
{
	const char *name = dw.diename(function), *source = search->definition->source;
	if (!search->name)
		return true;
	// A template's name has its arguments.
	const char *rest = name ? text_after(name, search->name) : NULL;
	if (!name || (search->is_glob ? fnmatch(search->name, name, 0) != 0
				      : !rest || (*rest && *rest != '<')))
		return false;
	const char *mangled =
		strstr(search->definition->function, "::") ||
				strchr(search->definition->function, '(')
			? dw.formstring(dw.attr_integrate(function, DW_AT_linkage_name,
							  &(Dwarf_Attribute){ 0 }))
			: NULL;
	return (!mangled || symbol_matches(&(struct symbol){ .name = mangled, .type = STT_FUNC },
					   search->definition->function)) &&
	       (!source || source_matches(source, dw.decl_file(function)));
}

static struct search begin_search(const struct definition *definition, struct sites *sites)
{
	const char *function = definition->function;
	bool is_glob = function && strpbrk(function, "*?[") && !strchr(function, '(');
	const char *colon = is_glob ? strrchr(function, ':') : NULL;
	return (struct search){ definition,
				is_glob	   ? xstrdup(colon ? colon + 1 : function)
				: function ? symbol_plain_name(function)
					   : NULL,
				is_glob, sites };
}

static void add_copy(struct search *search, Dwarf_Die *copy)
{
	Dwarf_Addr address, base, end;
	if ((dw.entrypc(copy, &address) != 0 && dw.ranges(copy, 0, &base, &address, &end) <= 0) ||
	    !address)
		return;
	FOR_EACH(site, search->sites->items, search->sites->count)
		if (site->address == address && site->is_inlined_entry)
			return;
	*APPEND(search->sites->items, search->sites->count) = (struct site){
		.address = address, .function = dw.diename(copy), .is_inlined_entry = true
	};
}

// A function that the compiler has split shows up as inlined into itself, which is no new call.
static void find_copies(struct search *search, Dwarf_Die *parent, Dwarf_Die *host, int depth)
{
	FOR_EACH_CHILD(child, parent) {
		int tag = dw.tag(child);
		if (tag == DW_TAG_inlined_subroutine && is_wanted(search, child) &&
		    !(host && die_is_named(host, dw.diename(child))))
			add_copy(search, child);
		if (depth < MAX_DEPTH && (die_is_function(child) || tag == DW_TAG_lexical_block ||
					  tag == DW_TAG_namespace))
			find_copies(search, child, die_is_function(child) ? child : host,
				    depth + 1);
	}
}

// Much cheaper than looking into every function. An abstract one in another unit is not seen, so a
// unit that has imports or comes from link-time optimisation is always searched.
static bool may_have_copies(struct search *search, Dwarf_Die *unit)
{
	if (die_is_named(unit, "<artificial>"))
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

void debug_info_add_inlined(struct debug_info *debug, const struct definition *definition,
			    struct sites *sites)
{
	struct search search = begin_search(definition, sites);
	Dwarf_Die skeleton, unit;
	for (Dwarf_CU *cursor = NULL; debug_next_unit(debug, &cursor, &skeleton, &unit);)
		if (may_have_copies(&search, &unit))
			find_copies(&search, &unit, NULL, 0);
	free(search.name);
}

struct row {
	Dwarf_Addr address;
	int line;
	const char *file;
	bool ends_prologue;
};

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
		free(source->text);
		*source = (struct source_file){
			row.file, file_text(AT_FDCWD, "%s/%s",
					    *row.file == '/' || !folder ? "" : folder, row.file)
		};
	}
	const char *at = source->text;
	for (int line = 1; at && line < row.line; line++)
		at = strchr(at, '\n'), at += at != NULL;
	AUTO_FREE char *text = at ? without_blanks(at, strcspn(at, "\n")) : NULL;
	return text && fnmatch(pattern, text, 0) == 0;
}

// The best row so far for one copy of a function: the earliest line, and of that the lowest
// address.
struct choice {
	struct site site;
	int wanted_line;
};

struct choices {
	struct choice *items;
	size_t count;
	struct map by_copy; // one more than the index
	struct source_file source;
};

static void consider(struct search *search, struct scopes *scopes, struct row row,
		     struct choices *choices)
{
	const struct definition *definition = search->definition;
	if (!scopes_find_in_unit(row.address, scopes))
		return;
	// The row may belong to a caller of what is inlined at its address.
	size_t at = scopes->count;
	int first_line = 0;
	Dwarf_Die *function = NULL;
	while (at-- && !function) {
		Dwarf_Die *scope = &scopes->items[at];
		const char *file = die_is_function(scope) ? dw.decl_file(scope) : NULL;
		if (file && text_equal(file, row.file) && dw.decl_line(scope, &first_line) == 0 &&
		    first_line <= row.line)
			function = scope;
	}
	int wanted = definition->pattern ? row.line
					 : (int)definition->line + (search->name ? first_line : 0);
	if (!function || !is_wanted(search, function) || row.line < wanted || wanted < first_line ||
	    (definition->pattern &&
	     !line_matches(&choices->source, &scopes->skeleton, row, definition->pattern)))
		return;

	uint64_t key = (uintptr_t)function->addr * 1000003 + (uint64_t)wanted;
	struct choice choice = { { .address = row.address,
				   .function = dw.diename(function),
				   .file = row.file,
				   .line = (unsigned)row.line },
				 wanted };
	if (!map_get(&choices->by_copy, key)) {
		*APPEND(choices->items, choices->count) = choice;
		map_set(&choices->by_copy, key, choices->count);
	}
	struct site *best = &choices->items[map_get(&choices->by_copy, key) - 1].site;
	if (choice.site.line < best->line ||
	    (choice.site.line == best->line && row.address < best->address))
		*best = choice.site;
}

static bool has_function(struct search *search, Dwarf_Die *unit)
{
	FOR_EACH_CHILD(child, unit)
		if (dw.tag(child) == DW_TAG_subprogram && !dw.hasattr(child, DW_AT_declaration) &&
		    is_wanted(search, child))
			return true;
	return may_have_copies(search, unit);
}

int debug_info_add_lines(struct debug_info *debug, const struct definition *definition,
			 struct sites *sites, struct strings *notices, struct failure *err)
{
	struct search search = begin_search(definition, sites);
	struct choices choices = { 0 };
	struct scopes scopes;
	for (Dwarf_CU *cursor = NULL;
	     debug_next_unit(debug, &cursor, &scopes.skeleton, &scopes.unit);) {
		Dwarf_Lines *lines;
		size_t count;
		struct row row;
		if ((search.name && !has_function(&search, &scopes.unit)) ||
		    dw.getsrclines(&scopes.skeleton, &lines, &count) != 0)
			continue;
		for (size_t i = 0; i < count; i++)
			if (read_statement(lines, i, &row) && row.address &&
			    (search.name || (source_matches(definition->source, row.file) &&
					     (uint64_t)row.line >= definition->line)))
				consider(&search, &scopes, row, &choices);
	}
	FOR_EACH(choice, choices.items, choices.count) {
		*APPEND(sites->items, sites->count) = choice->site;
		if ((int)choice->site.line != choice->wanted_line)
			strings_addf(notices,
				     "line %d has no code of its own, so the probe is at line %u",
				     choice->wanted_line, choice->site.line);
	}
	free(search.name);
	free(choices.items);
	free(choices.source.text);
	map_deinit(&choices.by_copy);
	if (choices.count)
		return 0;
	return refuse(err, definition->pattern
				   ? "no line with code matches, or its source file cannot be read"
				   : "no function has code on that line or after it");
}

const char *debug_info_file_at(struct debug_info *debug, uint64_t address)
{
	struct scopes scopes;
	return scopes_find(debug, address, &scopes) ? dw.decl_file(&scopes.items[0]) : NULL;
}

// Optimised code describes a parameter by a list of places that starts at the entry. Unoptimised
// code gives one place below the frame's base, where the parameter is only after the prologue.
static bool spills_parameters(Dwarf_Die *function)
{
	FOR_EACH_CHILD(child, function) {
		Dwarf_Op *steps;
		size_t count;
		if (dw.tag(child) == DW_TAG_formal_parameter &&
		    dw.getlocation(dw.attr(child, DW_AT_location, &(Dwarf_Attribute){ 0 }), &steps,
				   &count) == 0 &&
		    count &&
		    ((steps->atom == DW_OP_fbreg && (int64_t)steps->number < 0) ||
		     (steps->atom >= DW_OP_breg0 && steps->atom <= DW_OP_breg31)))
			return true;
	}
	return false;
}

uint64_t debug_info_after_prologue(struct debug_info *debug, const struct symbol *function)
{
	struct scopes scopes;
	Dwarf_Lines *lines;
	size_t count;
	uint64_t second = 0;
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
		if (!second && row.address > function->address)
			second = row.address;
	}
	return second ? second : function->address;
}
