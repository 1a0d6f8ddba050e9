#include "stacks/processes.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/procfs.h"
#include "base/text.h"
#include "stacks/jit_names.h"

enum {
	// Of one process.
	MAX_MAPPINGS = 1 << 16,
	MAX_THREADS = 1 << 16,
	MAX_ANCESTORS = 8,
};

// A process outlives its exit, since samples of it may still be in a ring.
//
//   RUNNING --exit record--> MAIN_THREAD_EXITED --sweep: no such pid--> GONE --sweep--> freed
enum exit_stage {
	RUNNING,
	MAIN_THREAD_EXITED,
	GONE
};

// Shared by a process and those that it forks.
struct code_mapping {
	unsigned users;
	struct mapping mapping; // owns its path
	uint64_t wall_ns;	// when it was made, or seen in /proc
	struct code_file *file; // NULL until a sample needs it
	uint64_t bias;		// an address in the process less that in the file
};

static struct code_mapping *mapping_of(uintptr_t value)
{
	return (struct code_mapping *)value; // NOLINT(performance-no-int-to-ptr)
}

static void count_mapping_use(uintptr_t value, int change)
{
	struct code_mapping *code = mapping_of(value);
	code->users += (unsigned)change;
	if (code->users)
		return;
	if (code->file)
		code_file_release(code->file);
	free((char *)code->mapping.path);
	free(code);
}

static void add_mapping(struct process *process, const struct mapping *mapping, uint64_t wall_ns)
{
	if (process->code.count >= MAX_MAPPINGS || mapping->start + mapping->size <= mapping->start)
		return;
	struct code_mapping *code = xmalloc(sizeof(*code));
	*code = (struct code_mapping){ .mapping = *mapping, .wall_ns = wall_ns };
	code->mapping.path = xstrdup(mapping->path);
	range_map_set(
		&process->code,
		(struct range){ mapping->start, mapping->start + mapping->size, (uintptr_t)code });
}

static bool on_existing_mapping(void *process, const struct mapping *mapping)
{
	add_mapping(process, mapping, clock_ns(CLOCK_REALTIME));
	return true;
}

static void read_mappings(const struct processes *all, struct process *process)
{
	process->read_ns = all->files.now_ns;
	mappings_visit_code(process->pid, on_existing_mapping, process);
}

static void forget_threads(struct process *process)
{
	FOR_EACH(slot, process->threads.slots, process->threads.capacity)
		if (slot->value)
			free(map_get_pointer(&process->threads, slot->key));
	map_deinit(&process->threads);
}

static void forget_program(struct process *process)
{
	range_map_clear(&process->code);
	forget_threads(process);
	free(TAKE_PTR(process->program));
	jit_names_destroy(TAKE_PTR(process->jit));
	process->scope = 0;
}

static void destroy_process(struct process *process)
{
	if (process)
		forget_program(process);
	free(process);
}

void processes_deinit(struct processes *all)
{
	FOR_EACH(slot, all->by_pid.slots, all->by_pid.capacity)
		if (slot->value)
			destroy_process(map_get_pointer(&all->by_pid, slot->key));
	map_deinit(&all->by_pid);
	numbers_deinit(&all->ending);
	code_files_deinit(&all->files);
}

static struct process *add_process(struct processes *all, uint32_t pid)
{
	destroy_process(map_get_pointer(&all->by_pid, pid));
	struct process *process = xmalloc(sizeof(*process));
	*process = (struct process){ .pid = pid, .code.count_use = count_mapping_use };
	map_set(&all->by_pid, pid, (uintptr_t)process);
	return process;
}

static void note_exit(struct processes *all, struct process *process)
{
	if (process->pid && process->exit_stage == RUNNING) {
		process->exit_stage = MAIN_THREAD_EXITED;
		*APPEND(all->ending.items, all->ending.count) = process->pid;
	}
}

static bool exists(uint32_t pid)
{
	return kill((pid_t)pid, 0) == 0 || errno != ESRCH;
}

struct process *processes_get(struct processes *all, uint32_t pid)
{
	struct process *process = map_get_pointer(&all->by_pid, pid);
	if (process)
		return process;
	process = add_process(all, pid);
	read_mappings(all, process);
	if (!process->code.count && !exists(pid))
		note_exit(all, process);
	return process;
}

