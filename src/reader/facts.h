// What a trace says besides its events.
#pragma once

#include "base/string_list.h"
#include "ftrace/translate/translator.h"
#include "reader/threads.h"
#include "reader/types.h"

struct track {
	uint64_t parent; // a uuid, or 0
	uint32_t tid;	 // the track's thread or process, or NO_TID
	char name[];	 // may be empty
};

struct trace_facts {
	char *release, *machine; // NULL if unknown
	struct threads threads;
	struct event_types types;
	struct map tracks; // by uuid
	struct strings instances;
	// The events that each CPU lost, by the kernel's counters. These also cover the gaps whose
	// size no page gives.
	uint64_t lost[TRANSLATOR_MAX_CPUS];
	uint64_t unreadable; // events and packets that made no sense, or were past a limit
};

// Frees every value of a map of pointers, and then the map.
static inline void map_free_pointers(struct map *map)
{
	FOR_EACH(slot, map->slots, map->capacity)
		free((void *)(uintptr_t)slot->value); // NOLINT(performance-no-int-to-ptr)
	map_deinit(map);
}
