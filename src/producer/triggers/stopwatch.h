// Times the intervals of a slow_call or a slow_wakeup, and fires for one that is too long.
//
//            the first record                    a check finds no record,
//   ASLEEP -------------------> CHECKING ------------------------------> ASLEEP
//                                 |  ^           and nothing left to wait for
//                                 '--' about once in each threshold
//
// Once an interval is open past the threshold, the session's events are kept from being
// overwritten. The trigger fires when the interval ends, so that the snapshot has all of it, or
// else a second later.
#pragma once

#include "base/map.h"
#include "producer/triggers/trigger.h"
#include "timeline/timeline.h"

struct interval {
	uint64_t start, end;
	uint32_t tid, cpu;
	uint32_t pid;	// see stopwatch_begin
	uint32_t depth; // 1, plus the nested intervals that are open
	bool has_fired;
	bool is_doubted; // its end seems to have been missed
	uint64_t note;	 // the type's is_still_open may keep a value here
	char name[64];
};

struct stopwatch;

struct stopwatch_type {
	const char *kind;
	const char *ended, *unfinished; // such as "took", between the name and the time
	bool names_threads;		// an interval has its thread's name
	// Passes on the beginnings and ends before that time. False if there were no records.
	bool (*read)(struct stopwatch *stopwatch, uint64_t until);
	// While it is asleep, the owner calls stopwatch_wake for the first record.
	void (*set_asleep)(struct stopwatch *stopwatch, bool is_asleep);
	// Asked at each check of an interval that is overdue, if its thread lives. May be NULL.
	bool (*is_still_open)(struct interval *interval);
};

struct stopwatch {
	const struct stopwatch_type *type;
	struct trigger *trigger;
	uint64_t threshold;
	struct map open;	 // by key
	struct interval slowest; // of those that have ended, until it fires; none if `end` is 0
	struct timer *timer;
	uint64_t paused_until;
	uint64_t suspended, just_suspended; // since boot, and since the previous check
};

void stopwatch_init(struct stopwatch *stopwatch, const struct stopwatch_type *type,
		    struct trigger *trigger);
void stopwatch_stop(struct stopwatch *stopwatch); // also frees; accepts a zeroed struct
// A watch's callback, whose context is the stopwatch.
void stopwatch_wake(void *stopwatch, int events);
// Checks now, and fires for an interval that is overdue without waiting any longer.
void stopwatch_catch_up(struct stopwatch *stopwatch);

// The intervals of one key nest, and only the outermost is timed. One without a name is not timed.
// An open interval is dropped when its thread exits. If any thread of a process can end it, `pid`
// is that process, which must have exited too; otherwise `pid` is 0.
void stopwatch_begin(struct stopwatch *stopwatch, uint64_t key, const struct timeline_event *event,
		     struct span name, uint32_t pid);
// `is_real` is false if the time is not that of the interval's end.
void stopwatch_end(struct stopwatch *stopwatch, uint64_t key, const struct timeline_event *event,
		   bool is_real);
// For when records were lost.
void stopwatch_forget(struct stopwatch *stopwatch);
