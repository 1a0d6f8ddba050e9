#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/file.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/text.h"

enum {
	READ_STEP = 4096
};

int fd_read_all(int fd, struct buffer *out)
{
	out->size = 0;
	while (out->size <= FILE_MAX_SIZE) {
		uint8_t *end = buffer_reserve(out, READ_STEP);
		ssize_t size = read(fd, end, out->capacity - out->size);
		if (size == 0)
			return 0;
		if (size < 0 && errno != EINTR)
			return -errno;
		out->size += (size_t)MAX(size, 0);
	}
	return -EFBIG;
}

int file_read(int dir_fd, const char *path, struct buffer *out)
{
	out->size = 0;
	// Without O_NONBLOCK, a FIFO in a capture folder would block the open for ever.
	AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 ? -errno : fd_read_all(fd, out);
}

void file_sync_folder(int dir_fd)
{
	AUTO_CLOSE int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0)
		fsync(fd);
}

PRINTF_LIKE(2, 0) static char *read_text(int dir_fd, const char *path_format, va_list args)
{
	struct buffer path = { 0 }, contents = { 0 };
	buffer_vprintf(&path, path_format, args);
	int result = file_read(dir_fd, buffer_text(&path), &contents);
	buffer_deinit(&path);
	if (result == 0)
		return buffer_text(&contents);
	buffer_deinit(&contents);
	errno = -result;
	return NULL;
}

char *file_text(int dir_fd, const char *path_format, ...)
{
	va_list args;
	va_start(args, path_format);
	char *text = read_text(dir_fd, path_format, args);
	va_end(args);
	return text;
}

bool file_number(int dir_fd, uint64_t *value, const char *path_format, ...)
{
	va_list args;
	va_start(args, path_format);
	AUTO_FREE char *text = read_text(dir_fd, path_format, args);
	va_end(args);
	if (!text || !strspn(text, TEXT_DIGITS))
		return false;
	*value = text_leading_u64(text);
	return true;
}

int file_write(int dir_fd, const char *path, int mode, const char *text)
{
	AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC | mode);
	return fd < 0 ? -errno : fd_write_all(fd, text, strlen(text));
}

int fd_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, (const char *)data + done, size - done);
		if (written == 0)
			return -EIO;
		if (written < 0 && errno != EINTR)
			return -errno;
		done += (size_t)MAX(written, 0);
	}
	return 0;
}

size_t file_read_at(int fd, uint64_t offset, size_t size, struct buffer *out)
{
	uint8_t *to = buffer_reserve(out, size);
	size_t done = 0;
	while (done < size && offset <= (uint64_t)INT64_MAX - size) {
		ssize_t got = pread(fd, to + done, size - done, (off_t)(offset + done));
		if (got == 0 || (got < 0 && errno != EINTR))
			break;
		done += (size_t)MAX(got, 0);
	}
	out->size += done;
	return done;
}

bool fd_lock_is_refused(int fd, int kind)
{
	return flock(fd, kind | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

bool file_exists(int dir_fd, const char *path)
{
	return faccessat(dir_fd, path, F_OK, 0) == 0;
}

static int list_folder(int dir_fd, const char *path, bool with_hidden, struct strings *out)
{
	AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	DIR *folder = fdopendir(fd);
	if (!folder)
		return -errno;
	take_fd(&fd); // closedir closes it
	for (const struct dirent *entry; (entry = readdir(folder));)
		if (entry->d_name[0] != '.' || (with_hidden && strcmp(entry->d_name, ".") != 0 &&
						strcmp(entry->d_name, "..") != 0))
			strings_add(out, entry->d_name);
	closedir(folder);
	strings_sort(out);
	return 0;
}

int file_list(int dir_fd, const char *path, struct strings *out)
{
	return list_folder(dir_fd, path, false, out);
}

int file_list_all(int dir_fd, const char *path, struct strings *out)
{
	return list_folder(dir_fd, path, true, out);
}

struct numbers file_list_numbered(int dir_fd, const char *path, const char *prefix)
{
	struct numbers list = { 0 };
	AUTO(strings_deinit) struct strings names = { 0 };
	list_folder(dir_fd, path, true, &names);
	FOR_EACH(name, names.items, names.count) {
		const char *digits = text_after(*name, prefix);
		uint64_t number;
		if (digits && text_to_u64(digits, &number) && number <= UINT32_MAX)
			*APPEND(list.items, list.count) = (uint32_t)number;
	}
	numbers_sort(&list);
	return list;
}
