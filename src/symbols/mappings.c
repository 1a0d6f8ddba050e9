#include "symbols/mappings.h"

#include <glob.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static bool visit_process(uint32_t pid, bool (*visit)(void *, const struct mapping *),
			  void *context)
{
	AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/%" PRIu32 "/maps", pid);
	for (char *cursor = text, *line; text && (line = text_next_line(&cursor));) {
		char *words[5], *end;
		FOR_EACH(word, words, ARRAY_SIZE(words))
			*word = text_next_word(&line);
		line += strspn(line, " ");
		if (!words[4] || *line != '/' || !strchr(words[1], 'x'))
			continue;
		struct mapping mapping = { pid,
					   strtoull(words[0], &end, 16),
					   0,
					   strtoull(words[2], NULL, 16),
					   text_leading_u64(words[4]),
					   line };
		mapping.size = strtoull(end + 1, NULL, 16) - mapping.start;
		if (!visit(context, &mapping))
			return false;
	}
	return true;
}

void mappings_visit(uint32_t pid, bool (*visit)(void *, const struct mapping *), void *context)
{
	AUTO(numbers_deinit)
	struct numbers pids =
		pid ? (struct numbers){ 0 } : file_list_numbered(AT_FDCWD, "/proc", "");
	if (pid)
		visit_process(pid, visit, context);
	FOR_EACH(other, pids.items, pids.count)
		if (!visit_process(*other, visit, context))
			return;
}

char *mapping_locate(const struct mapping *mapping)
{
	// It may be in a container, or deleted, or the process may have gone.
	char *paths[] = {
		xstrdup(mapping->path),
		xasprintf("/proc/%" PRIu32 "/root%s", mapping->pid, mapping->path),
		xasprintf("/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, mapping->pid,
			  mapping->start, mapping->start + mapping->size),
	};
	char *found = NULL;
	FOR_EACH(path, paths, ARRAY_SIZE(paths)) {
		struct stat status;
		if (!found && stat(*path, &status) == 0 && status.st_ino == mapping->inode)
			found = *path;
		else
			free(*path);
	}
	return found;
}

struct search {
	const char *name;
	char *found;
};

// "c" and "libc" both mean libc.so.6 or libc-2.31.so.
static bool names_library(const char *name, const char *path)
{
	const char *file = strrchr(path, '/') + 1, *rest = text_after(file, name);
	if (!rest && text_after(file, "lib"))
		rest = text_after(file + 3, name);
	return rest &&
	       (!*rest || text_after(rest, ".so") || (*rest == '.' && strstr(name, ".so")) ||
		(*rest == '-' && rest[1] && strchr(TEXT_DIGITS, rest[1]) && strstr(rest, ".so")));
}

static bool on_mapping(void *context, const struct mapping *mapping)
{
	struct search *search = context;
	if (names_library(search->name, mapping->path))
		search->found = mapping_locate(mapping);
	return !search->found;
}

// libc.so is a linker script, and a command may be one of the shell's.
static bool is_elf(const char *path)
{
	char magic[4];
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	return fd >= 0 && read(fd, magic, 4) == 4 && memcmp(magic, "\177ELF", 4) == 0;
}

static void search_folders(struct search *search, const char *list, bool for_library)
{
	AUTO_FREE char *copy = xstrdup(list ? list : "");
	for (char *rest = copy, *folder; !search->found && (folder = strsep(&rest, ":"));) {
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

// Ours is the C library's, which on Debian is named for the architecture.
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
	search_folders(&search,
		       "/usr/local/lib:/lib64:/usr/lib64:/lib:/usr/lib:/system/lib64:/system/lib",
		       true);
	if (!search.found)
		mappings_visit(0, on_mapping, &search);
	return search.found;
}
