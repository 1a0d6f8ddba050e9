// What captures and trace.dat files have in common: an ftrace buffer whose recorded pages go
// through the same translator as live ones, into a packet sequence of its own.
#pragma once

#include "ftrace/control/stats.h"
#include "ftrace/translate/translator.h"
#include "reader/conversion.h"

struct kernel_buffer {
	struct sequence sequence;
	struct translator *translator;
	uint64_t first_time; // of the earliest intact page; 0 before the first
};

// The symbols are borrowed, and may be NULL. `name` is the instance's, or empty for the top level.
void kernel_buffer_init(struct kernel_buffer *buffer, struct conversion *conversion,
			const char *name, const struct page_layout *layout,
			const struct kallsyms *symbols);
void kernel_buffer_deinit(struct kernel_buffer *buffer); // accepts a zeroed struct

// Chooses the event's encoding by the conversion's options. Fails if the format is unusable.
int kernel_buffer_add_event(struct kernel_buffer *buffer, const struct event_format *format,
			    struct failure *err);

// Writes the statistics of a trace's start and end. `end` has the kernel's counters, which started
// from zero when the buffer was cleared.
void kernel_buffer_write_stats(struct kernel_buffer *buffer, const struct ftrace_stats *end);

// Writes the threads' names and processes from the texts of saved_cmdlines and saved_tgids, which
// it splits in place. Either may be NULL.
void kernel_buffer_write_threads(struct kernel_buffer *buffer, char *names, char *groups);

// PAGE_SLACK readable bytes must follow the page. Returns false if the page is damaged.
bool kernel_buffer_add_page(struct kernel_buffer *buffer, uint32_t cpu, const uint8_t *page,
			    uint64_t page_time);

// Logs what was lost, and marks the conversion if there was damage.
void kernel_buffer_finish(struct kernel_buffer *buffer);

// One CPU's pages in one buffer.
struct cpu_buffer {
	struct kernel_buffer *buffer;
	uint32_t cpu;
	uint64_t time; // at which its latest page began
	void *source;  // for the caller's own use
};

// Calls `feed` for whichever CPU is furthest behind, so that the packets come nearly in order of
// time. Each call is one pass of the translator: it adds a few pages, updates the time, and returns
// whether the CPU has more.
void cpu_buffers_run(struct conversion *conversion, struct cpu_buffer *cpu_buffers, size_t count,
		     bool (*feed)(void *context, struct cpu_buffer *cpu_buffer), void *context);
