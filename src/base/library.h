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
