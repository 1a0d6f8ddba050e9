#include "output/folder_state.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "base/worker.h"
#include "output/file_name.h"
#include "trace_numbers.h"
#include "wire/reader.h"
#include "wire/writer.h"

enum {
	FORMAT_VERSION = 1
};

struct folder_state {
	uint64_t last_number;
	struct budget_day day;
	uint64_t own_spent_bytes;
};

static bool read_state(int folder_fd, const char *name, struct folder_state *state)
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

// The file is rewritten in place, which also works on a full disk. Returns 0 or a negative errno.
static int write_state(int folder_fd, const char *name, struct folder_state state)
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

static char *state_name(const struct trace_folder *folder)
{
	return xasprintf(".%s" FOLDER_STATE_SUFFIX, folder->session);
}

void folder_state_restore(struct trace_folder *folder, int folder_fd, const char *name)
{
	struct folder_state state;
	if (!WAIT_FOR(read_state(folder_fd, name, &state)))
		return;
	budget_restore(&folder->set->budget, &state.day);
	AUTO_FREE char *own_name = state_name(folder);
	if (!text_equal(name, own_name))
		return;
	folder->last_number = MAX(folder->last_number, state.last_number);
	if (state.day.number > folder->share.day ||
	    state.own_spent_bytes > folder->share.spent_bytes) {
		folder->share.day = state.day.number;
		folder->share.spent_bytes = state.own_spent_bytes;
	}
}

void folder_state_save(struct trace_folder *folder, bool is_last)
{
	struct budget *budget = &folder->set->budget;
	budget_update(budget);
	budget_spend(&folder->share, 0); // brings the share to the present day
	if (is_last)
		budget->recorded_bytes = budget->day.spent_bytes;
	struct folder_state state = { folder->last_number, budget->day, folder->share.spent_bytes };
	state.day.spent_bytes = MAX(state.day.spent_bytes, budget->recorded_bytes);
	if (!state.last_number)
		return;
	AUTO_CLOSE int folder_fd = folder_access_open(folder->path, &(struct failure){ 0 });
	AUTO_FREE char *name = state_name(folder);
	WAIT_FOR(write_state(folder_fd, name, state));
}

void folder_state_charge(struct trace_folder *folder, int64_t bytes)
{
	if (budget_spend(&folder->share, bytes))
		folder_state_save(folder, false);
}
