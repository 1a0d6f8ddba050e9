// Which programs and libraries each process has mapped, and what their files say.
#pragma once

#include "base/map.h"
#include "symbols/elf_file.h"
#include "symbols/mappings.h"

struct object_file {
	char *path, *build_id, *debug_link; // the last two may be NULL
	uint32_t debug_link_crc;
	bool was_read;
	uint64_t memory_size;
	struct elf_segment *code; // its executable segments
	size_t code_count;
};

struct loaded_object {
	const struct object_file *file;
	uint64_t base; // what is added to the file's addresses
	uint64_t code_address;
};

// A zeroed struct is empty.
struct loaded_objects {
	struct map files, processes;
};

void loaded_objects_deinit(struct loaded_objects *all);
// False if it is no ELF object, or only a further part of one that is known.
bool loaded_objects_describe(struct loaded_objects *all, const struct mapping *mapping,
			     struct loaded_object *out);
void loaded_objects_add(struct loaded_objects *all, uint32_t pid, struct loaded_object object);
// Takes out one object whose code is in that range. False if there is none.
bool loaded_objects_take(struct loaded_objects *all, uint32_t pid, uint64_t start, uint64_t size,
			 struct loaded_object *out);
const struct loaded_object *loaded_objects_find(const struct loaded_objects *all, uint32_t pid,
						uint64_t base);
void loaded_objects_fork(struct loaded_objects *all, uint32_t parent, uint32_t child);
void loaded_objects_forget(struct loaded_objects *all, uint32_t pid);
