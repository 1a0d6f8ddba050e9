// The executable mappings of running processes, from /proc/PID/maps.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct mapping {
	uint32_t pid;
	uint64_t start, size, offset, inode;
	const char *path; // as that process sees it; valid only during a visit
};

// Memory without a file has a path such as "[vdso]", "//anon" or "".
static inline bool mapping_has_file(const struct mapping *mapping)
{
	return mapping->path[0] == '/' && mapping->path[1] != '/';
}

// Visits the executable mappings of files in one process, or if `pid` is 0, in all. Stops when
// `visit` returns false.
void mappings_visit(uint32_t pid, bool (*visit)(void *context, const struct mapping *mapping),
		    void *context);
// The same for one process, with its executable memory that has no file.
void mappings_visit_code(uint32_t pid, bool (*visit)(void *context, const struct mapping *mapping),
			 void *context);
// A path by which we can open the mapped file, for the caller to free. NULL if it is out of reach.
char *mapping_locate(const struct mapping *mapping);
