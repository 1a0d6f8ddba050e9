// Gives each thread and process the uuid of its track, which is the one that Perfetto's SDK would
// give it. For that it keeps each thread's process, and each process's start.
#pragma once

#include <stdbool.h>

#include "base/map.h"

// Set the first member and zero the rest.
struct task_uuids {
	bool has_foreign_pids;	  // the ids are not those of our /proc, which thus must not be read
	struct map processes;	  // from a tid to its pid
	struct map starts;	  // from a pid to its start in clock ticks, plus 1
	struct map thread_uuids;  // by tid
	struct map process_uuids; // by pid
};

void task_uuids_deinit(struct task_uuids *tasks);

// The uuid of a thread, or with a tid of 0 that of the process.
uint64_t task_uuids_of(struct task_uuids *tasks, uint32_t pid, uint32_t tid);

// A thread whose process has not been set is looked up in /proc.
void task_uuids_set_process(struct task_uuids *tasks, uint32_t tid, uint32_t pid);
uint32_t task_uuids_process_of(struct task_uuids *tasks, uint32_t tid);

// /proc no longer says when a process started once that has gone. So the first function notes the
// processes that exist now, and the second one that is made at that time on the boot clock.
void task_uuids_learn_starts(struct task_uuids *tasks);
void task_uuids_set_start(struct task_uuids *tasks, uint32_t pid, uint64_t time);

// For when tasks may have come and gone unseen.
void task_uuids_forget(struct task_uuids *tasks);
