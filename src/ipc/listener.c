#include "ipc/listener.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/safe_path.h"
#include "ipc/address.h"

static int remove_stale_file(const char *path, struct failure *err)
{
	struct stat status;
	if (lstat(path, &status) < 0)
		return 0;
	if (!S_ISSOCK(status.st_mode))
		return fail(err, EEXIST, "cannot listen on %s, which is no socket", path);
	AUTO_CLOSE int fd = address_connect(path, err);
	if (fd >= 0 || fd == -EAGAIN) // -EAGAIN comes from a listener whose queue is full
		return fail(err, EADDRINUSE, "another service is listening on %s", path);
	return unlink(path) < 0 ? fail(err, errno, "cannot replace %s", path) : 0;
}

static int bind_file(struct listener *listener, const char *path, const struct address *address,
		     struct failure *err)
{
	const char *name;
	AUTO_CLOSE int folder_fd = safe_path_open_parent(path, &name, err);
	if (folder_fd == -ENOENT)
		return fail(err, ENOENT, "cannot listen on %s", path);
	if (folder_fd < 0)
		return folder_fd;
	int result = remove_stale_file(path, err);
	if (result < 0)
		return result;
	// The umask gives the file its mode as it is made. The group can follow, because nobody can
	// connect before listen().
	mode_t mask = umask(~listener->access.mode & 0777);
	result = bind(listener->fd, &address->any, address->size);
	umask(mask);
	struct stat status;
	if (result < 0 || fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return fail(err, errno, "cannot listen on %s", path);
	listener->path = xstrdup(path);
	listener->inode = status.st_ino;
	if (listener->access.group != (gid_t)-1 &&
	    fchownat(folder_fd, name, (uid_t)-1, listener->access.group, AT_SYMLINK_NOFOLLOW) < 0)
		return fail(err, errno, "cannot set the group of %s", path);
	return 0;
}

int listener_open(struct listener *listener, const char *name, struct socket_access access,
		  struct failure *err)
{
	*listener = (struct listener){ .fd = -1, .access = access, .checks_peers = name[0] == '@' };
	struct address address;
	int result = address_parse(name, &address, err);
	if (result < 0)
		return result;
	listener->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener->fd < 0)
		return fail(err, errno, "cannot make a socket for %s", name);
	setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));

	if (address_is_path(name))
		result = bind_file(listener, name, &address, err);
	else if (bind(listener->fd, &address.any, address.size) < 0)
		result = fail(err, errno, "cannot listen on %s", name);
	if (result == 0 && listen(listener->fd, SOMAXCONN) < 0)
		result = fail(err, errno, "cannot listen on %s", name);
	if (result < 0)
		listener_close(listener);
	return result;
}

int listener_adopt(struct listener *listener, int fd, struct failure *err)
{
	*listener = (struct listener){ .fd = -1 };
	if (listen(fd, SOMAXCONN) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return fail(err, errno, "cannot listen on descriptor %d", fd);
	listener->fd = fd;
	return 0;
}

void listener_close(struct listener *listener)
{
	struct stat status;
	if (listener->path && lstat(listener->path, &status) == 0 &&
	    status.st_ino == listener->inode)
		unlink(listener->path);
	listener_forget(listener);
}

void listener_forget(struct listener *listener)
{
	close_fd(&listener->fd);
	free(TAKE_PTR(listener->path));
}

bool listener_admits(const struct listener *listener, uid_t uid, gid_t gid)
{
	if (!listener->checks_peers || uid == 0 || uid == geteuid())
		return true;
	const struct socket_access *access = &listener->access;
	gid_t group = access->group == (gid_t)-1 ? getegid() : access->group;
	return (access->mode & S_IWOTH) || ((access->mode & S_IWGRP) && gid == group);
}
