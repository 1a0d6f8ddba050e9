// The part of an ftrace session that becomes slices, instants and counters: its probes, its pairs
// of tracepoints, its plots, and library loads.
#pragma once

#include "producer/ftrace/session.h"

// Does nothing unless the options ask for something. What cannot be had goes into the report.
void ftrace_timeline_setup(struct ftrace_session *session, bool with_libraries);
// The rest do nothing for a session without a timeline.
void ftrace_timeline_start(struct ftrace_session *session);
void ftrace_timeline_add_pages(struct ftrace_session *session, uint32_t cpu,
			       const struct page_batch *batch);
void ftrace_timeline_begin_pass(struct ftrace_session *session);
// With `is_last`, nothing waits for a later pass.
void ftrace_timeline_end_pass(struct ftrace_session *session, bool is_last);
void ftrace_timeline_add_stats(const struct ftrace_session *session, struct ftrace_stats *stats);
void ftrace_timeline_destroy(struct ftrace_session *session);
