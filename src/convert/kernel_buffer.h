// One ftrace buffer of a capture or a trace.dat file on its way through the translator.
#pragma once

#include "ftrace/control/stats.h"
#include "ftrace/translate/translator.h"
#include "reader/conversion.h"

struct kernel_buffer {
	struct sequence sequence;
	struct translator *translator;
	uint64_t first_time; // the earliest of the times that were noted; 0 before any
};

// The symbols are borrowed, and may be NULL. `name` is empty for the top level.
void kernel_buffer_init(struct kernel_buffer *buffer, struct conversion *conversion,
			const char *name, const struct page_layout *layout,
			const struct kallsyms *symbols);
void kernel_buffer_deinit(struct kernel_buffer *buffer); // accepts a zeroed struct

int kernel_buffer_add_event(struct kernel_buffer *buffer, const struct event_format *format,
			    struct failure *err);

// The kernel's counters at the end. They started from zero when the buffer was cleared.
void kernel_buffer_write_stats(struct kernel_buffer *buffer, const struct ftrace_stats *end);

// Takes the text of saved_cmdlines and of saved_tgids, and cuts it up. Either may be NULL.
void kernel_buffer_write_threads(struct kernel_buffer *buffer, char *names, char *groups);

// PAGE_SLACK readable bytes must follow the page. False if the page is damaged.
bool kernel_buffer_add_page(struct kernel_buffer *buffer, uint32_t cpu, const uint8_t *page,
			    uint64_t page_time);

// Logs what was lost, and marks the conversion if there was damage.
void kernel_buffer_finish(struct kernel_buffer *buffer);

// One CPU's pages in one buffer.
struct lane {
	struct kernel_buffer *buffer;
	uint32_t cpu;
	uint64_t time; // at which its latest page began
	void *source;
};

// Has `feed` hand in the next few pages of whichever lane is furthest behind, until it has returned
// false for each. So the packets come nearly in the order of time.
void lanes_run(struct conversion *conversion, struct lane *lanes, size_t count,
	       bool (*feed)(void *context, struct lane *lane), void *context);
