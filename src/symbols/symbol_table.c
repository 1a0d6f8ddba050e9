#include "symbols/symbol_table.h"

#include <fnmatch.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/library.h"
#include "base/text.h"
#include "symbols/elf_fields.h"

enum {
	MAX_VERSIONS = 1024
};

void symbols_deinit(struct symbols *symbols)
{
	FOR_EACH(pool, symbols->pools, symbols->pool_count)
		buffer_deinit(pool);
	free(symbols->pools);
	free(symbols->items);
	*symbols = (struct symbols){ 0 };
}

static char *name_at(const struct buffer *names, uint64_t offset)
{
	return offset < names->size ? (char *)names->data + offset : NULL;
}

static void read_versions(const struct elf_file *elf, const struct buffer *names,
			  const char **versions)
{
	AUTO(buffer_deinit) struct buffer list = { 0 };
	elf_read_section(elf, elf_section(elf, ".gnu.version_d"), &list);
	for (uint64_t at = 0, step = 1; step && at + ELF_SIZE(Verdef) <= list.size; at += step) {
		const uint8_t *entry = list.data + at;
		uint64_t index = ELF_GET(entry, Verdef, vd_ndx),
			 first = at + ELF_GET(entry, Verdef, vd_aux);
		if (index > VER_NDX_GLOBAL && index < MAX_VERSIONS &&
		    first + ELF_SIZE(Verdaux) <= list.size)
			versions[index] =
				name_at(names, ELF_GET(list.data + first, Verdaux, vda_name));
		step = ELF_GET(entry, Verdef, vd_next);
	}
}

static void add_table(struct symbols *symbols, const struct elf_file *elf,
		      const struct elf_section *section)
{
	AUTO(buffer_deinit) struct buffer table = { 0 };
	AUTO(buffer_deinit) struct buffer indexes = { 0 };
	struct buffer *names = APPEND(symbols->pools, symbols->pool_count);
	if (!elf_read_section(elf, section, &table) || section->link >= elf->section_count ||
	    !elf_read_section(elf, &elf->sections[section->link], names))
		return;
	AUTO_FREE const char **versions = xcalloc(MAX_VERSIONS, sizeof(*versions));
	if (section->type == SHT_DYNSYM &&
	    elf_read_section(elf, elf_section(elf, ".gnu.version"), &indexes))
		read_versions(elf, names, versions);

	const char *file = NULL;
	for (size_t i = 0; i < table.size / ELF_SIZE(Sym); i++) {
		const uint8_t *entry = table.data + i * ELF_SIZE(Sym);
		uint8_t info = (uint8_t)ELF_GET(entry, Sym, st_info), type = ELF64_ST_TYPE(info);
		char *name = name_at(names, ELF_GET(entry, Sym, st_name));
		file = type == STT_FILE ? name : file;
		// The other table has versioned names too, and there the version stands apart.
		if (!name || !*name || strchr(name, '@') ||
		    ELF_GET(entry, Sym, st_shndx) == SHN_UNDEF ||
		    (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_OBJECT &&
		     type != STT_TLS && !text_equal(name, "_text")))
			continue;
		size_t version = 2 * i + 2 <= indexes.size
					 ? load_u16(indexes.data + 2 * i, elf->big_endian) & 0x7fffU
					 : 0;
		struct symbol symbol = { .name = name,
					 .version = versions[version < MAX_VERSIONS ? version : 0],
					 .file = ELF64_ST_BIND(info) == STB_LOCAL ? file : NULL,
					 .address = ELF_GET(entry, Sym, st_value),
					 .size = ELF_GET(entry, Sym, st_size),
					 .type = type };
		symbol.is_thumb =
			elf->machine == EM_ARM && symbol_is_code(&symbol) && (symbol.address & 1);
		symbol.address -= symbol.is_thumb;
		*APPEND(symbols->items, symbols->count) = symbol;
	}
}

void symbols_add_elf(struct symbols *symbols, const struct elf_file *elf)
{
	add_table(symbols, elf, elf_section(elf, ".dynsym"));
	add_table(symbols, elf, elf_section(elf, ".symtab"));
}

int symbols_add_kallsyms(struct symbols *symbols, const char *module, struct failure *err)
{
	struct buffer *text = APPEND(symbols->pools, symbols->pool_count);
	int result = file_read(AT_FDCWD, "/proc/kallsyms", text);
	if (result < 0)
		return fail(err, -result, "cannot read /proc/kallsyms");
	for (char *cursor = buffer_text(text), *line; (line = text_next_line(&cursor));) {
		char *words[4] = { 0 };
		if (text_split(line, words, 4) < 3)
			continue;
		if (words[3])
			words[3][strlen(words[3]) - 1] = '\0'; // of [module]
		if (module && !(words[3] && text_equal(words[3] + 1, module)))
			continue;
		uint64_t address = strtoull(words[0], NULL, 16);
		// Only the kernel's own are sorted.
		for (size_t i = symbols->count; !words[3] && i-- && !symbols->items[i].size &&
						symbols->items[i].address < address;)
			symbols->items[i].size = address - symbols->items[i].address;
		*APPEND(symbols->items, symbols->count) =
			(struct symbol){ .name = words[2],
					 .module = words[3] ? words[3] + 1 : NULL,
					 .address = address,
					 .type = strchr("tTwW", *words[1]) ? STT_FUNC
									   : STT_OBJECT };
	}
	return 0;
}

