// The part of an ftrace session that becomes slices, instants and counters: its probes, its pairs
// of tracepoints, its plots, and library loads.
#pragma once

#include "producer/ftrace/session_probes.h"

bool ftrace_timeline_is_wanted(const struct ftrace_session *session);

// Creates session->timeline if the session's options ask for any of those. Whatever is not
// available goes into the source's outcomes.
void ftrace_timeline_setup(struct ftrace_session *session);

// The other functions do nothing for a session without a timeline.
void ftrace_timeline_destroy(struct ftrace_session *session);
void ftrace_timeline_start(struct ftrace_session *session);

void ftrace_timeline_begin_pass(struct ftrace_session *session);
void ftrace_timeline_add_page(struct ftrace_session *session, uint32_t cpu, const uint8_t *page,
			      bool is_behind);
// Writes the events from before the pass began. Later ones wait for the next pass, since another
// CPU may still have earlier events. With `is_last`, all events are written.
void ftrace_timeline_end_pass(struct ftrace_session *session, bool is_last);

// For when the kernel has overwritten events up to that time, by design.
void ftrace_timeline_skip_until(struct ftrace_session *session, uint64_t time);

// Writes the last events.
void ftrace_timeline_stop(struct ftrace_session *session);

const struct session_probes *ftrace_timeline_probes(const struct ftrace_session *session);
// As a source_type's find_probes.
void ftrace_timeline_find_probes(struct source *source, const char *pattern,
				 struct strings *events);

// Adds the timeline's events and losses.
void ftrace_timeline_count(const struct ftrace_session *session, struct checkpoint *checkpoint);
// Adds the timeline's losses to the first CPU's.
void ftrace_timeline_add_stats(const struct ftrace_session *session, struct ftrace_stats *stats);
