// Tracks which programs and libraries each process has mapped, and caches what their files say.
#pragma once

#include "base/map.h"
#include "symbols/elf_file.h"
#include "symbols/mappings.h"

// One for each mapped file, shared by all processes. It lives until loaded_objects_deinit.
struct object_file {
	char *path;
	bool was_read;		     // false if the file could not be opened; the rest is then zero
	char *build_id, *debug_link; // each may be NULL
	uint32_t debug_link_crc;
	uint64_t memory_size;
	struct elf_segment *code; // the executable segments
	size_t code_count;
};

// A file as it is loaded into one process.
struct loaded_object {
	const struct object_file *file;
	uint64_t base;	       // what the loader has added to the file's addresses
	uint64_t code_address; // the start of its executable mapping
};

// A zeroed struct is empty.
struct loaded_objects {
	struct map files;     // by a hash of the path, the inode and its change time
	struct map processes; // by pid
};

void loaded_objects_deinit(struct loaded_objects *all);

// Works out which object a mapping belongs to, without adding the object to its process. False if
// the file has no ELF code, if the mapping is a further part of an object that is known, or if the
// cache of files is full.
bool loaded_objects_describe(struct loaded_objects *all, const struct mapping *mapping,
			     struct loaded_object *out);
void loaded_objects_add(struct loaded_objects *all, uint32_t pid, struct loaded_object object);
// Removes one object whose code starts in that range, and returns it. False if there is none.
bool loaded_objects_take(struct loaded_objects *all, uint32_t pid, uint64_t start, uint64_t size,
			 struct loaded_object *out);
// NULL if there is none. The result is valid until that process's objects change.
const struct loaded_object *loaded_objects_find(const struct loaded_objects *all, uint32_t pid,
						uint64_t base);
// Gives the child a copy of its parent's objects.
void loaded_objects_fork(struct loaded_objects *all, uint32_t parent, uint32_t child);
// Drops a process's objects, after an exec or an exit.
void loaded_objects_forget(struct loaded_objects *all, uint32_t pid);
