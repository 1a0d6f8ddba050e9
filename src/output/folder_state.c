#include "output/folder_state.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "output/folder_access.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	FORMAT_VERSION = 1
};

bool folder_state_read(int folder_fd, const char *name, struct folder_state *state)
{
	AUTO_CLOSE int fd = folder_access_open_own(folder_fd, name, O_RDONLY);
	uint8_t bytes[512];
	ssize_t size = fd < 0 ? 0 : read(fd, bytes, sizeof(bytes));
	struct span message = { bytes, (size_t)MAX(size, 0) };
#define GET(name) wire_get_uint(message, FOLDER_STATE_##name)
	*state = (struct folder_state){ GET(LAST_NUMBER),
					{ GET(DAY), GET(DAY_AGE_S), GET(DAY_START_S),
					  GET(SPENT_BYTES) },
					GET(OWN_SPENT_BYTES) };
	return GET(VERSION) && wire_is_whole(message);
#undef GET
}

int folder_state_write(int folder_fd, const char *name, struct folder_state state)
{
	const uint64_t fields[] = {
		[FOLDER_STATE_VERSION] = FORMAT_VERSION,
		[FOLDER_STATE_LAST_NUMBER] = state.last_number,
		[FOLDER_STATE_DAY] = state.day.number,
		[FOLDER_STATE_DAY_AGE_S] = state.day.age_s,
		[FOLDER_STATE_DAY_START_S] = state.day.start_s,
		[FOLDER_STATE_SPENT_BYTES] = state.day.spent_bytes,
		[FOLDER_STATE_OWN_SPENT_BYTES] = state.own_spent_bytes,
	};
	AUTO(buffer_deinit) struct buffer bytes = { 0 };
	for (uint32_t number = 1; number < ARRAY_SIZE(fields); number++)
		wire_fixed(&bytes, number, fields[number], sizeof(*fields));

	AUTO_CLOSE int fd = folder_access_open_own(folder_fd, name, O_WRONLY);
	bool is_new = fd < 0;
	if (is_new) {
		unlinkat(folder_fd, name, 0);
		fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
	int result = fd < 0 ? -errno : fd_write_all(fd, bytes.data, bytes.size);
	if (result == 0 && (ftruncate(fd, (off_t)bytes.size) < 0 || fdatasync(fd) < 0))
		result = -errno;
	if (is_new)
		file_sync_folder(folder_fd);
	return result;
}
