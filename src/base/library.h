// Loads a shared library at run time, so that only a process that uses the library pays for it.
#pragma once

#include <stddef.h>

struct library_function {
	const char *name;
	void *pointer; // the address of the function pointer to set
};

// Looks up every function. Returns NULL, or the loader's message if the library or a function is
// missing; then none of the pointers may be called. The library stays loaded for good.
const char *library_load(const char *soname, const struct library_function *functions,
			 size_t count);

// A macro's value as a string. Some libraries' headers define their functions' names as macros.
#define LIBRARY_TEXT_OF(name) LIBRARY_TEXT_OF_EXPANDED(name)
#define LIBRARY_TEXT_OF_EXPANDED(name) #name

// The macros below take a library's functions as a macro: FUNCTIONS(X, prefix) must expand to
// X(prefix, name) for each function, where the two make up its symbol.
// NOLINTBEGIN(bugprone-macro-parentheses): names being declared
#define LIBRARY_MEMBER(prefix, name) __typeof__(prefix##name) *name;
#define LIBRARY_ENTRY(prefix, name) { LIBRARY_TEXT_OF(prefix##name), &pointers->name },

// Defines `load_TABLE()`, which fills the struct `table` and returns as library_load does. The
// struct's members must be FUNCTIONS(LIBRARY_MEMBER, prefix). Use this for a table that several
// files share.
#define LIBRARY_DEFINE_LOADER(table, soname, FUNCTIONS, prefix)                             \
	static const char *load_##table(void)                                               \
	{                                                                                   \
		__typeof__(table) *pointers = &table;                                       \
		const struct library_function all[] = { FUNCTIONS(LIBRARY_ENTRY, prefix) }; \
		return library_load(soname, all, sizeof(all) / sizeof(*all));               \
	}

// LIBRARY_DEFINE defines both a static `table` and its `load_TABLE()`. A static program has the
// library linked in, so there the table is constant and loading does nothing.
#ifdef LIBRARIES_ARE_LINKED
#define LIBRARY_ADDRESS(prefix, name) prefix##name,
#define LIBRARY_DEFINE(table, soname, FUNCTIONS, prefix)  \
	static const struct {                             \
		FUNCTIONS(LIBRARY_MEMBER, prefix)         \
	} table = { FUNCTIONS(LIBRARY_ADDRESS, prefix) }; \
	static const char *load_##table(void)             \
	{                                                 \
		return NULL;                              \
	}
#else
#define LIBRARY_DEFINE(table, soname, FUNCTIONS, prefix) \
	static struct {                                  \
		FUNCTIONS(LIBRARY_MEMBER, prefix)        \
	} table;                                         \
	LIBRARY_DEFINE_LOADER(table, soname, FUNCTIONS, prefix)
#endif
// NOLINTEND(bugprone-macro-parentheses)