const struct symbol *symbols_find(const struct symbols *symbols, const char *name)
{
	FOR_EACH(symbol, symbols->items, symbols->count)
		if (text_equal(symbol->name, name))
			return symbol;
	return NULL;
}

const struct symbol *symbols_function_at(const struct symbols *symbols, uint64_t address)
{
	FOR_EACH(symbol, symbols->items, symbols->count)
		if (symbol_is_code(symbol) && address - symbol->address < MAX(symbol->size, 1))
			return symbol;
	return NULL;
}

char *symbol_title(const char *name)
{
	static char *(*demangle)(const char *, char *, size_t *, int *);
	static bool has_tried;
	if (text_after(name, "_Z") && !has_tried) {
		// Without the library, `demangle` stays NULL and names stay mangled.
		library_load("libstdc++.so.6",
			     &(struct library_function){ "__cxa_demangle", &demangle }, 1);
		has_tried = true;
	}
	char *title =
		demangle && text_after(name, "_Z") ? demangle(name, NULL, NULL, &(int){ 0 }) : NULL;
	return title ? title : xstrdup(name);
}

// Drops the return type, the signature and, unless they are wanted, template arguments.
static char *qualified_name(const char *title, bool with_templates)
{
	char *name = xstrdup(title), *out = name;
	int depth = 0;
	for (const char *at = title; *at && (depth || *at != '(' || text_after(at, "(anonymous"));
	     at++) {
		const char *rest = depth ? NULL : text_after(at, "operator");
		if (rest) {
			out = mempcpy(out, at,
				      strlen("operator") +
					      (text_after(rest, "()") ? 2 : strcspn(rest, "(")));
			break;
		}
		depth += *at == '<' || *at == '[' || *at == '(';
		if (*at == ' ' && !depth)
			out = name;
		else if (!depth || with_templates)
			*out++ = *at;
		depth -= depth && (*at == '>' || *at == ']' || *at == ')');
	}
	*out = '\0';
	return name;
}

char *symbol_plain_name(const char *title)
{
	AUTO_FREE char *name = qualified_name(title, false);
	const char *colon = strrchr(name, ':');
	return xstrndup(colon ? colon + 1 : name, strcspn(colon ? colon + 1 : name, "."));
}

static bool matches_any_tail(const char *pattern, const char *name, bool is_glob)
{
	for (const char *tail = name;; tail += strlen("::")) {
		if (is_glob ? fnmatch(pattern, tail, 0) == 0 : text_equal(pattern, tail))
			return true;
		if (!(tail = strstr(tail, "::")))
			return false;
	}
}

static bool matches_cxx(const char *mangled, const char *pattern, bool is_glob)
{
	AUTO_FREE char *plain = symbol_plain_name(pattern);
	if (!is_glob && text_only_has(plain, TEXT_IDENTIFIER) && !strstr(mangled, plain))
		return false;
	AUTO_FREE char *title = symbol_title(mangled);
	AUTO_FREE char *bare = qualified_name(title, false);
	AUTO_FREE char *full = qualified_name(title, true);
	const char *with_signature = strstr(title, full);
	return !strstr(title, " for ") && !strstr(title, "thunk to ") &&
	       (matches_any_tail(pattern, bare, is_glob) ||
		matches_any_tail(pattern, full, is_glob) ||
		(with_signature && matches_any_tail(pattern, with_signature, false)));
}

bool symbol_matches(const struct symbol *symbol, const char *pattern)
{
	const char *name = symbol->name, *dot = strchr(name, '.');
	if (!symbol_is_code(symbol))
		return false;
	if (text_equal(name, pattern))
		return true;
	// These are pieces of a function, or padding before it, and no call enters there.
	if ((dot && (strstr(dot, ".cold") || strstr(dot, ".part"))) || text_after(name, "__pfx_") ||
	    text_after(name, "__cfi_"))
		return false;
	bool is_glob = strpbrk(pattern, "*?[") && !strchr(pattern, '(');
	AUTO_FREE char *cut = dot ? xstrndup(name, (size_t)(dot - name)) : NULL;
	name = cut ? cut : name;
	if (text_after(name, "_Z") && !text_after(pattern, "_Z"))
		return matches_cxx(name, pattern, is_glob);
	return is_glob ? fnmatch(pattern, name, 0) == 0 : text_equal(pattern, name);
}
