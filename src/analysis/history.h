// What each thread and CPU did, as lists that lead back in time. Recent steps are in memory, and
// older ones in a temporary file.
//
//   thread A   RUNNING <- SLEEPING <- WOKEN <- RUNNING
//                            | link     | link
//   thread B   ... <- RUNNING+          v
//   CPU 0      ... <- RUN of C <- INTERRUPT <- RUN of C
//
// A step is added at its end. A sleep links to the last step of its waker, and a wait for a CPU or
// a run to the last step of that CPU.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"

enum step_kind {
	// Those of enum thread_state come first.
	STEP_LATE_TIMER = 16, // the end of a sleep, from the time at which its timer was due
	STEP_UNBORN,	      // before the thread's creation; like a sleep
	// These have no length.
	STEP_PAGE_FAULT,
	STEP_FILE_PAGE, // `subject` numbers the file
	STEP_STACK,	// `subject` is a stack's number
	STEP_WAIT_STACK,
	STEP_BLOCK_REASON, // `subject` numbers a function's name
	// Of a CPU.
	STEP_RUN,	// `subject` is a thread's index
	STEP_INTERRUPT, // `subject` numbers its name
};

// Steps are numbered from 1, and 0 means none.
struct history_step {
	uint64_t start, end;
	uint32_t earlier, link;
	// Of STATE_RUNNING, the CPU's frequency in kHz. Of a sleep, the waker's index, the
	// interrupt's name or the device.
	uint32_t subject;
	int16_t priority;
	uint16_t cpu;
	uint16_t call; // the thread's system call plus 1, or 0
	uint16_t file; // numbers the file that its latest page fault has read, or is 0
	uint8_t kind;
	uint8_t wake_kind;  // of a sleep
	bool follows_fault; // the thread has had a page fault, and no system call or sleep since
	// Of a wait for `cpu`: the thread then ran on another CPU, and no event says when it moved.
	bool has_moved;
};

// A zeroed struct is empty.
struct step_history {
	struct history_block *blocks;
	uint32_t count;
	bool has_file;
	int fd;
	int error; // the first negative errno
	struct failure failure;
};

void history_deinit(struct step_history *history);

// After an error, these return 0 and a zeroed step.
uint32_t history_add(struct step_history *history, const struct history_step *step);
struct history_step history_get(struct step_history *history, uint32_t number);
