// The sampled processes: the code that each has mapped, and the names of its threads. They begin as
// /proc has them, and then follow the kernel's records, so a process is known even if it has gone
// by the time that its samples are read.
#pragma once

#include "base/file.h"
#include "base/range_map.h"
#include "perf/process_events.h"
#include "stacks/code_files.h"

enum {
	THREAD_NAME_SIZE = 16
};

struct sampled_thread {
	char name[THREAD_NAME_SIZE];
	// The sample_writer's generation in which the name was written; 0 after a change of name.
	uint64_t written_in;
};

struct process {
	uint32_t pid, parent_pid;
	struct range_map code; // to struct code_mapping
	struct map threads;    // by tid, to struct sampled_thread
	char *program;	       // the path of the first mapping after its exec, or NULL
	// No sample since its exec has been in the new program, so a sample's registers may still
	// be those of the old one.
	bool is_in_exec;
	uint8_t scope; // for scope.c; 0 at first, and after an exec

	uint8_t exit_stage; // 0 until its main thread exits
	uint64_t read_ns;   // when its mappings last came from /proc
	struct jit_names *jit;
	uint64_t jit_read_ns;
};

// Set up `files`, and zero the rest.
struct processes {
	struct code_files files;
	struct map by_pid;
	struct numbers ending;	    // the pids of those whose main thread has exited
	uint64_t missed_ns;	    // when records were last lost, by files.now_ns
	bool may_have_missed_exits; // since the last sweep
};

void processes_deinit(struct processes *all);

// Adds the process from /proc if it is new.
struct process *processes_get(struct processes *all, uint32_t pid);
// The same, and reads the name of its main thread. A thread of the kernel is not added.
void processes_add_if_it_has_code(struct processes *all, uint32_t pid);
// Adds the thread from /proc if it is new. Its name is empty if it is not known.
struct sampled_thread *process_thread(struct process *process, uint32_t tid);

// Records must come in the order of their times. `wall_ns` is that time on CLOCK_REALTIME.
void processes_follow(struct processes *all, enum process_event_kind kind,
		      const struct process_event *event, uint64_t wall_ns);
// Forgets the processes that had gone by the call before this one. Call it between passes.
void processes_sweep(struct processes *all);

// An address in a process, as a file knows it.
struct code_place {
	struct code_file *file;
	uint64_t address;
	struct code_site site;
};

// False if the process has no code at that address. `is_return` is as for code_file_recall.
bool process_find_code(struct processes *all, struct process *process, uint64_t address,
		       bool is_return, struct code_place *out);
