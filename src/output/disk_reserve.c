#include "output/disk_reserve.h"

#include <errno.h>
#include <fcntl.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/worker.h"

void disk_reserve_deinit(struct disk_reserve *reserve)
{
	if (reserve->size)
		WAIT_FOR(close(reserve->fd));
	reserve->size = 0;
}

int disk_reserve_grow(struct disk_reserve *reserve, int folder_fd, mode_t mode, uint64_t size)
{
	if (size <= reserve->size)
		return 0;
	if (!reserve->size) {
		reserve->fd =
			WAIT_FOR(openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
		if (reserve->fd < 0)
			return -errno;
	}
	if (WAIT_FOR(fallocate(reserve->fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size)) == 0) {
		reserve->size = size;
		return 0;
	}
	int result = -errno;
	if (!reserve->size)
		WAIT_FOR(close(reserve->fd));
	return result;
}

int disk_reserve_use(struct disk_reserve *reserve, int folder_fd, const char *name)
{
	if (!reserve->size)
		return -1;
	int fd = reserve->fd;
	reserve->size = 0;
	// Linking with AT_EMPTY_PATH would need a capability that the recorder has given up.
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
	if (WAIT_FOR(linkat(AT_FDCWD, path, folder_fd, name, AT_SYMLINK_FOLLOW)) == 0)
		return fd;
	WAIT_FOR(close(fd));
	return -1;
}
