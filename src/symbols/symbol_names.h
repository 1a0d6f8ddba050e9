// Function names as a user writes them and as a symbol table has them: the mangling, scopes and
// templates of C++ and Rust, Go's packages and methods, and the suffixes of a compiler's clones.
#pragma once

#include "symbols/symbol_table.h"

// True if the symbol is a function that the name or glob means: that very function, a compiler's
// clone of it, or one with any or none of its scopes, template arguments and signature. A function
// of Go needs at least its package.
bool symbol_matches(const struct symbol *symbol, const char *pattern);

// In a C++ signature, as in "f(char *)", the characters of a glob stand for themselves. So does the
// star of Go's "main.(*T).f".
bool symbol_pattern_is_glob(const char *pattern);

// The demangled name, for the caller to free. Without libstdc++ on this system a C++ name stays as
// it is. A crafted name can make that demangler take time and memory without bound.
char *symbol_title(const char *name);
// The name for a timeline, which the caller frees: "ns::f" for "int ns::f<char>(long)", "T::fmt"
// for "<T as Debug>::fmt", and "http.Get" for "net/http.Get".
char *symbol_short_name(const struct symbol *symbol);
// Reduces a demangled name to its last part, for the caller to free: "int ns::f<char>(long)" and
// "f.isra.0" both become "f".
char *symbol_plain_name(const char *title);
