#include "convert/ctf/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/safe_path.h"
#include "base/text.h"
#include "base/users.h"
#include "convert/ctf/lttng.h"

static bool is_own_file(const char *name)
{
	const char *number = text_after(name, CTF_CPU_FILE);
	if (number)
		return text_only_has(number, TEXT_DIGITS);
	return text_equal(name, CTF_OTHER_FILE) || text_equal(name, "metadata");
}

// Links are refused, since whoever may write to the parent can swap a folder for one at any time.
static int open_child(const struct ctf_folder *folder, const char *name)
{
	return openat(folder->parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int check_replaceable(const struct ctf_folder *folder, struct failure *err)
{
	AUTO_CLOSE int fd = open_child(folder, folder->name);
	AUTO(strings_deinit) struct strings names = { 0 };
	int result = fd < 0 ? -errno : file_list(fd, ".", &names);
	if (result == -ENOENT)
		return 0;
	if (result < 0)
		return fail(err, -result, "a CTF trace cannot replace %s", folder->path);
	AUTO_FREE char *metadata = file_text(fd, "metadata");
	FOR_EACH(name, names.items, names.count)
		if (!is_own_file(*name) || !metadata || !strstr(metadata, CTF_OWN_KEY))
			return refuse(
				err,
				"%s holds %s, which traceferry did not write; name a new folder",
				folder->path, *name);
	return 0;
}

static char *random_sibling_name(const char *name, const char *word)
{
	uint32_t number;
	random_fill(&number, sizeof(number));
	return xasprintf("%s.%s-%08" PRIx32, name, word, number);
}

// The path is resolved, so that a link's target is replaced and not the link, and so that "." has a
// name in a parent. `found` is what safe_path_find has checked; the name must still lead to it.
static int open_parent_of_existing(struct ctf_folder *folder, int found, struct failure *err)
{
	char *real = realpath(folder->path, NULL);
	if (!real)
		return fail(err, errno, "cannot write %s", folder->path);
	free(folder->path);
	folder->path = real;
	folder->parent_fd = safe_path_open_parent(real, &folder->name, err);
	if (folder->parent_fd < 0)
		return folder->parent_fd;
	struct stat checked, named;
	if (fstat(found, &checked) < 0 ||
	    fstatat(folder->parent_fd, folder->name, &named, AT_SYMLINK_NOFOLLOW) < 0)
		return fail(err, errno, "a CTF trace cannot replace %s", real);
	if (checked.st_dev != named.st_dev || checked.st_ino != named.st_ino)
		return fail(err, EAGAIN, "%s changed while it was being opened", real);
	return 0;
}

static int open_parent(struct ctf_folder *folder, struct failure *err)
{
	AUTO_CLOSE int found = safe_path_find(folder->path, err);
	if (found >= 0)
		return open_parent_of_existing(folder, found, err);
	if (found != -ENOENT)
		return found;
	folder->parent_fd = safe_path_open_parent(folder->path, &folder->name, err);
	if (folder->parent_fd == -ENOENT)
		return fail(err, ENOENT, "cannot create %s", folder->path);
	return folder->parent_fd < 0 ? folder->parent_fd : 0;
}

int ctf_folder_open(struct ctf_folder *folder, const char *path, struct failure *err)
{
	*folder = (struct ctf_folder){ .fd = -1, .parent_fd = -1, .path = xstrdup(path) };
	size_t size = strlen(folder->path);
	while (size > 1 && folder->path[size - 1] == '/')
		folder->path[--size] = '\0';
	int result = open_parent(folder, err);
	if (result == 0)
		result = check_replaceable(folder, err);
	if (result < 0)
		return result;
	AUTO_FREE char *temporary = random_sibling_name(folder->name, "partial");
	if (mkdirat(folder->parent_fd, temporary, 0700) < 0)
		return fail(err, errno, "cannot create %s", path);
	folder->temporary_name = TAKE_PTR(temporary);
	folder->fd = open_child(folder, folder->temporary_name);
	return folder->fd < 0 ? fail(err, errno, "cannot create %s", path) : 0;
}

// Removes only the files that we write. Returns false if another file keeps the folder in place.
static bool remove_trace(const struct ctf_folder *folder, const char *name)
{
	AUTO_CLOSE int fd = open_child(folder, name);
	AUTO(strings_deinit) struct strings files = { 0 };
	if (fd >= 0)
		file_list(fd, ".", &files);
	FOR_EACH(file, files.items, files.count)
		if (is_own_file(*file))
			unlinkat(fd, *file, 0);
	return unlinkat(folder->parent_fd, name, AT_REMOVEDIR) == 0;
}

// The folder that is replaced passes on its mode and group, unless another user chose them.
static void set_access(const struct ctf_folder *folder)
{
	user_give_to_sudo(folder->fd);
	struct stat old;
	if (fstatat(folder->parent_fd, folder->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
	    S_ISDIR(old.st_mode) && user_is_trusted(old.st_uid) &&
	    fchown(folder->fd, (uid_t)-1, old.st_gid) == 0)
		fchmod(folder->fd, old.st_mode & 07777);
}

int ctf_folder_commit(struct ctf_folder *folder, struct failure *err)
{
	int result = check_replaceable(folder, err);
	if (result < 0)
		return result;
	int parent = folder->parent_fd;
	set_access(folder);
	file_sync_folder(folder->fd);
	// rename cannot replace a folder that has files, so the old one moves aside first.
	AUTO_FREE char *aside = random_sibling_name(folder->name, "old");
	bool replaces = renameat(parent, folder->name, parent, aside) == 0;
	if (renameat(parent, folder->temporary_name, parent, folder->name) < 0) {
		result = fail(err, errno, "cannot write %s", folder->path);
		if (replaces)
			renameat(parent, aside, parent, folder->name);
		return result;
	}
	file_sync_folder(parent);
	free(TAKE_PTR(folder->temporary_name));
	if (replaces && !remove_trace(folder, aside))
		log_warning("the hidden files that %s held are now in %s", folder->path, aside);
	return 0;
}

void ctf_folder_deinit(struct ctf_folder *folder)
{
	close_fd(&folder->fd);
	if (folder->temporary_name)
		remove_trace(folder, folder->temporary_name);
	close_fd(&folder->parent_fd);
	free(TAKE_PTR(folder->temporary_name));
	free(TAKE_PTR(folder->path));
}