static struct sampled_thread *name_thread(struct process *process, uint32_t tid, const char *name)
{
	struct sampled_thread named = { 0 }, *thread = map_get_pointer(&process->threads, tid);
	snprintf(named.name, sizeof(named.name), "%s", name);
	if (!thread) {
		if (process->threads.count == MAX_THREADS)
			forget_threads(process);
		thread = xmalloc(sizeof(*thread));
		map_set(&process->threads, tid, (uintptr_t)thread);
	}
	*thread = named;
	return thread;
}

struct sampled_thread *process_thread(struct process *process, uint32_t tid)
{
	struct sampled_thread *thread = map_get_pointer(&process->threads, tid);
	if (thread)
		return thread;
	AUTO_FREE char *name = procfs_text(tid, "comm");
	if (name && *name)
		name[strlen(name) - 1] = '\0';
	return name_thread(process, tid, or_empty(name));
}

void processes_add_if_it_has_code(struct processes *all, uint32_t pid)
{
	struct process *process = processes_get(all, pid);
	if (process->code.count) {
		process_thread(process, pid);
	} else {
		map_remove(&all->by_pid, pid);
		destroy_process(process);
	}
}

static void follow_fork(struct processes *all, const struct process_event *event)
{
	struct process *parent = processes_get(all, event->parent_pid);
	struct process *child = add_process(all, event->pid);
	child->parent_pid = parent->pid;
	child->read_ns = parent->read_ns;
	child->program = parent->program ? xstrdup(parent->program) : NULL;
	FOR_EACH(range, parent->code.items, parent->code.count)
		range_map_set(&child->code, *range);
	name_thread(child, event->tid, process_thread(parent, event->parent_tid)->name);
}

void processes_follow(struct processes *all, enum process_event_kind kind,
		      const struct process_event *event, uint64_t wall_ns)
{
	if (kind == PROCESS_EVENT_LOST) {
		all->missed_ns = all->files.now_ns;
		all->may_have_missed_exits = true;
	}
	if (kind == PROCESS_EVENT_LOST || kind == PROCESS_EVENT_OTHER || !event->pid)
		return;
	if (kind == PROCESS_EVENT_FORK) {
		follow_fork(all, event);
		return;
	}
	struct process *process = processes_get(all, event->pid);
	switch (kind) {
	case PROCESS_EVENT_EXEC:
		forget_program(process);
		process->is_in_exec = true;
		// fall through
	case PROCESS_EVENT_RENAME:
		name_thread(process, event->tid, event->name);
		break;
	case PROCESS_EVENT_NEW_THREAD:
		name_thread(process, event->tid, process_thread(process, event->parent_tid)->name);
		break;
	case PROCESS_EVENT_EXIT:
		if (event->tid == event->pid) {
			note_exit(all, process);
		} else {
			free(map_get_pointer(&process->threads, event->tid));
			map_remove(&process->threads, event->tid);
		}
		break;
	default:
		if (process->is_in_exec && !process->program && kind == PROCESS_EVENT_MAP)
			process->program = xstrdup(event->mapping.path);
		add_mapping(process, &event->mapping, wall_ns);
	}
}

void processes_sweep(struct processes *all)
{
	if (all->may_have_missed_exits) {
		all->may_have_missed_exits = false;
		FOR_EACH(slot, all->by_pid.slots, all->by_pid.capacity)
			if (slot->value && !exists((uint32_t)slot->key))
				note_exit(all, map_get_pointer(&all->by_pid, slot->key));
	}
	size_t kept = 0;
	FOR_EACH(pid, all->ending.items, all->ending.count) {
		struct process *process = map_get_pointer(&all->by_pid, *pid);
		if (!process || process->exit_stage == RUNNING) // its id has been used again
			continue;
		if (process->exit_stage == GONE) {
			map_remove(&all->by_pid, *pid);
			destroy_process(process);
			continue;
		}
		if (!exists(*pid))
			process->exit_stage = GONE;
		all->ending.items[kept++] = *pid;
	}
	all->ending.count = kept;
}

// A file that has been changed since it was mapped may hold another program.
static bool is_mapped_file(const struct code_mapping *code, const char *where)
{
	struct stat status;
	return stat(where, &status) == 0 && status.st_ino == code->mapping.inode &&
	       (uint64_t)status.st_ctim.tv_sec * NS_PER_S + (uint64_t)status.st_ctim.tv_nsec <=
		       code->wall_ns;
}

