// The named functions and variables of a binary, or of the running kernel.
#pragma once

#include "symbols/elf_file.h"

struct symbol {
	const char *name;
	const char *version;	// as in "GLIBC_2.34", or NULL
	const char *file;	// the source file of a local symbol, or NULL
	const char *module;	// of a symbol from /proc/kallsyms, or NULL
	uint64_t address, size; // each is 0 if the kernel hides it, or if it is unknown
	uint8_t type;		// STT_FUNC, STT_GNU_IFUNC, STT_OBJECT or STT_TLS
	bool is_thumb;
	bool is_go; // a function that Go's compiler or assembler has made
};

// Ends the name of a function of Go that takes its arguments on the stack, in a program whose other
// functions take them in registers.
#define GO_ASSEMBLY_SUFFIX ".abi0"

// A zeroed struct is empty. The symbols are in no order, and one may be there more than once.
struct symbols {
	struct symbol *items;
	size_t count;
	struct buffer *pools; // the string tables that the symbols point into
	size_t pool_count;
};

void symbols_deinit(struct symbols *symbols);
// Appends what .dynsym and .symtab define. A missing or damaged table adds nothing, and the file
// may be closed afterwards.
void symbols_add_elf(struct symbols *symbols, const struct elf_file *elf);
// Appends the symbols of /proc/kallsyms, or if `module` is not NULL, only those of that module.
int symbols_add_kallsyms(struct symbols *symbols, const char *module, struct failure *err);

static inline bool symbol_is_code(const struct symbol *symbol)
{
	return symbol->type == STT_FUNC || symbol->type == STT_GNU_IFUNC;
}

// Each is a linear search, and gives the first match or NULL.
const struct symbol *symbols_find(const struct symbols *symbols, const char *name);
const struct symbol *symbols_function_at(const struct symbols *symbols, uint64_t address);
