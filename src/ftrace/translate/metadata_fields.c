#include "ftrace/translate/metadata_fields.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/syscalls.h"
#include "ftrace/translate/field_encoders.h"

void ftrace_metadata_deinit(struct ftrace_metadata *metadata)
{
	free(metadata->items);
	*metadata = (struct ftrace_metadata){ 0 };
}

void ftrace_metadata_clear(struct ftrace_metadata *metadata)
{
	metadata->count = 0;
	memset(metadata->recent, 0, sizeof(metadata->recent));
}

static ALWAYS_INLINE void add(struct ftrace_metadata *metadata, enum metadata_kind kind,
			      uint64_t id, uint64_t owner)
{
	uint32_t *recent = &metadata->recent[(id + owner + 61 * (uint64_t)kind) %
					     ARRAY_SIZE(metadata->recent)];
	if (LIKELY(*recent)) {
		const struct metadata_item *last = &metadata->items[*recent - 1];
		if (LIKELY(last->id == id && last->owner == owner && last->kind == kind))
			return;
	}
	if (metadata->count == metadata->capacity) {
		metadata->capacity = MAX(2 * metadata->capacity, 64);
		metadata->items = xrealloc(metadata->items,
					   metadata->capacity * sizeof(struct metadata_item));
	}
	metadata->items[metadata->count++] = (struct metadata_item){ id, owner, kind };
	*recent = (uint32_t)metadata->count;
}

void metadata_fields_collect(struct ftrace_metadata *metadata, const struct plan *plan,
			     const uint8_t *record, bool big_endian)
{
	uint64_t device = 0, syscall = 0;
	FOR_EACH(metadata_field, plan->metadata_fields, plan->metadata_field_count) {
		uint64_t value = number_load(&metadata_field->number, record, big_endian);
		if (LIKELY(metadata_field->kind == METADATA_FIELD_TASK))
			add(metadata, METADATA_TASK, value, 0);
		else if (metadata_field->kind == METADATA_FIELD_RENAME)
			add(metadata, METADATA_RENAME, value, 0);
		else if (metadata_field->kind == METADATA_FIELD_DEVICE && !device)
			device = device_for_user_space(value);
		else if (metadata_field->kind == METADATA_FIELD_INODE && device && value)
			add(metadata, METADATA_INODE, value, device);
		else if (metadata_field->kind == METADATA_FIELD_SYSCALL)
			syscall = value;
		else if (metadata_field->kind == METADATA_FIELD_RESULT && value <= INT32_MAX &&
			 syscall_returns_descriptor(syscall))
			add(metadata, METADATA_DESCRIPTOR, value,
			    plan_load_pid(plan, record, big_endian));
	}
}

void ftrace_metadata_add_task(struct ftrace_metadata *metadata, uint32_t tid)
{
	add(metadata, METADATA_TASK, tid, 0);
}
