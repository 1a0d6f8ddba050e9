// The pages of an ftrace instance that no producer can read any more, with all that is needed to
// translate them. They are kept as an ArmedBoot message.
#pragma once

#include "base/clock.h"
#include "config/options.h"
#include "ftrace/control/tracefs.h"
#include "ftrace/translate/event_filter.h"
#include "ftrace/translate/translator.h"

// Appends the fields that describe the instance. Returns the bytes that its pages will take.
uint64_t saved_ring_describe(const struct tracefs *fs, const struct page_layout *layout,
			     struct buffer *out);
void saved_ring_add_page(uint32_t cpu, struct span page, struct buffer *out);

// Translates such a message. Others may read `saved` and the two times.
struct saved_ring {
	struct packet_sink sink; // adds the sequence id, and passes on to `output`; must be first
	struct packet_sink *output;
	uint32_t sequence_id;
	struct span saved;
	struct page_layout layout;
	struct pointer_policy pointers;
	uint64_t to_boot; // turns a page's time into one on the boot clock
	Pb__DataSourceConfig *source;
	Pb__Options *options;
	struct print_filter print_filter;
	struct cpu_pages *cpus;
	size_t cpu_count;
	uint64_t complete_since; // on the boot clock; no CPU has overwritten a later event
	uint64_t end;		 // the time of the last event
};

// `source` is the DataSourceConfig that has recorded the pages, and `symbols` may be NULL. All are
// borrowed. Returns false if `saved` is damaged. saved_ring_close is due either way.
bool saved_ring_open(struct saved_ring *ring, struct span saved, struct span source,
		     const struct kallsyms *symbols, uint32_t sequence_id);
void saved_ring_close(struct saved_ring *ring);

// Writes the packets of the last `length` nanoseconds. Returns how many events had no format.
uint64_t saved_ring_write(struct saved_ring *ring, uint64_t length, struct packet_sink *output);

// The next length to try for a trace that was too large.
static inline uint64_t saved_ring_shorten(uint64_t length)
{
	return length < NS_PER_MS ? 0 : length / 4 * 3;
}
