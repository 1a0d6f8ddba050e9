// What captures and trace.dat files have in common: an ftrace buffer whose recorded pages go
// through the same translator as live ones, into a packet sequence of its own.
#pragma once

#include "ftrace/control/stats.h"
#include "ftrace/format/retime.h"
#include "ftrace/translate/translator.h"
#include "reader/conversion.h"

// What buffers that share a clock have in common. The caller sets the first group of members.
struct kernel_part {
	struct conversion *conversion;
	const char *path;
	struct boot boot;		// all but what follows from the symbols and the clock
	const struct kallsyms *symbols; // may be NULL
	const char *clock;		// its name; NULL if unknown
	uint64_t multiplier; // see trace_clock.h; 0 unless the input gives its clock's rate

	uint32_t machine_id;
	uint64_t offset; // to add to the times once they are nanoseconds
	bool counts_ticks;
};

// Settles the clock's rate, and begins the part. Fails if the output needs times, and there are
// only ticks.
int kernel_part_begin(struct kernel_part *part, struct failure *err);
// Writes the system's description, which any of the part's buffers can carry.
void kernel_part_write_system(const struct kernel_part *part, struct packet_sink *sink);

struct kernel_buffer {
	struct sequence sequence;
	struct translator *translator;
	const struct kernel_part *part;
	struct page_layout layout;
	// The input's own correction of times, which comes before the part's. Set it after init.
	time_corrector *correct;
	const void *context;
	uint8_t *retimed;    // a page; NULL until one is needed
	uint64_t first_time; // of the earliest intact page; 0 before the first
};

// The part is borrowed. `name` is the instance's, or empty for the top level.
void kernel_buffer_init(struct kernel_buffer *buffer, const struct kernel_part *part,
			const char *name, const struct page_layout *layout);
void kernel_buffer_deinit(struct kernel_buffer *buffer); // accepts a zeroed struct

// True if a pattern of --self-describe matches the event. Notes each pattern that does.
bool kernel_patterns_match(struct conversion *conversion, const char *group, const char *name);
// Call this once an input's events have all been matched. If the input is the last, it refuses a
// pattern that has matched in none.
int kernel_patterns_check(const struct conversion *conversion, struct failure *err);

// Chooses the event's encoding by the conversion's options. Fails if the format is unusable.
int kernel_buffer_add_event(struct kernel_buffer *buffer, const struct event_format *format,
			    struct failure *err);

// Writes the statistics of a trace's start and end. `end` has the kernel's counters, which started
// from zero when the buffer was cleared.
void kernel_buffer_write_stats(struct kernel_buffer *buffer, const struct ftrace_stats *end);

// Writes the threads' names and processes from the texts of saved_cmdlines and saved_tgids. Either
// may be NULL.
void kernel_buffer_write_threads(struct kernel_buffer *buffer, const char *names,
				 const char *groups);

// Logs what was lost, and marks the conversion if there was damage.
void kernel_buffer_finish(struct kernel_buffer *buffer);

// One CPU's pages in one buffer.
struct cpu_buffer {
	struct kernel_buffer *buffer;
	uint32_t cpu;
	uint64_t time; // at which its latest page began
	void *source;  // for the caller's own use
};

// PAGE_SLACK readable bytes must follow the page. Returns false if the page is damaged.
bool cpu_buffer_add_page(struct cpu_buffer *cpu_buffer, const uint8_t *page);

// Calls `feed` for whichever CPU is furthest behind, so that the packets come nearly in order of
// time. Each call is one pass of the translator: it adds a few pages, and returns whether
// the CPU has more.
void cpu_buffers_run(struct conversion *conversion, struct cpu_buffer *cpu_buffers, size_t count,
		     bool (*feed)(void *context, struct cpu_buffer *cpu_buffer), void *context);
