#include "symbols/elf_dynamic.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/elf_fields.h"

void elf_dynamic_texts(const struct elf_file *elf, uint64_t tag, struct strings *out)
{
	AUTO(buffer_deinit) struct buffer table = { 0 };
	AUTO(buffer_deinit) struct buffer text = { 0 };
	const struct elf_section *names = elf_section(elf, ".dynstr");
	if (!names || !elf_read_section(elf, elf_section(elf, ".dynamic"), &table))
		return;
	for (size_t at = 0; at + ELF_SIZE(Dyn) <= table.size; at += ELF_SIZE(Dyn)) {
		uint64_t offset = ELF_GET(table.data + at, Dyn, d_un);
		if (ELF_GET(table.data + at, Dyn, d_tag) == tag && offset < names->size &&
		    elf_read(elf, names->offset + offset, MIN(names->size - offset, PATH_MAX),
			     &text))
			strings_add(out, buffer_text(&text));
	}
}

static void add_relocations(struct elf_imports *imports, const struct elf_file *elf,
			    const struct elf_section *section, struct span symbols)
{
	AUTO(buffer_deinit) struct buffer table = { 0 };
	size_t step = section->type == SHT_RELA ? ELF_SIZE(Rela) : ELF_SIZE(Rel);
	elf_read_section(elf, section, &table);
	for (size_t at = 0; at + step <= table.size; at += step) {
		uint64_t index = ELF_GET(table.data + at, Rel, r_info) >> (elf->is_64 ? 32 : 8);
		if (!index || index >= symbols.size / ELF_SIZE(Sym))
			continue;
		uint64_t name = ELF_GET((const uint8_t *)symbols.data + index * ELF_SIZE(Sym), Sym,
					st_name);
		if (name < imports->names.size)
			*APPEND(imports->items, imports->count) =
				(struct elf_import){ ELF_GET(table.data + at, Rel, r_offset),
						     (const char *)imports->names.data + name };
	}
}

void elf_imports_read(struct elf_imports *imports, const struct elf_file *elf)
{
	AUTO(buffer_deinit) struct buffer symbols = { 0 };
	const struct elf_section *table = elf_section(elf, ".dynsym");
	if (!elf_read_section(elf, table, &symbols) ||
	    !elf_read_section(elf, elf_section(elf, ".dynstr"), &imports->names))
		return;
	FOR_EACH(section, elf->sections, elf->section_count)
		if ((section->type == SHT_RELA || section->type == SHT_REL) &&
		    section->link == (size_t)(table - elf->sections))
			add_relocations(imports, elf, section, span_of(&symbols));
}

void elf_imports_deinit(struct elf_imports *imports)
{
	free(imports->items);
	buffer_deinit(&imports->names);
}

const struct elf_import *elf_import_at(const struct elf_imports *imports, uint64_t slot)
{
	FOR_EACH(import, imports->items, imports->count)
		if (import->slot == slot)
			return import;
	return NULL;
}

const struct elf_import *elf_import_named(const struct elf_imports *imports, const char *name)
{
	FOR_EACH(import, imports->items, imports->count)
		if (text_equal(import->name, name))
			return import;
	return NULL;
}
