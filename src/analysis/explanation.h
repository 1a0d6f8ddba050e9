// Divides a thread's window into parts, as a tree. The children of a part divide its time: those of
// a wait for a CPU say what ran there, and those of a wait for a thread what that thread did.
//
//   the window --+-- running
//                +-- waiting for thread B --+-- running
//                                           +-- waiting for CPU 0 --+-- thread C
//                                                                   +-- interrupt 24
#pragma once

#include "analysis/window_history.h"

enum part_kind {
	PART_WINDOW,
	PART_UNKNOWN,
	PART_RUNNING,
	PART_INTERRUPTED,  // while it was running
	PART_WAITING,	   // for the CPU `subject`, which may be NO_CPU
	PART_LATE_TIMER,   // on that CPU
	PART_OTHER_THREAD, // ran on it; `subject` is the thread's index
	PART_IDLE,
	PART_INTERRUPT, // `subject` numbers its name
	// The rest are sleeps, by what has ended them.
	PART_THREAD_WAIT, // `subject` is the thread's index
	PART_UNBORN,	  // likewise, that of its creator
	PART_TIMER_WAIT,
	PART_INTERRUPT_WAIT, // `subject` numbers its name, or is 0
	PART_IO_WAIT,	     // `subject` is the device
	PART_UNSEEN_WAIT,
};

struct time_part {
	enum part_kind kind;
	uint32_t subject;
	bool is_uninterruptible;
	uint64_t time;
	uint32_t parent, first_child,
		next_sibling; // indexes; 0 is the window, which also means none
	uint32_t thread;      // the index of the thread that is in this state
	// Of its longest period. A PART_OTHER_THREAD has the priority of the thread that ran.
	uint64_t longest;
	int16_t priority;
	uint16_t cpu, call, file;
	bool follows_fault;
};

enum detail_kind {
	DETAIL_SYSCALL,	  // the time in the call `subject`
	DETAIL_FREQUENCY, // the time of running at `subject` kHz
	// These count steps. They have the order and the subjects of STEP_PAGE_FAULT and what
	// follows.
	DETAIL_PAGE_FAULTS,
	DETAIL_FILE_PAGES,
	DETAIL_STACK,
	DETAIL_WAIT_STACK,
	DETAIL_BLOCK_REASON,
};

// What a thread did during the parts that are about it.
struct detail {
	enum detail_kind kind;
	uint32_t thread, subject;
	uint64_t amount;
};

// Siblings have the longest first. Details are sorted by their kind, and then the largest first.
struct explanation {
	struct window_history *history; // borrowed
	struct time_part *parts;
	struct detail *details;
	size_t part_count, detail_count;
	struct string_table part_keys, detail_keys;
	uint64_t moved_time; // the sum of the steps that have `has_moved`
	bool is_cut;	     // at a limit
};

void explanation_make(struct explanation *explanation, struct window_history *history);
void explanation_deinit(struct explanation *explanation);

// The part that is reached by always taking the longest child.
const struct time_part *explanation_main_part(const struct explanation *explanation);
// The time in all parts of a kind.
uint64_t explanation_total(const struct explanation *explanation, enum part_kind kind);
// The largest such detail of the thread, or NULL.
const struct detail *explanation_detail(const struct explanation *explanation,
					enum detail_kind kind, uint32_t thread);

static inline const struct thread *explanation_thread(const struct explanation *explanation,
						      uint32_t index)
{
	return explanation->history->window->machine->threads.items[index];
}

// Fills in what a thread mostly did in each of `count` equal stretches of the window: PART_RUNNING,
// PART_INTERRUPTED, PART_WAITING, PART_UNSEEN_WAIT for any sleep, or PART_UNKNOWN.
void explanation_timeline(const struct explanation *explanation, uint32_t thread,
			  enum part_kind *columns, size_t count);
