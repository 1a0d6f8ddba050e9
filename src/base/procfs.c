#include "base/procfs.h"

#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

char *procfs_text(uint32_t pid, const char *name)
{
	return file_text(AT_FDCWD, "/proc/%" PRIu32 "/%s", pid, name);
}

uint32_t procfs_process_of(uint32_t tid)
{
	AUTO_FREE char *status = procfs_text(tid, "status");
	return status ? (uint32_t)text_leading_u64(text_value_of(status, "Tgid")) : 0;
}

bool procfs_is_32_bit(uint32_t tid, bool *is_32_bit)
{
	AUTO_FREE char *path = xasprintf("/proc/%" PRIu32 "/exe", tid);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	uint8_t start[EI_NIDENT];
	if (fd < 0 || read(fd, start, sizeof(start)) != sizeof(start) ||
	    memcmp(start, ELFMAG, SELFMAG) != 0)
		return false;
	*is_32_bit = start[EI_CLASS] == ELFCLASS32;
	return true;
}

uint64_t procfs_tick_ns(void)
{
	return NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK);
}

bool procfs_times(uint32_t pid, struct process_times *times)
{
	// The line is "PID (NAME) STATE ...". The words are counted from STATE, since the name may
	// itself contain spaces and parentheses.
	enum {
		USER = 11,
		SYSTEM = 12,
		START = 19
	};
	AUTO_FREE char *text = procfs_text(pid, "stat");
	char *name_end = text ? strrchr(text, ')') : NULL;
	char *words[START + 1];
	if (!name_end || text_split(name_end + 1, words, ARRAY_SIZE(words)) < ARRAY_SIZE(words))
		return false;
	uint64_t tick_ns = procfs_tick_ns();
	*times = (struct process_times){
		.user_ns = text_leading_u64(words[USER]) * tick_ns,
		.system_ns = text_leading_u64(words[SYSTEM]) * tick_ns,
		.start_ns = text_leading_u64(words[START]) * tick_ns,
	};
	return true;
}
