// What a trace says besides its events.
#pragma once

#include "base/string_list.h"
#include "ftrace/translate/translator.h"
#include "reader/threads.h"
#include "reader/types.h"

struct track {
	uint64_t parent;
	uint32_t tid; // or NO_TID; a process's track has its id
	char name[];  // may be empty
};

struct trace_facts {
	char *release, *machine; // NULL if unknown
	struct threads threads;
	struct event_types types;
	struct map tracks; // by uuid
	struct strings instances;
	// By the kernel's counters. They also cover gaps whose size no page gives.
	uint64_t lost[TRANSLATOR_MAX_CPUS];
	uint64_t unreadable; // events and packets that made no sense, or were past a limit
};

// For a map whose values are plain allocations.
static inline void map_free_pointers(struct map *map)
{
	FOR_EACH(slot, map->slots, map->capacity)
		free((void *)(uintptr_t)slot->value); // NOLINT(performance-no-int-to-ptr)
	map_deinit(map);
}
