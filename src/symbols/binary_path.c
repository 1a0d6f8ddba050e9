#include "symbols/binary_path.h"

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "symbols/mappings.h"

struct search {
	const char *name;
	char *found;
};

// True if `name` means the library at that path. Both "c" and "libc" mean libc.so.6 or
// libc-2.31.so.
static bool names_library(const char *name, const char *path)
{
	const char *file = strrchr(path, '/') + 1;
	const char *rest = text_after(file, name);
	if (!rest && text_after(file, "lib"))
		rest = text_after(file + strlen("lib"), name);
	if (!rest)
		return false;
	if (!*rest || text_after(rest, ".so"))
		return true;
	if (*rest == '.') // "libc.so" and ".6"
		return strstr(name, ".so");
	return *rest == '-' && rest[1] && strchr(TEXT_DIGITS, rest[1]) && strstr(rest, ".so");
}

static bool on_mapping(void *context, const struct mapping *mapping)
{
	struct search *search = context;
	if (names_library(search->name, mapping->path))
		search->found = mapping_locate(mapping);
	return !search->found;
}

// The name alone does not tell: libc.so is a linker script, and a command may be a shell script.
static bool is_elf(const char *path)
{
	char magic[4];
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	return fd >= 0 && read(fd, magic, 4) == 4 && memcmp(magic, "\177ELF", 4) == 0;
}

// `list` is like $LD_LIBRARY_PATH for a library, and like $PATH for a command. It may be NULL.
static void search_folders(struct search *search, const char *list, bool for_library)
{
	AUTO_FREE char *copy = xstrdup(or_empty(list));
	const char *separators = for_library ? LIBRARY_PATH_SEPARATORS : ":";
	for (char *rest = copy, *folder; !search->found && (folder = strsep(&rest, separators));) {
		AUTO(strings_deinit) struct strings names = { 0 };
		if (for_library)
			file_list(AT_FDCWD, folder, &names);
		else if (*folder)
			strings_add(&names, search->name);
		FOR_EACH(name, names.items, names.count) {
			AUTO_FREE char *path = xasprintf("%s/%s", folder, *name);
			if (!search->found && (!for_library || names_library(search->name, path)) &&
			    is_elf(path))
				search->found = realpath(path, NULL);
		}
	}
}

// Searches the folder of a library that we have mapped. That finds the C library's folder, which on
// Debian is named for the architecture.
static bool on_own_library(void *context, const struct mapping *mapping)
{
	AUTO_FREE char *folder =
		xstrndup(mapping->path, (size_t)(strrchr(mapping->path, '/') - mapping->path));
	if (strstr(mapping->path, ".so"))
		search_folders(context, folder, true);
	return !((struct search *)context)->found;
}

char *binary_find(const char *name)
{
	if (strchr(name, '/') || is_elf(name)) {
		char *path = text_after(name, "/proc/") ? NULL : realpath(name, NULL);
		return path ? path : xstrdup(name);
	}
	struct search search = { .name = name };
	search_folders(&search, getenv("PATH"), false);
	search_folders(&search, getenv("LD_LIBRARY_PATH"), true);
	if (!search.found)
		mappings_visit((uint32_t)getpid(), on_own_library, &search);
	search_folders(&search, USUAL_LIBRARY_FOLDERS, true);
	if (!search.found)
		mappings_visit(0, on_mapping, &search);
	return search.found;
}

char *binary_find_command(const char *name)
{
	if (strchr(name, '/'))
		return binary_find(name);
	struct search search = { .name = name };
	search_folders(&search, getenv("PATH"), false);
	return search.found;
}
