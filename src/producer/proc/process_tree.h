// Describes processes and threads, each once, as the contents of a ProcessTree message.
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/map.h"
#include "data_source.pb-c.h"

// To initialize, zero the struct and set the config, which is borrowed.
struct process_tree {
	const Pb__ProcessStatsConfig *config;
	struct map known;      // the described threads; see process_tree_process_of
	struct buffer entries; // the fields that are not in the trace yet; the owner empties it
};

void process_tree_deinit(struct process_tree *tree);

// Describes the thread and its process, unless they are known or gone.
void process_tree_add(struct process_tree *tree, uint32_t tid);

// The process that the thread had when it was described, or 0 if it has not been.
uint32_t process_tree_process_of(const struct process_tree *tree, uint32_t tid);
// Has the thread described again, the next time that it is added.
void process_tree_mark_stale(struct process_tree *tree, uint32_t tid);

// Describes the process with all its threads, even if they are known.
void process_tree_add_whole(struct process_tree *tree, uint32_t pid);
