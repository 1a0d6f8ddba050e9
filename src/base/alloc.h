// Allocation that ends the process when memory is exhausted, so callers check no result. A size
// that comes from input must be checked against a stated limit first.
#pragma once

#include <stddef.h>
#include <stdlib.h>

#include "base/macros.h"

#define NEVER_NULL __attribute__((returns_nonnull))

NEVER_NULL void *xmalloc(size_t size);
NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xrealloc(void *memory, size_t size);
NEVER_NULL char *xstrdup(const char *text);
NEVER_NULL char *xstrndup(const char *text, size_t size);
NEVER_NULL PRINTF_LIKE(1, 2) char *xasprintf(const char *format, ...);

// Grows a heap array by one zeroed element, raises `count`, and gives a pointer to that element.
// The array may move. It must start as NULL and grow only in this way, because its capacity is not
// stored but derived from the count.
#define APPEND(array, count) \
	((array) = array_grow((array), (count), sizeof(__typeof__(*(array)))), &(array)[(count)++])

NEVER_NULL void *array_grow(void *array, size_t count, size_t element_size);

// The rest are hints to the C library or the kernel, and do nothing where they are not supported.

// Hands freed memory back to the system, where the C library would keep it.
void memory_release(void);
// Keeps the C library from giving each new thread a heap of its own.
void memory_share_among_threads(void);
// Has the C library keep up to 4 MiB of freed memory until memory_release. This is for a process
// that frees and allocates the same few MiB all the time.
void memory_keep_for_reuse(void);
