#include "producer/proc/file_walk.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"

static void close_folder(struct file_walk *walk)
{
	if (walk->folder)
		closedir(TAKE_PTR(walk->folder));
	free(TAKE_PTR(walk->folder_path));
}

void file_walk_deinit(struct file_walk *walk)
{
	close_folder(walk);
	strings_deinit(&walk->pending);
}

static bool open_next_folder(struct file_walk *walk, struct walk_entry *entry)
{
	while (walk->pending.count) {
		close_folder(walk);
		walk->folder_path = walk->pending.items[--walk->pending.count];
		// The device is checked before the folder is opened, since opening another mount
		// could trigger an automount or wait for a server.
		struct stat status;
		if (fstatat(AT_FDCWD, walk->folder_path, &status,
			    AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0 ||
		    status.st_dev != walk->device)
			continue;
		AUTO_CLOSE int fd =
			open(walk->folder_path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (fd < 0)
			continue;
		walk->folder = fdopendir(fd);
		if (!walk->folder)
			continue;
		take_fd(&fd); // closedir will close it
		*entry = (struct walk_entry){
			.inode = status.st_ino,
			.is_folder = true,
			.folder = walk->folder_path,
			.name = "",
		};
		return true;
	}
	return false;
}

static bool is_folder(const struct file_walk *walk, const struct dirent *file)
{
	struct stat status;
	if (file->d_type != DT_UNKNOWN)
		return file->d_type == DT_DIR;
	return fstatat(dirfd(walk->folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(status.st_mode);
}

bool file_walk_next(struct file_walk *walk, struct walk_entry *entry)
{
	for (const struct dirent *file; walk->folder && (file = readdir(walk->folder));) {
		if (text_equal(file->d_name, ".") || text_equal(file->d_name, ".."))
			continue;
		const char *folder = text_equal(walk->folder_path, "/") ? "" : walk->folder_path;
		if (is_folder(walk, file)) {
			strings_addf(&walk->pending, "%s/%s", folder, file->d_name);
			continue;
		}
		*entry = (struct walk_entry){
			.inode = file->d_ino,
			.folder = folder,
			.name = file->d_name,
		};
		return true;
	}
	return open_next_folder(walk, entry);
}

void file_walk_find_mounts(uint64_t device, struct strings *mount_points)
{
	// A line is "ID PARENT_ID MAJOR:MINOR ROOT MOUNT_POINT ...".
	enum {
		DEVICE = 2,
		MOUNT_POINT = 4
	};
	AUTO_FREE char *text = file_text(AT_FDCWD, "/proc/self/mountinfo");
	if (!text)
		return;
	for (char *cursor = text, *line; (line = text_next_line(&cursor));) {
		char *words[MOUNT_POINT + 1];
		if (text_split(line, words, ARRAY_SIZE(words)) < ARRAY_SIZE(words))
			continue;
		const char *colon = strchr(words[DEVICE], ':');
		if (!colon || text_leading_u64(words[DEVICE]) != major(device) ||
		    text_leading_u64(colon + 1) != minor(device))
			continue;
		text_unescape_octal(words[MOUNT_POINT]);
		if (!strings_contain(mount_points, words[MOUNT_POINT]))
			strings_add(mount_points, words[MOUNT_POINT]);
	}
}
