#include "output/sync_rename.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/worker.h"

static int sync_and_rename_now(int fd, int folder_fd, const char *old_name, const char *new_name,
			       enum on_sync_failure policy)
{
	int sync_result = fsync(fd) < 0 ? -errno : 0;
	if (sync_result < 0 && policy == SYNC_FAILURE_KEEPS_OLD_NAME)
		return sync_result;
	if (renameat(folder_fd, old_name, folder_fd, new_name) < 0)
		return -errno;
	file_sync_folder(folder_fd);
	return sync_result;
}

int sync_and_rename(int fd, int folder_fd, const char *old_name, const char *new_name,
		    enum on_sync_failure policy)
{
	return WAIT_FOR(sync_and_rename_now(fd, folder_fd, old_name, new_name, policy));
}
