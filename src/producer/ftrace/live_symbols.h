// The running kernel's symbols. They are read again when an address may lie in a module or a BPF
// program that has been loaded since, so that it never gets the name of a neighbour.
#pragma once

#include "ftrace/control/tracefs.h"
#include "symbols/kallsyms.h"

// A zeroed struct has none. It must not move while it has some.
struct live_symbols {
	struct kallsyms *table; // NULL until it is loaded
	const struct tracefs *top;
	uint64_t newest_module; // that the table knows
	uint64_t loaded_ns, checked_ns;
	bool has_changed, has_tried_to_watch, is_emptied;
	struct process_events *changes; // may be NULL
};

// Does nothing if they are loaded. This waits, so it is for a job. `top` is borrowed, and must be
// open whenever the table is used.
int live_symbols_load(struct live_symbols *symbols, const struct tracefs *top, struct failure *err);
// Gives back their memory until the next address is looked up.
void live_symbols_empty(struct live_symbols *symbols);
void live_symbols_deinit(struct live_symbols *symbols); // leaves none
