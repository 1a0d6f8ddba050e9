#include "producer/ftrace/symbol_cache.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/system.h"
#include "base/worker.h"
#include "ftrace/control/journal.h"

#define NAME "kallsyms"
#define NEW_NAME NAME ".new"
#define LOCK_NAME NAME ".lock"

enum {
	FIRST_BYTES = 2048,
	MEMORY_PARTS = 64, // the file may take one of so many
	MAX_WAIT_S = 10,   // for the holder of the lock, which may have been stopped
	POLL_MS = 5,
};

// With the list's first lines in the key, the cache serves only those to whom the kernel shows the
// same addresses.
void symbol_cache_make_key(uint64_t newest_module, uint64_t module_count, struct buffer *key)
{
	uint64_t level = 0;
	file_number(AT_FDCWD, &level, KPTR_RESTRICT);
	AUTO_FREE char *boot_id = system_boot_id();
	if (geteuid() || level == 2 || !boot_id)
		return;
	AUTO_CLOSE int fd = kallsyms_open_running(&(struct failure){ 0 });
	char first[FIRST_BYTES];
	ssize_t size = fd < 0 ? -1 : read(fd, first, sizeof(first));
	if (size > 0)
		buffer_printf(key, "%s %" PRIu64 " %" PRIu64 "\n%.*s", boot_id, newest_module,
			      module_count, (int)size, first);
}

// Only a folder in memory will do: the addresses are secret, and flash wears.
static int open_folder(bool may_create)
{
	AUTO_CLOSE int fd = journal_open_folder(may_create, &(struct failure){ 0 });
	struct statfs system;
	if (fd < 0 || fstatfs(fd, &system) < 0 ||
	    ((uint32_t)system.f_type != TMPFS_MAGIC && (uint32_t)system.f_type != RAMFS_MAGIC))
		return -1;
	return take_fd(&fd);
}

struct kallsyms *symbol_cache_load(struct span key)
{
	AUTO_CLOSE int folder = key.size ? open_folder(false) : -1;
	AUTO_CLOSE int fd =
		folder < 0 ? -1
			   : openat(folder, NAME, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
	return fd < 0 ? NULL : kallsyms_map_saved(fd, key);
}

// The lock is on a file that no other user can open. Those who wait ask for it as a shared one: if
// no cache comes of the wait, they all read the kernel's list at once, and not one after another.
int symbol_cache_lock_or_wait(struct span key)
{
	AUTO_CLOSE int folder = key.size ? open_folder(true) : -1;
	AUTO_CLOSE int lock = folder < 0 ? -1
					 : openat(folder, LOCK_NAME,
						  O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (lock < 0 || !fd_lock_is_refused(lock, LOCK_EX))
		return take_fd(&lock);
	uint64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + MAX_WAIT_S * NS_PER_S;
	while (fd_lock_is_refused(lock, LOCK_SH) && clock_ns(CLOCK_MONOTONIC) < deadline_ns &&
	       !worker_is_cancelled())
		WAIT_FOR(poll(NULL, 0, POLL_MS));
	return -1;
}

void symbol_cache_store(struct span key, const struct kallsyms *symbols)
{
	bool fits = kallsyms_bytes(symbols) <= system_memory_bytes() / MEMORY_PARTS;
	AUTO_CLOSE int folder = fits ? open_folder(false) : -1;
	if (folder < 0)
		return;
	unlinkat(folder, NEW_NAME, 0); // which a killed writer may have left
	AUTO_CLOSE int fd = openat(folder, NEW_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || kallsyms_save(symbols, key, fd) < 0 ||
	    renameat(folder, NEW_NAME, folder, NAME) < 0)
		unlinkat(folder, NEW_NAME, 0);
}

void symbol_cache_remove(void)
{
	AUTO_CLOSE int folder = open_folder(false);
	if (folder >= 0)
		unlinkat(folder, NAME, 0);
}
