// Describes processes and threads, each once, as the contents of a ProcessTree message.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "data_source.pb-c.h"

// Zero it, and set the config.
struct process_tree {
	const Pb__ProcessStatsConfig *config;
	struct map known;      // from a thread that has been described to its process
	struct buffer entries; // not yet in the trace; the owner empties it
};

void process_tree_deinit(struct process_tree *tree);

// Describes the thread and its process, unless they are known or gone.
void process_tree_add(struct process_tree *tree, uint32_t tid);

// Describes the process with all its threads.
void process_tree_add_whole(struct process_tree *tree, uint32_t pid);
