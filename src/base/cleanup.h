// Scope-bound ownership of memory and descriptors. A local variable that is declared with AUTO(f)
// has f(&variable) called when it leaves its scope, so it must be initialised by then.
#pragma once

#include <stdlib.h>
#include <unistd.h>

#define AUTO(cleanup_function) __attribute__((cleanup(cleanup_function)))
#define AUTO_FREE AUTO(cleanup_free)
#define AUTO_CLOSE AUTO(close_fd)

// Hands over a pointer and leaves NULL in its place.
#define TAKE_PTR(pointer) ((__typeof__(pointer))take_pointer(&(pointer)))

static inline void *take_pointer(void *place)
{
	void *pointer = *(void **)place;
	*(void **)place = NULL;
	return pointer;
}

static inline void cleanup_free(void *place)
{
	free(*(void **)place);
}

// Hands over a descriptor and leaves -1 in its place.
static inline int take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

// Closes *fd unless it is negative, and leaves -1.
static inline void close_fd(int *fd)
{
	if (*fd >= 0)
		close(take_fd(fd));
}
