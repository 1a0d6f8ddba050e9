#include "output/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/random.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/users.h"

// Anyone can leave a pipe in a folder such as /tmp, and read what root writes into it.
static int open_in_place(struct output *output, const struct stat *found, struct failure *err)
{
	struct stat folder, opened;
	if (S_ISFIFO(found->st_mode) && !safe_path_trusts(found->st_uid) &&
	    fstat(output->folder_fd, &folder) == 0 && (folder.st_mode & S_IWOTH))
		return fail(err, EACCES, "%s is another user's pipe", output->path);
	output->fd = openat(output->folder_fd, output->name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
	if (output->fd < 0 || fstat(output->fd, &opened) < 0)
		return fail(err, errno, "cannot write to %s", output->path);
	if (opened.st_dev != found->st_dev || opened.st_ino != found->st_ino)
		return fail(err, EAGAIN, "%s changed while it was being opened", output->path);
	return 0;
}

int output_create_private(int folder_fd, const char *name)
{
	int fd = openat(folder_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd >= 0)
		user_give_to_sudo(fd);
	return fd;
}

static int create_ordinary(int folder_fd, const char *name, const struct stat *existing)
{
	bool keeps_mode = existing && user_is_trusted(existing->st_uid);
	int fd = openat(folder_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
			keeps_mode ? 0600 : 0666);
	if (fd >= 0 &&
	    keeps_mode) // not every file system has modes, and the one that it has is safe
		fchmod(fd, existing->st_mode & 0777);
	return fd;
}

static int open_beside(struct output *output, const struct stat *existing, bool is_private,
		       struct failure *err)
{
	uint32_t tag;
	random_fill(&tag, sizeof(tag));
	AUTO_FREE char *name = xasprintf("%s.partial-%06" PRIx32, output->name, tag >> 8);
	output->fd = is_private ? output_create_private(output->folder_fd, name)
				: create_ordinary(output->folder_fd, name, existing);
	if (output->fd < 0)
		return fail(err, errno, "cannot create %s", output->path);
	output->temporary_name = TAKE_PTR(name);
	return 0;
}

static int open_standard_output(struct output *output, bool is_private, struct failure *err)
{
	if (isatty(STDOUT_FILENO))
		return refuse(err, "a trace is binary: redirect standard output, or name a file");
	output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	struct stat status;
	if (output->fd < 0 || fstat(output->fd, &status) < 0)
		return fail(err, errno, "cannot write to standard output");
	// A shell makes the file of "> FILE" readable by all.
	if (is_private && S_ISREG(status.st_mode))
		fchmod(output->fd, status.st_mode & S_IRWXU);
	return 0;
}

static int open_output(struct output *output, const char *path, bool is_private,
		       struct failure *err)
{
	*output = (struct output){ .fd = -1, .folder_fd = -1, .path = xstrdup(path) };
	// With standard output redirected to a file, a rename would replace the link in /dev.
	if (text_equal(path, "-") || text_equal(path, "/dev/stdout"))
		return open_standard_output(output, is_private, err);

	output->folder_fd = safe_path_open_parent(output->path, &output->name, err);
	if (output->folder_fd == -ENOENT)
		return fail(err, ENOENT, "cannot create %s", path);
	if (output->folder_fd < 0)
		return output->folder_fd;
	AUTO_CLOSE int found = safe_path_find(path, err);
	if (found < 0)
		return found == -ENOENT ? open_beside(output, NULL, is_private, err) : found;
	struct stat status;
	if (fstat(found, &status) < 0)
		return fail(err, errno, "cannot write to %s", path);
	return S_ISREG(status.st_mode) ? open_beside(output, &status, is_private, err)
				       : open_in_place(output, &status, err);
}

int output_open(struct output *output, const char *path, struct failure *err)
{
	return open_output(output, path, true, err);
}

int output_commit(struct output *output, struct failure *err)
{
	AUTO_FREE char *temporary = TAKE_PTR(output->temporary_name);
	if (!temporary)
		return 0;
	if (fsync(output->fd) < 0 ||
	    renameat(output->folder_fd, temporary, output->folder_fd, output->name) < 0)
		return fail(err, errno, "cannot write %s, so the data is left in %s beside it",
			    output->path, temporary);
	file_sync_folder(output->folder_fd);
	return 0;
}

void output_deinit(struct output *output)
{
	close_fd(&output->fd);
	if (output->temporary_name)
		unlinkat(output->folder_fd, output->temporary_name, 0);
	if (output->path) // else it is zeroed
		close_fd(&output->folder_fd);
	free(TAKE_PTR(output->temporary_name));
	free(TAKE_PTR(output->path));
}

int output_save(const char *path, struct span contents, struct failure *err)
{
	AUTO(output_deinit) struct output output;
	int result = open_output(&output, path, false, err);
	if (result < 0)
		return result;
	result = fd_write_all(output.fd, contents.data, contents.size);
	return result < 0 ? fail(err, -result, "cannot write %s", path)
			  : output_commit(&output, err);
}
