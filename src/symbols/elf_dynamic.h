// What a binary asks of the dynamic linker: its libraries, and the symbols that it takes from them.
#pragma once

#include "base/string_list.h"
#include "symbols/elf_file.h"

// Appends the text of each entry of the dynamic section that has the tag, such as DT_NEEDED.
void elf_dynamic_texts(const struct elf_file *elf, uint64_t tag, struct strings *out);

// A word of the global offset table, which the dynamic linker sets to a symbol's address.
struct elf_import {
	uint64_t slot;
	const char *name;
};

// A zeroed struct is empty.
struct elf_imports {
	struct elf_import *items;
	size_t count;
	struct buffer names;
};

void elf_imports_read(struct elf_imports *imports, const struct elf_file *elf);
void elf_imports_deinit(struct elf_imports *imports);
// Each gives NULL if there is none.
const struct elf_import *elf_import_at(const struct elf_imports *imports, uint64_t slot);
const struct elf_import *elf_import_named(const struct elf_imports *imports, const char *name);
