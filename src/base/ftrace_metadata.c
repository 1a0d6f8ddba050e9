#include "base/ftrace_metadata.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"

void ftrace_metadata_deinit(struct ftrace_metadata *metadata)
{
	free(metadata->items);
	free(metadata->updates);
	*metadata = (struct ftrace_metadata){ 0 };
}

void ftrace_metadata_clear(struct ftrace_metadata *metadata)
{
	free(TAKE_PTR(metadata->updates));
	metadata->count = metadata->update_count = 0;
	memset(metadata->recent, 0, sizeof(metadata->recent));
}

uint32_t ftrace_metadata_append(struct ftrace_metadata *metadata, struct metadata_item item)
{
	if (metadata->count == metadata->capacity) {
		metadata->capacity = MAX(2 * metadata->capacity, 64);
		metadata->items = xrealloc(metadata->items, metadata->capacity * sizeof(item));
	}
	metadata->items[metadata->count++] = item;
	return (uint32_t)metadata->count;
}

void ftrace_metadata_add_task(struct ftrace_metadata *metadata, uint32_t tid)
{
	ftrace_metadata_add(metadata, METADATA_TASK, tid, 0);
}
