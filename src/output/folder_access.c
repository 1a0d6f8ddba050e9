#include "output/folder_access.h"

#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/users.h"
#include "base/worker.h"
#include "output/file_name.h"

// The owner of a folder can take, replace and, through its group, read what is written there. Root
// may grant that, but in a place such as /tmp any user can make the folder first. So this walks up
// to the root, and fails on an untrusted user's folder within one that all can write to.
static int check_not_planted(int folder_fd, const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
	struct stat inner, outer;
	while (fstat(fd, &inner) == 0 && fstatat(fd, "..", &outer, 0) == 0) {
		bool is_root = inner.st_ino == outer.st_ino && inner.st_dev == outer.st_dev;
		if (is_root)
			break;
		if ((outer.st_mode & S_IWOTH) && !safe_path_trusts(inner.st_uid)) {
			AUTO_FREE char *user = user_describe(inner.st_uid);
			failure_set(err, 0,
				    "%s is in the hands of user %s, who could have made it in a "
				    "folder that all can write; name another directory",
				    path, user);
			return -EACCES;
		}
		AUTO_CLOSE int child_fd = fd;
		fd = openat(child_fd, "..", O_PATH | O_CLOEXEC);
	}
	return 0;
}

static int open_and_check(const char *path, struct failure *err)
{
	AUTO_CLOSE int fd = safe_path_open_folder(path, 0750, err);
	if (fd < 0)
		return fd;
	if (check_not_planted(fd, path, err) < 0)
		return -EACCES;
	if (faccessat(fd, ".", W_OK, 0) < 0)
		return fail(err, errno, "cannot write in %s", path);
	return take_fd(&fd);
}

int folder_access_open(const char *path, struct failure *err)
{
	return WAIT_FOR(open_and_check(path, err));
}

int folder_access_open_own(int folder_fd, const char *name, int flags)
{
	AUTO_CLOSE int fd = openat(folder_fd, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
	    status.st_uid != geteuid())
		return -1;
	return take_fd(&fd);
}

// True if the names are only those of traces and of our hidden files.
static bool has_only_ours(const struct strings *names)
{
	struct file_name parts;
	FOR_EACH(name, names->items, names->count) {
		bool is_hidden = **name == '.' &&
				 (text_ends_with(*name, FOLDER_STATE_SUFFIX) ||
				  strstr(*name, ".unread-") || strstr(*name, ARMED_BOOT_SUFFIX));
		if (!is_hidden && !file_name_parse(*name, &parts) &&
		    !text_equal(*name, "lost+found"))
			return false;
	}
	return true;
}

// Gives one of our traces to the group. A file with a second link may be someone else's.
static bool share_trace(int folder_fd, const char *name, gid_t group)
{
	AUTO_CLOSE int fd = openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;
	struct file_name parts;
	return file_name_parse(name, &parts) && fstat(fd, &status) == 0 &&
	       S_ISREG(status.st_mode) && status.st_nlink == 1 && status.st_uid == geteuid() &&
	       fchownat(fd, "", (uid_t)-1, group, AT_EMPTY_PATH) == 0;
}

static bool share(int folder_fd, gid_t group)
{
	struct stat status;
	if (fstat(folder_fd, &status) < 0)
		return false;
	if (status.st_gid == group && (status.st_mode & S_IRWXG) == S_IRWXG)
		return true;
	AUTO(strings_deinit) struct strings names = { 0 };
	if (file_list_all(folder_fd, ".", &names) < 0)
		return false;
	FOR_EACH(name, names.items, names.count)
		share_trace(folder_fd, *name, group);
	if (status.st_uid != geteuid() || (status.st_mode & S_IWOTH) || !has_only_ours(&names))
		return false;
	return fchownat(folder_fd, ".", (uid_t)-1, group, 0) == 0 &&
	       fchmodat(folder_fd, ".", (status.st_mode & 07777) | S_IRWXG, 0) == 0;
}

bool folder_access_share(int folder_fd, gid_t group)
{
	return group == NO_GROUP || WAIT_FOR(share(folder_fd, group));
}
