// Durations, times, shares and threads as the reports print them.
#pragma once

#include "analysis/thread_states.h"
#include "base/units.h"

// With three significant digits. `counts_ticks` is for a clock whose ticks have no known length.
struct phrase figure_duration(uint64_t ns, bool counts_ticks);
struct phrase figure_timestamp(uint64_t ns, bool counts_ticks);

// As chrt and nice take it, from the kernel's number.
struct phrase figure_priority(int16_t priority);

struct thread_phrase {
	char text[THREAD_NAME_MAX + 16];
};

// NAME-TID. Both accept NULL.
struct thread_phrase figure_thread(const struct thread *thread);
void figure_json_thread(struct buffer *out, const char *key, const struct thread *thread);
void figure_json_priority(struct buffer *out, int16_t priority);

static inline double figure_percent(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}
