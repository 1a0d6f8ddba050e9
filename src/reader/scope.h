// What a trace's config has kept out of it, besides the kinds of events that it did not ask for.
#pragma once

#include "base/map.h"
#include "base/span.h"
#include "base/string_list.h"

// A zeroed struct has no filter. With several configs or data sources, it has the filters of all.
struct scope {
	struct map tids;    // that the scheduler's events were limited to; empty for all
	bool follows_forks; // their children were added
	bool has_cpu_mask;
	bool asks_for_kernel_events;
	bool drops_slice_markers; // print_filter may have
	struct strings filters;	  // each "PATTERN if FILTER"
};

void scope_deinit(struct scope *scope);
// Takes a TraceConfig.
void scope_add_config(struct scope *scope, struct span config);

// The event's filters, joined by " || ", for the caller to free. NULL if it has none.
char *scope_filter_of(const struct scope *scope, const char *group, const char *name);
