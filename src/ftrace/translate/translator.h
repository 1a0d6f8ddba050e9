// Turns raw pages into FtraceEventBundle packets for one session. It does no I/O of its own, so
// live pages and captured ones take the same path.
//
// Add the events, then for each read pass: begin it, hand in pages in each CPU's order, end it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/failure.h"
#include "ftrace/format/printk_formats.h"
#include "ftrace/translate/metadata_fields.h"
#include "ftrace/translate/plan.h"
#include "ftrace/translate/pointers.h"
#include "wire/sink.h"

// Perfetto refuses a trace that names a higher CPU.
enum {
	TRANSLATOR_MAX_CPUS = 1024
};

struct translator_options {
	struct page_layout layout;
	struct pointer_policy pointers;
	bool compact_sched;
	bool old_generic;    // see struct plan_request
	bool copy_bad_pages; // put a damaged page into the trace, beside its error
};

// The clock of the pages' timestamps. Unless it is the boot clock, the two times are one instant on
// it and on the boot clock, from which the importer converts. FTRACE_CLOCK_UNKNOWN, without
// such times, means ticks of an unknown length.
struct pass_clock {
	int id; // FTRACE_CLOCK_*
	uint64_t ftrace_time, boot_time;
};

struct translator_counts {
	uint64_t records;	 // all that the pages had
	uint64_t written;	 // events that reached the sink
	uint64_t dropped;	 // events that the sink could not take
	uint64_t overwritten;	 // events that the kernel says it lost
	uint64_t uncounted_gaps; // further losses in the kernel, of unknown size
	uint64_t bad_pages;	 // pages that were corrupt or could not be read
	uint64_t bad_events;	 // records that were too short for their format
	uint64_t unplanned;	 // records of events that were not added
};

struct translator;

// The sink is borrowed.
struct translator *translator_create(const struct translator_options *options,
				     struct packet_sink *sink);
void translator_destroy(struct translator *translator); // accepts NULL
// Links two translators that write to one sequence. Each bundle says when the CPU's previous bundle
// ended, and that may be the other translator's. Once one is destroyed, the other may only be
// destroyed.
void translator_pair(struct translator *a, struct translator *b);

// Events can be added and removed only before the first pass. The translator fills in the request's
// old_generic and has_symbols. Adding fails if the event's ID is taken or plan_create fails.
int translator_add_event(struct translator *translator, const struct event_format *format,
			 struct plan_request request, struct failure *err);
void translator_remove_event(struct translator *translator, uint16_t id);

// The table to fill from printk_formats, or NULL if no added event needs it.
struct printk_formats *translator_wanted_strings(struct translator *translator);

// True if compact sched was asked for, but the format of sched_switch rules it out.
bool translator_lacks_compact_sched(const struct translator *translator);

// The threads, inodes and descriptors of the pass's events go into `metadata`, unless it is NULL.
void translator_begin_pass(struct translator *translator, struct pass_clock clock,
			   struct ftrace_metadata *metadata);

// PAGE_SLACK readable bytes must follow the page.
void translator_add_page(struct translator *translator, uint32_t cpu, const uint8_t *page);

// Reports a page that could not be read whole. `fault` is a FTRACE_STATUS_*.
void translator_add_fault(struct translator *translator, uint32_t cpu, int fault);

// Marks a loss of unknown size after the CPU's latest event, and writes that mark. A CPU that has
// had no event gets none, since the mark would have no time.
void translator_mark_gap(struct translator *translator, uint32_t cpu);

// For a CPU whose events before that time were overwritten by design. Its next bundle says that an
// earlier one ended then, as after a ring buffer that has overwritten bundles.
void translator_skip_until(struct translator *translator, uint32_t cpu, uint64_t time);

// Writes the bundle that is being built, which otherwise waits until it is full.
void translator_write_bundle(struct translator *translator);
// Writes the last bundle, and reports any loss that no bundle has carried yet.
void translator_end_pass(struct translator *translator);

// The print format of each kind of event is written once, with the first such event. This writes
// them again, for a ring that may have overwritten them.
void translator_repeat_formats(struct translator *translator);

struct translator_counts translator_counts(const struct translator *translator);
uint64_t translator_dropped_on(const struct translator *translator, uint32_t cpu);

// Logs the fields that had to be left out of some events. True if there were any.
bool translator_log_failed_fields(const struct translator *translator);
// For a conversion: logs that, and what the input lacks. True if the input itself was damaged.
bool translator_log_losses(const struct translator *translator);
