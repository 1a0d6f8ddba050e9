#include "stacks/jit_names.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/procfs.h"
#include "base/span.h"
#include "base/text.h"

enum {
	READ_SIZE = 64 << 10,
	MAX_RANGES = 1 << 18,
};

struct jit_names {
	int fd;
	size_t read_size;
	struct buffer line;	 // that has no end yet
	struct buffer texts;	 // each with its NUL
	struct range_map ranges; // to offsets into `texts`
};

struct jit_names *jit_names_create(int fd)
{
	struct jit_names *names = xcalloc(1, sizeof(*names));
	names->fd = fd;
	return names;
}

// The last number of a line in /proc/PID/status. For NSpid, that is the id which the process sees.
static uint64_t last_number(const char *status, const char *key, uint64_t if_absent)
{
	const char *value = text_value_of(status, key);
	if (!value)
		return if_absent;
	const char *last = strchrnul(value, '\n');
	while (last > value && strchr(TEXT_DIGITS, last[-1]))
		last--;
	return text_leading_u64(last);
}

// Opens the map of `id` in the /tmp of the process `viewer`, whose /proc/PID/status is given.
static struct jit_names *open_map(uint32_t viewer, const char *status, uint64_t id,
				  uint64_t oldest_ns)
{
	AUTO_FREE char *path =
		xasprintf("/proc/%" PRIu32 "/root/tmp/perf-%" PRIu64 ".map", viewer, id);
	struct stat file;
	if (lstat(path, &file) < 0 || !S_ISREG(file.st_mode)) // opening a device can do harm
		return NULL;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) || file.st_nlink > 1 ||
	    (file.st_uid && file.st_uid != last_number(status, "Uid", 0)) ||
	    (uint64_t)file.st_mtime + 1 < oldest_ns / NS_PER_S)
		return NULL;
	return jit_names_create(take_fd(&fd));
}

struct jit_names *jit_names_open(uint32_t pid)
{
	AUTO_FREE char *status = procfs_text(pid, "status");
	struct process_times times;
	if (!status || !procfs_times(pid, &times))
		return NULL;
	return open_map(pid, status, last_number(status, "NSpid", pid),
			clock_ns(CLOCK_REALTIME) - (clock_ns(CLOCK_BOOTTIME) - times.start_ns));
}

struct jit_names *jit_names_open_of_exited(uint32_t pid, uint32_t ancestor, uint64_t mapped_ns)
{
	AUTO_FREE char *status = procfs_text(ancestor, "status");
	// In another pid namespace, the file is named by an id that can no longer be found out.
	if (!status || last_number(status, "NSpid", ancestor) != ancestor)
		return NULL;
	return open_map(ancestor, status, pid, mapped_ns);
}

void jit_names_destroy(struct jit_names *names)
{
	if (!names)
		return;
	close(names->fd);
	buffer_deinit(&names->line);
	buffer_deinit(&names->texts);
	range_map_clear(&names->ranges);
	free(names);
}

static void add_line(struct jit_names *names, char *line)
{
	uint64_t start = strtoull(line, &line, 16), size = strtoull(line, &line, 16);
	if (*line != ' ' || names->ranges.count >= MAX_RANGES)
		return;
	const char *name = text_trim(line);
	range_map_set(&names->ranges, (struct range){ start, start + size, names->texts.size });
	buffer_append(&names->texts, name, strnlen(name, JIT_MAX_NAME));
	buffer_append(&names->texts, "", 1);
}

void jit_names_update(struct jit_names *names)
{
	struct buffer *line = &names->line;
	for (ssize_t size;
	     names->read_size < JIT_MAX_BYTES &&
	     (size = read(names->fd, buffer_reserve(line, READ_SIZE), READ_SIZE)) > 0;) {
		names->read_size += (size_t)size;
		line->size += (size_t)size;
		size_t start = 0;
		for (uint8_t *end; (end = memchr(line->data + start, '\n', line->size - start));) {
			*end = '\0';
			add_line(names, (char *)line->data + start);
			start = (size_t)(end - line->data) + 1;
		}
		buffer_consume(line, start);
		line->size =
			MIN(line->size, 2 * (size_t)JIT_MAX_NAME); // the rest is not kept anyway
	}
}

const char *jit_names_at(const struct jit_names *names, uint64_t address)
{
	const struct range *range = range_map_find(&names->ranges, address);
	return range ? (const char *)names->texts.data + range->value : NULL;
}
