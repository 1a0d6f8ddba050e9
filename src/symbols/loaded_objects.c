#include "symbols/loaded_objects.h"

#include <sys/stat.h>

#include "base/cleanup.h"

enum {
	MAX_FILES = 1 << 16
};

struct process {
	struct loaded_object *items;
	size_t count;
};

static void read_file(struct object_file *file, const char *where)
{
	AUTO(elf_close) struct elf_file elf;
	struct failure err;
	int result = elf_open(&elf, where, file->path, &err);
	file->was_read = result == 0 || result == -EINVAL; // -EINVAL: it is no ELF file
	uint64_t page_size = (uint64_t)sysconf(_SC_PAGESIZE), start = UINT64_MAX, end = 0;
	FOR_EACH(segment, elf.segments, elf.segment_count) {
		if (segment->type != PT_LOAD)
			continue;
		start = MIN(start, segment->address / page_size * page_size);
		end = MAX(end, segment->address + segment->memory_size);
		if (segment->flags & PF_X)
			*APPEND(file->code, file->code_count) = *segment;
	}
	file->memory_size = end ? end - start : 0;
	file->build_id = elf_build_id(&elf);
	file->debug_link = elf_debug_link(&elf, &file->debug_link_crc);
}

// Reads the file on first sight. An inode's number can be used again, as when a library is rebuilt,
// so the change time is part of the key.
static const struct object_file *find_file(struct loaded_objects *all,
					   const struct mapping *mapping)
{
	AUTO_FREE char *where = mapping_locate(mapping);
	struct stat status = { 0 };
	if (where)
		stat(where, &status);
	uint64_t key = mapping->inode * 1000003 + (uint64_t)status.st_ctim.tv_sec * 1000000007 +
		       (uint64_t)status.st_ctim.tv_nsec;
	for (const char *at = mapping->path; *at; at++)
		key = key * 131 + (uint8_t)*at;
	struct object_file *file = map_get_pointer(&all->files, key);
	if (file || all->files.count == MAX_FILES)
		return file;
	file = xcalloc(1, sizeof(*file));
	file->path = xstrdup(mapping->path);
	if (where)
		read_file(file, where);
	map_set(&all->files, key, (uintptr_t)file);
	return file;
}

const struct loaded_object *loaded_objects_find(const struct loaded_objects *all, uint32_t pid,
						uint64_t base)
{
	const struct process *process = map_get_pointer(&all->processes, pid);
	if (!process)
		return NULL;
	FOR_EACH(object, process->items, process->count)
		if (object->base == base)
			return object;
	return NULL;
}

bool loaded_objects_describe(struct loaded_objects *all, const struct mapping *mapping,
			     struct loaded_object *out)
{
	const struct object_file *file = find_file(all, mapping);
	if (!file || (file->was_read && !file->code_count))
		return false;
	uint64_t base = elf_load_bias(file->code, file->code_count, mapping->start, mapping->size,
				      mapping->offset);
	*out = (struct loaded_object){ file, base, mapping->start };
	const struct loaded_object *known = loaded_objects_find(all, mapping->pid, base);
	return !known || known->file != file || known->code_address == mapping->start;
}

void loaded_objects_add(struct loaded_objects *all, uint32_t pid, struct loaded_object object)
{
	struct process *process = map_get_pointer(&all->processes, pid);
	if (!process) {
		process = xcalloc(1, sizeof(*process));
		map_set(&all->processes, pid, (uintptr_t)process);
	}
	*APPEND(process->items, process->count) = object;
}

bool loaded_objects_take(struct loaded_objects *all, uint32_t pid, uint64_t start, uint64_t size,
			 struct loaded_object *out)
{
	struct process *process = map_get_pointer(&all->processes, pid);
	if (!process)
		return false;
	FOR_EACH(object, process->items, process->count) {
		if (object->code_address - start < size) {
			*out = *object;
			*object = process->items[--process->count];
			return true;
		}
	}
	return false;
}

void loaded_objects_forget(struct loaded_objects *all, uint32_t pid)
{
	AUTO_FREE struct process *process = map_get_pointer(&all->processes, pid);
	if (process)
		free(process->items);
	map_remove(&all->processes, pid);
}

void loaded_objects_fork(struct loaded_objects *all, uint32_t parent, uint32_t child)
{
	loaded_objects_forget(all, child);
	const struct process *process = map_get_pointer(&all->processes, parent);
	if (!process)
		return;
	FOR_EACH(object, process->items, process->count)
		loaded_objects_add(all, child, *object);
}

void loaded_objects_deinit(struct loaded_objects *all)
{
	FOR_EACH(slot, all->processes.slots, all->processes.capacity) {
		AUTO_FREE struct process *process =
			slot->value ? map_get_pointer(&all->processes, slot->key) : NULL;
		if (process)
			free(process->items);
	}
	FOR_EACH(slot, all->files.slots, all->files.capacity) {
		AUTO_FREE struct object_file *file =
			slot->value ? map_get_pointer(&all->files, slot->key) : NULL;
		if (!file)
			continue;
		free(file->path);
		free(file->build_id);
		free(file->debug_link);
		free(file->code);
	}
	map_deinit(&all->processes);
	map_deinit(&all->files);
}
