#include "symbols/mappings.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/procfs.h"
#include "base/text.h"

// Returns false if `visit` did. A line of /proc/PID/maps has five words and then the path:
//
//   7f3a1c028000-7f3a1c17d000 r-xp 00026000 fe:01 1835023    /usr/lib/libc.so.6
//   start        end          mode offset   device inode
static bool visit_process(uint32_t pid, bool needs_file,
			  bool (*visit)(void *, const struct mapping *), void *context)
{
	AUTO_FREE char *text = procfs_text(pid, "maps");
	for (char *cursor = text, *line; text && (line = text_next_line(&cursor));) {
		char *words[5], *end;
		FOR_EACH(word, words, ARRAY_SIZE(words))
			*word = text_next_word(&line);
		line += strspn(line, " ");
		if (!words[4] || (needs_file && *line != '/') || !strchr(words[1], 'x'))
			continue;
		struct mapping mapping = { .pid = pid,
					   .start = strtoull(words[0], &end, 16),
					   .offset = strtoull(words[2], NULL, 16),
					   .inode = text_leading_u64(words[4]),
					   .path = line };
		mapping.size = strtoull(end + 1, NULL, 16) - mapping.start;
		if (!visit(context, &mapping))
			return false;
	}
	return true;
}

void mappings_visit(uint32_t pid, bool (*visit)(void *, const struct mapping *), void *context)
{
	if (pid) {
		visit_process(pid, true, visit, context);
		return;
	}
	AUTO(numbers_deinit) struct numbers pids = file_list_numbered(AT_FDCWD, "/proc", "");
	FOR_EACH(other, pids.items, pids.count)
		if (!visit_process(*other, true, visit, context))
			return;
}

void mappings_visit_code(uint32_t pid, bool (*visit)(void *, const struct mapping *), void *context)
{
	visit_process(pid, false, visit, context);
}

char *mapping_locate(const struct mapping *mapping)
{
	// The plain path works even if the process has gone. The second reaches a file in a
	// container, and the third one that has been deleted.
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
