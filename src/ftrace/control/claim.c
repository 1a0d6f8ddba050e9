#include "ftrace/control/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/procfs.h"
#include "base/text.h"
#include "base/worker.h"

enum {
	// claim_is_taken holds the lock for a moment.
	ATTEMPTS = 5,
	PAUSE_US = 2000,
	MAX_COMMAND = 200,
};

// A line of /proc/locks is "1: FLOCK  ADVISORY  WRITE 412 00:0c:1 0 EOF". Returns 0 if none is
// about the file, as when its holder is in another pid namespace.
static uint64_t find_holder(int fd)
{
	struct stat status;
	AUTO_FREE char *locks = file_text(AT_FDCWD, "/proc/locks");
	if (!locks || fstat(fd, &status) < 0)
		return 0;
	AUTO_FREE char *file = xasprintf("%02x:%02x:%ju", major(status.st_dev),
					 minor(status.st_dev), (uintmax_t)status.st_ino);
	for (char *cursor = locks, *line; (line = text_next_line(&cursor));) {
		char *words[6];
		if (text_split(line, words, 6) == 6 && text_equal(words[5], file))
			return text_leading_u64(words[4]);
	}
	return 0;
}

// The caller frees the result.
static char *describe_holder(int fd)
{
	uint64_t pid = find_holder(fd);
	AUTO_FREE char *status = procfs_text((uint32_t)pid, "status");
	if (!status)
		return xstrdup("another traceferry");
	// Users know the process that they started, and not its helper.
	if (text_after(or_empty(text_value_of(status, "Name")), "tf-producer"))
		pid = text_leading_u64(text_value_of(status, "PPid"));

	AUTO(buffer_deinit) struct buffer command = { 0 };
	AUTO_FREE char *path = xasprintf("/proc/%" PRIu64 "/cmdline", pid);
	file_read(AT_FDCWD, path, &command);
	FOR_EACH(byte, command.data, command.size)
		if (!*byte)
			*byte = ' ';
	return xasprintf("`%.*s` (pid %" PRIu64 ")", MAX_COMMAND, text_trim(buffer_text(&command)),
			 pid);
}

int claim_take(const struct tracefs *fs, int *fd, struct failure *err)
{
	AUTO_CLOSE int folder_fd = openat(fs->fd, ".", O_RDONLY | O_CLOEXEC);
	for (int attempt = 1; fd_lock_is_refused(folder_fd, LOCK_EX); attempt++) {
		if (attempt == ATTEMPTS) {
			AUTO_FREE char *holder = describe_holder(folder_fd);
			failure_set(err, 0, "%s is already recording in %s", holder, fs->path);
			return -EBUSY;
		}
		WAIT_FOR(usleep(PAUSE_US));
	}
	*fd = take_fd(&folder_fd);
	return 0;
}

bool claim_is_taken(const struct tracefs *fs)
{
	AUTO_CLOSE int fd = openat(fs->fd, ".", O_RDONLY | O_CLOEXEC);
	return fd_lock_is_refused(fd, LOCK_EX);
}
