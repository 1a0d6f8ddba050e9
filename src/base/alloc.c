#include "base/alloc.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *checked(void *memory)
{
	if (!memory) {
		fputs("traceferry: out of memory\n", stderr);
		exit(EXIT_FAILURE);
	}
	return memory;
}

void *xmalloc(size_t size)
{
	return checked(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
	return checked(calloc(MAX(count, 1), size));
}

void *xrealloc(void *memory, size_t size)
{
	return checked(realloc(memory, MAX(size, 1)));
}

char *xstrdup(const char *text)
{
	return checked(strdup(text));
}

char *xstrndup(const char *text, size_t size)
{
	return checked(strndup(text, size));
}

char *xasprintf(const char *format, ...)
{
	char *text;
	va_list args;
	va_start(args, format);
	int size = vasprintf(&text, format, args);
	va_end(args);
	return checked(size < 0 ? NULL : text);
}

void *array_grow(void *array, size_t count, size_t element_size)
{
	// The capacity is implied: the count rounded up to a power of two.
	if ((count & (count - 1)) == 0)
		array = xrealloc(array, MAX(2 * count, 1) * element_size);
	memset((char *)array + count * element_size, 0, element_size);
	return array;
}

void memory_release(void)
{
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}

void memory_keep_for_reuse(void)
{
#ifdef __GLIBC__
	mallopt(M_TRIM_THRESHOLD, 4 << 20);
	mallopt(M_MMAP_THRESHOLD, 512 << 10);
#endif
}

void memory_share_among_threads(void)
{
#ifdef __GLIBC__
	mallopt(M_ARENA_MAX, 1);
#endif
}
