#include "symbols/dependencies.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/binary_path.h"
#include "symbols/elf_dynamic.h"
#include "symbols/mappings.h"

enum {
	MAX_FILES = 4096
};

struct search {
	struct strings *paths;
	struct buffer cache;  // glibc's list of the system's libraries
	struct strings rpath; // the folders of DT_RPATH, which also serve a binary's libraries
	uint16_t machine;     // of the first binary, or 0
};

// False if the file is not one that the program could load.
static bool add_file(struct search *search, const char *path)
{
	AUTO(elf_close) struct elf_file elf;
	if (elf_open(&elf, path, path, &(struct failure){ 0 }) < 0 ||
	    (search->machine && elf.machine != search->machine))
		return false;
	search->machine = elf.machine;
	AUTO_FREE char *real = binary_find(path);
	if (real && !strings_contain(search->paths, real) && search->paths->count < MAX_FILES)
		strings_add(search->paths, real);
	return true;
}

// Splits `list`, which may be NULL, at any of the separators. `owner` is the binary that $ORIGIN is
// about. An empty entry means the working directory, but an empty list has no entries.
static void add_paths(struct strings *paths, const char *list, const char *separators,
		      const char *owner)
{
	AUTO_FREE char *copy = xstrdup(or_empty(list));
	for (char *rest = *copy ? copy : NULL, *path; (path = strsep(&rest, separators));) {
		const char *tail = text_after(path, "$ORIGIN");
		if (!tail)
			tail = text_after(path, "${ORIGIN}");
		if (tail)
			strings_addf(paths, "%.*s%s", (int)(strrchr(owner, '/') - owner), owner,
				     tail);
		else
			strings_add(paths, *path ? path : ".");
	}
}

static bool add_from_folders(struct search *search, const struct strings *folders, const char *name)
{
	FOR_EACH(folder, folders->items, folders->count) {
		AUTO_FREE char *path = xasprintf("%s/%s", *folder, name);
		if (add_file(search, path))
			return true;
	}
	return false;
}

// In every version of its format, the cache has each library's path as a C string.
static bool add_from_cache(struct search *search, const char *name)
{
	AUTO_FREE char *ending = xasprintf("/%s", name);
	const char *cache = buffer_text(&search->cache), *end = cache + search->cache.size;
	for (const char *at = cache;
	     (at = memmem(at, (size_t)(end - at), ending, strlen(ending) + 1)); at++) {
		const char *before = memrchr(cache, '\0', (size_t)(at - cache));
		if (before && add_file(search, before + 1))
			return true;
	}
	return false;
}

// Searches as the dynamic linker does: in DT_RPATH unless there is a DT_RUNPATH, and then in
// $LD_LIBRARY_PATH, DT_RUNPATH, the cache and the usual folders. `preloaded` may be NULL.
static void add_needed(struct search *search, const char *path, const char *preloaded)
{
	AUTO(elf_close) struct elf_file elf;
	if (elf_open(&elf, path, path, &(struct failure){ 0 }) < 0)
		return;
	AUTO(strings_deinit) struct strings lists = { 0 };
	elf_dynamic_texts(&elf, DT_RPATH, &lists);
	if (lists.count)
		add_paths(&search->rpath, lists.items[0], ":", path);
	strings_deinit(&lists);

	AUTO(strings_deinit) struct strings folders = { 0 };
	add_paths(&folders, getenv("LD_LIBRARY_PATH"), LIBRARY_PATH_SEPARATORS, path);
	elf_dynamic_texts(&elf, DT_RUNPATH, &lists);
	bool has_runpath = lists.count;
	if (has_runpath)
		add_paths(&folders, lists.items[0], ":", path);
	AUTO(strings_deinit) struct strings usual = { 0 };
	add_paths(&usual, USUAL_LIBRARY_FOLDERS, ":", path);

	AUTO(strings_deinit) struct strings names = { 0 };
	add_paths(&names, preloaded, ": ", path);
	elf_dynamic_texts(&elf, DT_NEEDED, &names);
	FOR_EACH(name, names.items, names.count) {
		if (strchr(*name, '/'))
			add_file(search, *name);
		else if ((has_runpath || !add_from_folders(search, &search->rpath, *name)) &&
			 !add_from_folders(search, &folders, *name) &&
			 !add_from_cache(search, *name))
			add_from_folders(search, &usual, *name);
	}
}

void dependencies_add(const char *binary, struct strings *paths)
{
	struct search search = { .paths = paths };
	size_t first = paths->count;
	if (!add_file(&search, binary))
		return;
	file_read(AT_FDCWD, "/etc/ld.so.cache", &search.cache);
	for (size_t i = first; i < paths->count; i++)
		add_needed(&search, paths->items[i], i == first ? getenv("LD_PRELOAD") : NULL);
	buffer_deinit(&search.cache);
	strings_deinit(&search.rpath);
}

static bool on_mapping(void *search, const struct mapping *mapping)
{
	AUTO_FREE char *path = mapping_locate(mapping);
	if (path)
		add_file(search, path);
	return true;
}

void dependencies_add_mapped(const char *program, struct strings *paths)
{
	struct stat wanted, status;
	if (stat(program, &wanted) < 0)
		return;
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(pid, pids.items, pids.count) {
		AUTO_FREE char *link = xasprintf("/proc/%u/exe", (unsigned)*pid);
		if (stat(link, &status) == 0 && status.st_ino == wanted.st_ino &&
		    status.st_dev == wanted.st_dev)
			mappings_visit(*pid, on_mapping, &(struct search){ .paths = paths });
	}
}
