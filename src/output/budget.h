// How many bytes the standing sessions may still write today. This module does no I/O.
//
//   0                                                                        day_bytes
//   |  common: whoever comes first  | continuous sessions |  flight recorders  |
//                                     a third of the rest     crash_percent
//
// The last two parts are divided equally among their sessions. So no session can use up another's
// share, and a flood of events leaves enough for the snapshot of a crash.
//
// A day ends after 24 hours of running, or by the date if that comes first. So it also ends on a
// board that has no clock, and on one that is mostly switched off.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// How much of its own share a session may use: none, half or all. The values count halves.
enum urgency {
	URGENCY_NONE,	 // a snapshot for an untrusted user
	URGENCY_REQUEST, // a snapshot for a named trigger, a signal or a command
	URGENCY_FULL,	 // one for a kernel event, or a continuous session's data
};

struct budget_day {
	uint64_t number;  // counts the days
	uint64_t age_s;	  // for how long we have been running in this day
	uint64_t start_s; // since 1970; 0 if the clock was not set
	uint64_t spent_bytes;
};

// A zeroed struct has no limit, and only counts.
struct budget {
	uint64_t day_bytes;
	uint32_t crash_percent, flight_recorders, continuous_sessions;

	struct budget_day day;
	uint64_t counted_s; // the boot clock's time up to which age_s counts
	// What the disk says has been spent. It runs ahead, so that a crash cannot give bytes back.
	uint64_t recorded_bytes;
	// Its highest value today. It is lowered when a session ends, but the other sessions' state
	// files keep the higher figure, which must not be taken for an earlier run's.
	uint64_t peak_recorded_bytes;
};

// One session's part.
struct budget_share {
	struct budget *budget;
	bool is_flight_recorder;
	uint64_t day;	      // the number of the day that spent_bytes is for
	uint64_t spent_bytes; // beyond the common part
};

// Begins a new day if that is due.
void budget_update(struct budget *budget);
uint64_t budget_seconds_left(const struct budget *budget);
// Takes over what an earlier run has recorded, where that is more.
void budget_restore(struct budget *budget, const struct budget_day *day);

// UINT64_MAX without a limit.
uint64_t budget_left(struct budget_share *share, enum urgency urgency);
// Negative bytes give back what was spent in advance. True if recorded_bytes has been raised, and
// must reach the disk before the bytes are written.
bool budget_spend(struct budget_share *share, int64_t bytes);
