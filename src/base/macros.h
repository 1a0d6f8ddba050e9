// Small language helpers that every module uses.
#pragma once

#include <stddef.h>
#include <sys/param.h> // MIN and MAX, which evaluate their arguments twice

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NO_INLINE __attribute__((noinline))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

// Declares `item` as a pointer to each of an array's first `count` elements in turn. The
// array may be NULL if the count is 0. Both are evaluated again in every turn.
// NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name being declared
#define FOR_EACH(item, array, count)                                                           \
	for (__typeof__((array)[0]) *item = (array); (count) != 0 && item < (array) + (count); \
	     item++)
// Declares `item` as each node of a list that is linked by `next`. The body may free that node.
#define FOR_EACH_LINKED(item, first)                             \
	for (__typeof__(*(first)) *item = (first), *item##_next; \
	     item && (item##_next = item->next, 1); item = item##_next)
// Takes a node out of a list that is linked by `next`. The node must be in the list.
#define UNLINK(first, item)                         \
	do {                                        \
		__typeof__(item) *link_ = &(first); \
		while (*link_ != (item))            \
			link_ = &(*link_)->next;    \
		*link_ = (item)->next;              \
	} while (0)
// NOLINTEND(bugprone-macro-parentheses)
