// The named functions and variables of a binary, or of the running kernel.
#pragma once

#include "symbols/elf_file.h"

struct symbol {
	const char *name;
	const char *version, *file, *module; // each may be NULL
	uint64_t address, size;		     // 0 if hidden or unknown
	uint8_t type;			     // STT_FUNC, STT_GNU_IFUNC, STT_OBJECT or STT_TLS
	bool is_thumb;
};

// A zeroed struct is empty.
struct symbols {
	struct symbol *items;
	size_t count;
	struct buffer *pools; // of the names
	size_t pool_count;
};

void symbols_deinit(struct symbols *symbols);
void symbols_add_elf(struct symbols *symbols, const struct elf_file *elf);
// With a module's name, only its symbols.
int symbols_add_kallsyms(struct symbols *symbols, const char *module, struct failure *err);

static inline bool symbol_is_code(const struct symbol *symbol)
{
	return symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC;
}
const struct symbol *symbols_find(const struct symbols *symbols, const char *name);
const struct symbol *symbols_function_at(const struct symbols *symbols, uint64_t address);

// True if the symbol is the function that a name or glob means: itself, a compiler's clone of it,
// or a C++ function with any or none of its scopes, its template arguments and its signature.
bool symbol_matches(const struct symbol *symbol, const char *pattern);
// The name as it is in the source, for the caller to free. C++ needs libstdc++ on this system.
// A crafted name can make that take time and memory without bound.
char *symbol_title(const char *name);
// The last part of such a name, without scopes, template arguments or signature, to free.
char *symbol_plain_name(const char *title);
