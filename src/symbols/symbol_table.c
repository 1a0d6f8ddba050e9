#include "symbols/symbol_table.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/elf_fields.h"

enum {
	MAX_VERSIONS = 1024,
	VERSION_INDEX_MASK = 0x7fff, // the top bit of an entry in .gnu.version means "hidden"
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

// Fills in the name of each version that the file defines, by its index. .gnu.version_d is a chain
// of Verdef entries, and the first Verdaux of each has the name.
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

// "_text" has no type, but is kept because a kernel's probes may have to count from it.
static bool is_kept(const char *name, uint8_t type)
{
	// .dynsym has the versioned symbols too, and there the version is apart from the name.
	if (!name || !*name || strchr(name, '@'))
		return false;
	return type == STT_FUNC || type == STT_GNU_IFUNC || type == STT_OBJECT || type == STT_TLS ||
	       text_equal(name, "_text");
}

static void add_table(struct symbols *symbols, const struct elf_file *elf,
		      const struct elf_section *section)
{
	AUTO(buffer_deinit) struct buffer table = { 0 };
	AUTO(buffer_deinit) struct buffer version_indexes = { 0 };
	struct buffer *names = APPEND(symbols->pools, symbols->pool_count);
	if (!elf_read_section(elf, section, &table) || section->link >= elf->section_count ||
	    !elf_read_section(elf, &elf->sections[section->link], names))
		return;
	AUTO_FREE const char **versions = xcalloc(MAX_VERSIONS, sizeof(*versions));
	if (section->type == SHT_DYNSYM &&
	    elf_read_section(elf, elf_section(elf, ".gnu.version"), &version_indexes))
		read_versions(elf, names, versions);

	const char *file = NULL;
	for (size_t i = 0; i < table.size / ELF_SIZE(Sym); i++) {
		const uint8_t *entry = table.data + i * ELF_SIZE(Sym);
		uint8_t info = (uint8_t)ELF_GET(entry, Sym, st_info), type = ELF64_ST_TYPE(info);
		char *name = name_at(names, ELF_GET(entry, Sym, st_name));
		if (type == STT_FILE) // it names the source of the local symbols that follow
			file = name;
		if (!is_kept(name, type) || ELF_GET(entry, Sym, st_shndx) == SHN_UNDEF)
			continue;
		size_t version = 0;
		if (2 * i + 2 <= version_indexes.size)
			version = load_u16(version_indexes.data + 2 * i, elf->big_endian) &
				  VERSION_INDEX_MASK;
		struct symbol symbol = { .name = name,
					 .version = versions[version < MAX_VERSIONS ? version : 0],
					 .file = ELF64_ST_BIND(info) == STB_LOCAL ? file : NULL,
					 .address = ELF_GET(entry, Sym, st_value),
					 .size = ELF_GET(entry, Sym, st_size),
					 .type = type };
		// On Arm, the low bit of a function's address says that its code is Thumb.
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

// kallsyms gives no sizes, so the last symbols are taken to end where the next one starts.
static void end_last_symbols(struct symbols *symbols, uint64_t next_address)
{
	for (size_t i = symbols->count; i--;) {
		struct symbol *symbol = &symbols->items[i];
		if (symbol->size || symbol->address >= next_address)
			break;
		symbol->size = next_address - symbol->address;
	}
}

int symbols_add_kallsyms(struct symbols *symbols, const char *module, struct failure *err)
{
	struct buffer *text = APPEND(symbols->pools, symbols->pool_count);
	int result = file_read(AT_FDCWD, "/proc/kallsyms", text);
	if (result < 0)
		return fail(err, -result, "cannot read /proc/kallsyms");
	// Each line is "ADDRESS TYPE NAME", followed by "[MODULE]" for a module's symbol.
	for (char *cursor = buffer_text(text), *line; (line = text_next_line(&cursor));) {
		char *words[4] = { 0 };
		if (text_split(line, words, 4) < 3)
			continue;
		struct symbol symbol = { .name = words[2],
					 .type = strchr("tTwW", *words[1]) ? STT_FUNC
									   : STT_OBJECT };
		if (words[3]) {
			words[3][strlen(words[3]) - 1] = '\0';
			symbol.module = words[3] + 1;
		}
		if (module && !(symbol.module && text_equal(symbol.module, module)))
			continue;
		symbol.address = strtoull(words[0], NULL, 16);
		if (!symbol.module) // only the kernel's own symbols are sorted by address
			end_last_symbols(symbols, symbol.address);
		*APPEND(symbols->items, symbols->count) = symbol;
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
