// Balances the kernel's counters of one instance against the records that we have read.
//
// The kernel counts what it overwrote or dropped, and what any reader took. So what was taken, less
// what we have seen, went to another reader.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "account/checkpoint.h"
#include "ftrace/control/tracefs.h"

// What the pages have shown since the counters began.
struct page_counts {
	uint64_t records;
	uint64_t marked_lost;	  // the events that pages say were lost before them
	uint64_t uncounted_marks; // pages that mark a loss, but give no number
	uint64_t bad_pages;
	bool has_overwritten; // some page had a mark, whether or not that is a loss
};

struct cpu_counters;

// A zeroed struct has not begun.
struct counters {
	struct page_counts seen;
	struct cpu_counters *cpus;
	size_t cpu_count;
	uint64_t mask;	      // the kernel's counters are longs, and wrap around
	uint64_t taken, lost; // since counters_init: read by anyone; overwritten or dropped
	uint64_t explained;   // the part of `taken` that is counted as loss
	uint64_t bad_pages;   // as of the latest update
	// While the caller has set this, overruns are no loss, and go into `overwritten`.
	bool overwrites;
	uint64_t overwritten;
};

// Notes where the counters stand. `long_size` is the kernel's.
void counters_init(struct counters *counters, const struct tracefs *fs, size_t long_size);
void counters_deinit(struct counters *counters); // leaves it zeroed

// For a CPU whose pages cannot be read, or can again. While it has events, nothing balances.
void counters_set_unread(struct counters *counters, uint32_t cpu, bool is_unread);
// Adds what some pages of a CPU have shown. If they mark a loss, returns true, and has brought the
// kernel's own loss in `losses` up to date.
bool counters_add_pages(struct counters *counters, const struct tracefs *fs, uint32_t cpu,
			struct page_counts seen, struct losses *losses);
// Brings `losses` up to date. Every page that was read must have been added. With `was_cleared`,
// the caller knows that the counters were reset, and counts that gap. False unless all balances.
bool counters_update(struct counters *counters, const struct tracefs *fs, bool was_cleared,
		     struct losses *losses);

// The kernel shows only the counters of the buffer that it writes to. So after a swap, the caller
// adds what it has read from the swapped-out buffer and looks for overdue events. The second call
// then starts over from the new buffer's counters.
void counters_add_swapped(struct counters *counters, uint32_t cpu, struct page_counts seen);
void counters_end_swap(struct counters *counters, const struct tracefs *fs);

// The kernel can skip events without any mark: if the CPU that reads is held up at the wrong
// moment, as in a virtual machine, it moves on from a page that the writer has filled meanwhile.
// Those events stay among the `entries` for ever. To find them, note what is due, empty the buffer,
// and update. New events can hide them, so on a busy CPU they may be found only when tracing has
// stopped.
void counters_note_due(struct counters *counters, const struct tracefs *fs);
bool counters_have_overdue(const struct counters *counters);
void counters_give_up_overdue(struct counters *counters, struct losses *losses);
