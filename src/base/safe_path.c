#include "base/safe_path.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "base/users.h"

enum {
	MAX_LINKS = 40, // the kernel's MAXSYMLINKS
	PARENT_MODE = 0755,
};

// A path is resolved one part at a time, so that each link can be checked.
struct walk {
	const char *whole; // the path as it was given, for messages
	int fd;		   // what the parts so far lead to
	char *rest;	   // the parts that are left, owned
	mode_t mode;	   // of the last folder if it has to be created; 0 to create nothing
	unsigned links;	   // followed so far
};

bool safe_path_trusts(uid_t owner)
{
	// In a user namespace, the system's own files show another owner than 0.
	struct stat top;
	return geteuid() != 0 || user_is_trusted(owner) ||
	       (stat("/", &top) == 0 && owner == top.st_uid);
}

// Lets the kernel resolve `name`, with no check.
static int move(struct walk *walk, const char *name, struct failure *err)
{
	int fd = openat(walk->fd, name, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return fail(err, errno, "cannot reach %.300s", walk->whole);
	close_fd(&walk->fd);
	walk->fd = fd;
	return 0;
}

// Puts a link's target before the rest of the path. The link is read through its descriptor, so
// that nobody can replace it between the check and the read.
static int follow(struct walk *walk, const char *name, int link_fd, uid_t owner,
		  struct failure *err)
{
	if (!safe_path_trusts(owner)) {
		failure_set(err, 0,
			    "%.300s leads through \"%.100s\", a link that belongs to user %u; "
			    "root does not write through those",
			    walk->whole, name, (unsigned)owner);
		return -EACCES;
	}
	if (++walk->links > MAX_LINKS)
		return fail(err, ELOOP, "cannot reach %.300s", walk->whole);
	// The target of a link in /proc, such as a pipe, may have no name, so the kernel follows
	// it.
	struct statfs system;
	if (fstatfs(link_fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
		return move(walk, name, err);
	AUTO_FREE char *target = xcalloc(PATH_MAX + 1, 1);
	if (readlinkat(link_fd, "", target, PATH_MAX) < 0)
		return fail(err, errno, "cannot reach %.300s", walk->whole);
	AUTO_FREE char *old = walk->rest;
	walk->rest = xasprintf("%s/%s", target, old);
	return *target == '/' ? move(walk, "/", err) : 0;
}

static int step(struct walk *walk, struct failure *err)
{
	AUTO_FREE char *old = walk->rest;
	const char *start = old + strspn(old, "/"), *end = start + strcspn(start, "/");
	AUTO_FREE char *name = xstrndup(start, (size_t)(end - start));
	walk->rest = xstrdup(end + strspn(end, "/"));
	if (!*name)
		return 0;
	AUTO_CLOSE int fd = openat(walk->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 && errno == ENOENT && walk->mode) {
		if (mkdirat(walk->fd, name, *walk->rest ? PARENT_MODE : walk->mode) < 0 &&
		    errno != EEXIST)
			return fail(err, errno, "cannot create %.300s", walk->whole);
		fd = openat(walk->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	}
	struct stat status;
	if (fd < 0 || fstat(fd, &status) < 0)
		return fail(err, errno, "cannot reach %.300s", walk->whole);
	if (S_ISLNK(status.st_mode))
		return follow(walk, name, fd, status.st_uid, err);
	close_fd(&walk->fd);
	walk->fd = take_fd(&fd);
	return 0;
}

static int walk_to(const char *path, const char *whole, mode_t mode, struct failure *err)
{
	struct walk walk = { whole, AT_FDCWD, xstrdup(path), mode, 0 };
	int result = move(&walk, *path == '/' ? "/" : ".", err);
	while (result == 0 && *walk.rest)
		result = step(&walk, err);
	free(walk.rest);
	if (result < 0) {
		close_fd(&walk.fd);
		return result;
	}
	return walk.fd;
}

int safe_path_open_folder(const char *path, mode_t mode, struct failure *err)
{
	AUTO_CLOSE int fd = walk_to(path, path, mode, err);
	if (fd >= 0 && faccessat(fd, ".", X_OK, 0) < 0)
		return fail(err, errno, "cannot use %.300s", path);
	return take_fd(&fd);
}

int safe_path_open_parent(const char *path, const char **name, struct failure *err)
{
	const char *slash = strrchr(path, '/');
	*name = slash ? slash + 1 : path;
	AUTO_FREE char *folder = xstrndup(path, (size_t)(*name - path));
	return walk_to(folder, path, 0, err);
}

int safe_path_find(const char *path, struct failure *err)
{
	return walk_to(path, path, 0, err);
}
