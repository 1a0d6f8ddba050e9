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
#include "symbols/kallsyms.h"
#include "wire/sink.h"

// Perfetto refuses a trace that names a higher CPU.
enum {
	TRANSLATOR_MAX_CPUS = 1024
};

struct translator_options {
	struct page_layout layout;
	const struct kallsyms *symbols; // borrowed; NULL to leave functions unnamed
	bool compact_sched;
	// The importer makes nothing of a CPU's compact events until it has seen one switch.
	bool full_first_switch;
	bool old_generic;
	bool keep_pointers;
	bool copy_bad_pages;
};

// The clock of the pages, and for any but the boot clock one moment on both.
struct pass_clock {
	int id; // FTRACE_CLOCK_*
	uint64_t ftrace_time, boot_time;
};

struct translator_counts {
	uint64_t written;	 // events that reached the sink
	uint64_t dropped;	 // events that the sink could not take
	uint64_t overwritten;	 // events that the kernel says it lost
	uint64_t uncounted_gaps; // further losses in the kernel, of unknown size
	uint64_t bad_pages;
	uint64_t bad_events;
	uint64_t unplanned; // records of events that were not added
};

struct translator;

// The sink is borrowed.
struct translator *translator_create(const struct translator_options *options,
				     struct packet_sink *sink);
void translator_destroy(struct translator *translator); // accepts NULL

// Only before the first pass. The translator fills in the request's old_generic and has_symbols.
int translator_add_event(struct translator *translator, const struct event_format *format,
			 struct plan_request request, struct failure *err);
void translator_remove_event(struct translator *translator, uint16_t id);

// The table to fill from printk_formats, or NULL if no added event needs it.
struct printk_formats *translator_wanted_strings(struct translator *translator);

// True if compact sched was asked for, but the format of sched_switch rules it out.
bool translator_lacks_compact_sched(const struct translator *translator);

// Adds to `sightings`, unless that is NULL.
void translator_begin_pass(struct translator *translator, struct pass_clock clock,
			   struct ftrace_metadata *metadata);

// PAGE_SLACK readable bytes must follow the page.
void translator_add_page(struct translator *translator, uint32_t cpu, const uint8_t *page);

// Stands in for a page that could not be read whole.
void translator_add_fault(struct translator *translator, uint32_t cpu, int fault);

void translator_end_pass(struct translator *translator);

struct translator_counts translator_counts(const struct translator *translator);
uint64_t translator_dropped_on(const struct translator *translator, uint32_t cpu);

// Names in the log the fields that have no place in their event's message: of every added event,
// or only of those that have occurred.
void translator_log_left_out(const struct translator *translator, bool only_seen);

// Logs what was lost or could not be carried. True if the input itself was damaged.
bool translator_log_losses(const struct translator *translator);
