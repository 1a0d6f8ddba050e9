#include "producer/proc/process_tree.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/procfs.h"
#include "base/text.h"
#include "trace_numbers.h"
#include "wire/writer.h"

// At this limit all threads are forgotten, and are described again as they turn up. That also
// corrects the ids that have been reused.
enum {
	MAX_KNOWN_THREADS = 65536
};

// In a value of `known`, above the pid.
#define IS_STALE (UINT64_C(1) << 32)

uint32_t process_tree_process_of(const struct process_tree *tree, uint32_t tid)
{
	return (uint32_t)map_get(&tree->known, tid);
}

void process_tree_mark_stale(struct process_tree *tree, uint32_t tid)
{
	uint64_t pid = map_get(&tree->known, tid);
	if (pid)
		map_set(&tree->known, tid, pid | IS_STALE);
}

static bool is_current(const struct process_tree *tree, uint32_t tid)
{
	uint64_t pid = map_get(&tree->known, tid);
	return pid && !(pid & IS_STALE);
}

void process_tree_deinit(struct process_tree *tree)
{
	map_deinit(&tree->known);
	buffer_deinit(&tree->entries);
}

static uint32_t status_number(const char *status, const char *key)
{
	return (uint32_t)text_leading_u64(text_value_of(status, key));
}

static void write_name(struct buffer *out, uint32_t number, const char *status)
{
	const char *name = text_value_of(status, "Name");
	if (name)
		wire_bytes(out, number, name, strcspn(name, "\n"));
}

// Writes a thread's ids in nested pid namespaces, and returns true if it has any. The line is
// "NSpid:\tOUTER\tINNER...", and the outermost id is left out.
static bool write_inner_ids(struct buffer *out, uint32_t number, const char *status)
{
	const char *cursor = text_value_of(status, "NSpid");
	if (!cursor)
		return false;
	bool has_any = false;
	cursor += strspn(cursor, TEXT_DIGITS);
	while (*cursor == '\t') {
		cursor++;
		wire_uint(out, number, text_leading_u64(cursor));
		cursor += strspn(cursor, TEXT_DIGITS);
		has_any = true;
	}
	return has_any;
}

// `status` is the text of the thread's status file. If it is NULL, only the two ids are written.
static void write_thread(struct process_tree *tree, uint32_t tid, uint32_t pid, const char *status)
{
	struct buffer *out = &tree->entries;
	size_t thread = wire_begin(out, PROCESS_TREE_THREADS);
	wire_uint(out, PROCESS_TREE_THREAD_TID, tid);
	wire_uint(out, PROCESS_TREE_THREAD_TGID, pid);
	if (status)
		write_inner_ids(out, PROCESS_TREE_THREAD_NSTID, status);
	if (status && tree->config->record_thread_names)
		write_name(out, PROCESS_TREE_THREAD_NAME, status);
	wire_end(out, thread);
	map_set(&tree->known, tid, pid);
}

// A kernel thread or a zombie has no command line, and gets its name instead.
static void write_command_line(struct buffer *out, uint32_t pid, const char *status)
{
	AUTO_FREE char *path = xasprintf("/proc/%" PRIu32 "/cmdline", pid);
	AUTO(buffer_deinit) struct buffer line = { 0 };
	if (file_read(AT_FDCWD, path, &line) < 0 || !line.size) {
		write_name(out, PROCESS_TREE_PROCESS_CMDLINE, status);
		wire_uint(out, PROCESS_TREE_PROCESS_CMDLINE_IS_COMM, true);
		return;
	}
	const char *word = buffer_text(&line);
	const char *end = word + line.size;
	for (; word < end; word += strlen(word) + 1)
		if (*word) // a program that rewrites its title pads it with NULs
			wire_string(out, PROCESS_TREE_PROCESS_CMDLINE, word);
}

// True if the process is in a nested pid namespace.
static bool write_process(struct process_tree *tree, uint32_t pid, const char *status)
{
	struct buffer *out = &tree->entries;
	size_t process = wire_begin(out, PROCESS_TREE_PROCESSES);
	wire_uint(out, PROCESS_TREE_PROCESS_PID, pid);
	wire_uint(out, PROCESS_TREE_PROCESS_PPID, status_number(status, "PPid"));
	wire_int(out, PROCESS_TREE_PROCESS_UID, (int32_t)status_number(status, "Uid"));
	bool nested = write_inner_ids(out, PROCESS_TREE_PROCESS_NSPID, status);
	write_command_line(out, pid, status);
	struct process_times times;
	if (tree->config->record_process_age && procfs_times(pid, &times))
		wire_uint(out, PROCESS_TREE_PROCESS_PROCESS_START_FROM_BOOT,
			  times.start_ns - clock_namespace_offset(CLOCK_BOOTTIME));
	if (text_value_of(status, "Kthread"))
		wire_uint(out, PROCESS_TREE_PROCESS_IS_KTHREAD, status_number(status, "Kthread"));
	wire_end(out, process);

	if (!tree->config->skip_main_thread_message)
		write_thread(tree, pid, pid, status);
	map_set(&tree->known, pid, pid);
	return nested;
}

void process_tree_add(struct process_tree *tree, uint32_t tid)
{
	if (!tid || is_current(tree, tid))
		return;
	AUTO_FREE char *status = procfs_text(tid, "status");
	uint32_t pid = status ? status_number(status, "Tgid") : 0;
	if (!pid)
		return;
	if (tree->known.count >= MAX_KNOWN_THREADS)
		map_clear(&tree->known);
	if (pid == tid) {
		write_process(tree, pid, status);
		return;
	}
	if (!is_current(tree, pid)) {
		AUTO_FREE char *main_status = procfs_text(pid, "status");
		if (main_status)
			write_process(tree, pid, main_status);
	}
	write_thread(tree, tid, pid, status);
}

void process_tree_add_whole(struct process_tree *tree, uint32_t pid)
{
	AUTO_FREE char *status = procfs_text(pid, "status");
	if (!status || status_number(status, "Tgid") != pid)
		return;
	bool nested = write_process(tree, pid, status);
	// A thread's status file is read only for its name or its inner ids.
	bool needs_status = nested || tree->config->record_thread_names;
	AUTO_FREE char *folder = xasprintf("/proc/%" PRIu32 "/task", pid);
	AUTO(numbers_deinit) struct numbers threads = file_list_numbered(AT_FDCWD, folder, "");
	FOR_EACH(tid, threads.items, threads.count) {
		if (*tid == pid)
			continue;
		AUTO_FREE char *thread_status = needs_status ? procfs_text(*tid, "status") : NULL;
		write_thread(tree, *tid, pid, thread_status);
	}
}
