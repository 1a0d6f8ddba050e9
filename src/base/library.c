#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

#include "base/macros.h"

const char *library_load(const char *soname, const struct library_function *functions, size_t count)
{
	void *library = dlopen(soname, RTLD_LAZY);
	if (!library)
		return dlerror();
	FOR_EACH(function, functions, count) {
		void *address = dlsym(library, function->name);
		if (!address)
			return dlerror();
		memcpy(function->pointer, &address, sizeof(address));
	}
	return NULL;
}