// A path by which the file can be opened, for the caller to free, or NULL. If a process in a
// container has gone, the file is looked for under the roots of its ancestors.
static char *locate(const struct processes *all, const struct process *process,
		    const struct code_mapping *code)
{
	const struct mapping *mapping = &code->mapping;
	if (!mapping_has_file(mapping))
		return NULL;
	AUTO_FREE char *own =
		xasprintf("/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, process->pid,
			  mapping->start, mapping->start + mapping->size);
	if (is_mapped_file(code, mapping->path))
		return xstrdup(mapping->path);
	for (int i = 0; process && i < MAX_ANCESTORS; i++) {
		AUTO_FREE char *path =
			xasprintf("/proc/%" PRIu32 "/root%s", process->pid, mapping->path);
		if (is_mapped_file(code, path))
			return TAKE_PTR(path);
		process = map_get_pointer(&all->by_pid, process->parent_pid);
	}
	// While the process still has the mapping, this is its very file, even if that is deleted.
	struct stat status;
	return stat(own, &status) == 0 && status.st_ino == mapping->inode ? TAKE_PTR(own) : NULL;
}

static void open_file(struct processes *all, const struct process *process,
		      struct code_mapping *code)
{
	const struct mapping *mapping = &code->mapping;
	AUTO_FREE char *where = locate(all, process, code);
	bool has_name = mapping_has_file(mapping) || *mapping->path == '[';
	// A 32-bit program on a 64-bit kernel has another vDSO, which lies below 4 GiB.
	bool has_our_word_size = sizeof(long) == 4 || mapping->start > UINT32_MAX;
	if (text_equal(mapping->path, "[vdso]") && has_our_word_size)
		code->file = code_files_open_vdso(&all->files);
	else
		code->file =
			code_files_open(&all->files, where, has_name ? mapping->path : "[anon]");
	uint64_t offset = mapping_has_file(mapping) ? mapping->offset : 0;
	code->bias = elf_load_bias(code->file->code, code->file->code_count, mapping->start,
				   mapping->size, offset);
}

// False for a zombie too.
static bool has_root(uint32_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%" PRIu32 "/root", pid);
	return access(path, F_OK) == 0;
}

// A short program has exited by the time that its samples are read, but has left its map behind.
static struct jit_names *open_jit_names(const struct processes *all, const struct process *process,
					const struct code_mapping *code)
{
	struct jit_names *names = jit_names_open(process->pid);
	if (names || has_root(process->pid))
		return names;
	const struct process *ancestor = process;
	for (int i = 0; i < MAX_ANCESTORS; i++) {
		ancestor = map_get_pointer(&all->by_pid, ancestor->parent_pid);
		if (!ancestor)
			break;
		if (has_root(ancestor->pid))
			return jit_names_open_of_exited(process->pid, ancestor->pid, code->wall_ns);
	}
	return jit_names_open_of_exited(process->pid, (uint32_t)getpid(), code->wall_ns);
}

static const char *name_of_generated(const struct processes *all, struct process *process,
				     const struct code_mapping *code, uint64_t address)
{
	if (process->jit_read_ns != all->files.now_ns) {
		process->jit_read_ns = all->files.now_ns;
		if (!process->jit)
			process->jit = open_jit_names(all, process, code);
		if (process->jit)
			jit_names_update(process->jit);
	}
	return process->jit ? jit_names_at(process->jit, address) : NULL;
}

bool process_find_code(struct processes *all, struct process *process, uint64_t address,
		       bool is_return, struct code_place *out)
{
	if (process->read_ns < all->missed_ns)
		read_mappings(all, process);
	const struct range *range = range_map_find(&process->code, address);
	if (!range)
		return false;
	struct code_mapping *code = mapping_of(range->value);
	if (!code->file)
		open_file(all, process, code);
	*out = (struct code_place){ .file = code->file, .address = address - code->bias };
	if (!code_file_recall(&all->files, code->file, out->address, is_return, &out->site)) {
		AUTO_FREE char *where = locate(all, process, code);
		out->site = code_file_read(&all->files, code->file, where, out->address, is_return);
	}
	if (!code->file->code_count)
		out->site.name = name_of_generated(all, process, code, address);
	return true;
}
