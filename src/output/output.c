#include "output/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/random.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/users.h"
#include "output/sync_rename.h"

// Anyone can leave a pipe in a folder such as /tmp, and read what root writes into it.
static bool is_planted_pipe(int folder_fd, const struct stat *file)
{
	if (!S_ISFIFO(file->st_mode) || safe_path_trusts(file->st_uid))
		return false;
	struct stat folder;
	return fstat(folder_fd, &folder) == 0 && (folder.st_mode & S_IWOTH);
}

// Opens the device or pipe that was `found` at the path.
static int open_in_place(struct output *output, const struct stat *found, struct failure *err)
{
	if (is_planted_pipe(output->folder_fd, found))
		return fail(err, EACCES, "%s is another user's pipe", output->path);
	struct stat opened;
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

// Creates a file that need not be private. `existing` is the file that it will replace, or NULL.
static int create_ordinary(int folder_fd, const char *name, const struct stat *existing)
{
	int flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC;
	if (!existing || !user_is_trusted(existing->st_uid))
		return openat(folder_fd, name, flags, 0666);
	int fd = openat(folder_fd, name, flags, 0600);
	// A failure is ignored: not every file system has modes, and 0600 is safe.
	if (fd >= 0)
		fchmod(fd, existing->st_mode & 0777);
	return fd;
}

static int open_temporary(struct output *output, const struct stat *existing, bool is_private,
			  struct failure *err)
{
	uint32_t tag;
	random_fill(&tag, sizeof(tag));
	// A long name is cut to leave room for the suffix. The cut is between two characters, since
	// some file systems take only valid UTF-8.
	int size = (int)strnlen(output->name, NAME_MAX - strlen(".partial-XXXXXX"));
	while (size && (output->name[size] & 0xc0) == 0x80)
		size--;
	AUTO_FREE char *name = xasprintf("%.*s.partial-%06" PRIx32, size, output->name, tag >> 8);
	if (is_private)
		output->fd = output_create_private(output->folder_fd, name);
	else
		output->fd = create_ordinary(output->folder_fd, name, existing);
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
	if (found == -ENOENT)
		return open_temporary(output, NULL, is_private, err);
	if (found < 0)
		return found;
	struct stat status;
	if (fstat(found, &status) < 0)
		return fail(err, errno, "cannot write to %s", path);
	if (S_ISREG(status.st_mode))
		return open_temporary(output, &status, is_private, err);
	return open_in_place(output, &status, err);
}

int output_open(struct output *output, const char *path, struct failure *err)
{
	return open_output(output, path, true, err);
}

int output_open_trace(struct output *output, const char *path,
		      const struct trace_encoding *encoding, struct failure *err)
{
	int result = output_open(output, path, err);
	if (result < 0)
		return result;
	output_chain_init(&output->chain, output->fd, encoding);
	return 0;
}

int output_flush_trace(struct output *output, struct failure *err)
{
	int result = output_chain_flush(&output->chain);
	if (result < 0)
		return fail(err, -result, "cannot write %s", output->path);
	return 0;
}

int output_commit(struct output *output, struct failure *err)
{
	AUTO_FREE char *temporary = TAKE_PTR(output->temporary_name);
	if (!temporary)
		return 0;
	int result = sync_and_rename(output->fd, output->folder_fd, temporary, output->name,
				     SYNC_FAILURE_KEEPS_OLD_NAME);
	if (result < 0)
		return fail(err, -result, "cannot write %s, so the data is left in %s beside it",
			    output->path, temporary);
	return 0;
}

const char *output_name(const struct output *output)
{
	return text_equal(output->path, "-") ? "standard output" : output->path;
}

void output_deinit(struct output *output)
{
	if (!output->path) // never opened, so the zeroes are no descriptors
		return;
	output_chain_deinit(&output->chain);
	close_fd(&output->fd);
	if (output->temporary_name)
		unlinkat(output->folder_fd, output->temporary_name, 0);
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
	if (result < 0)
		return fail(err, -result, "cannot write %s", path);
	return output_commit(&output, err);
}
