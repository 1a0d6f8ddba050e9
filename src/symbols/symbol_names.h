// Function names as a user writes them and as a symbol table has them: C++ mangling, scopes and
// templates, and the suffixes of a compiler's clones.
#pragma once

#include "symbols/symbol_table.h"

// True if the symbol is a function that the name or glob means: that very function, a compiler's
// clone of it, or a C++ function with any or none of its scopes, template arguments and signature.
bool symbol_matches(const struct symbol *symbol, const char *pattern);

// With a C++ signature, as in "f(char *)", the characters of a glob stand for themselves.
static inline bool symbol_pattern_is_glob(const char *pattern)
{
	return strpbrk(pattern, "*?[") && !strchr(pattern, '(');
}

// The demangled name, for the caller to free. Without libstdc++ on this system the name stays as it
// is. A crafted name can make the demangler take time and memory without bound.
char *symbol_title(const char *name);
// Reduces a demangled name to its last part, for the caller to free: "int ns::f<char>(long)" and
// "f.isra.0" both become "f".
char *symbol_plain_name(const char *title);
