#include "ftrace/translate/metadata_fields.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/syscalls.h"
#include "ftrace/translate/field_encoders.h"

void sightings_deinit(struct sightings *sightings)
{
	free(sightings->items);
	*sightings = (struct sightings){ 0 };
}

void sightings_clear(struct sightings *sightings)
{
	sightings->count = 0;
	memset(sightings->recent, 0, sizeof(sightings->recent));
}

static ALWAYS_INLINE void add(struct sightings *sightings, enum sighting_kind kind, uint64_t id,
			      uint64_t owner)
{
	uint32_t *recent = &sightings->recent[(id + owner + 61 * (uint64_t)kind) %
					      ARRAY_SIZE(sightings->recent)];
	if (LIKELY(*recent)) {
		const struct sighting *last = &sightings->items[*recent - 1];
		if (LIKELY(last->id == id && last->owner == owner && last->kind == kind))
			return;
	}
	if (sightings->count == sightings->capacity) {
		sightings->capacity = MAX(2 * sightings->capacity, 64);
		sightings->items =
			xrealloc(sightings->items, sightings->capacity * sizeof(struct sighting));
	}
	sightings->items[sightings->count++] = (struct sighting){ id, owner, kind };
	*recent = (uint32_t)sightings->count;
}

void sightings_note(struct sightings *sightings, const struct plan *plan, const uint8_t *record,
		    bool big_endian)
{
	uint64_t device = 0, syscall = 0;
	FOR_EACH(note, plan->notes, plan->note_count) {
		uint64_t value = number_load(&note->number, record, big_endian);
		if (LIKELY(note->kind == NOTE_TASK))
			add(sightings, SIGHTED_TASK, value, 0);
		else if (note->kind == NOTE_RENAME)
			add(sightings, SIGHTED_RENAME, value, 0);
		else if (note->kind == NOTE_DEVICE && !device)
			device = device_for_user_space(value);
		else if (note->kind == NOTE_INODE && device && value)
			add(sightings, SIGHTED_INODE, value, device);
		else if (note->kind == NOTE_SYSCALL)
			syscall = value;
		else if (note->kind == NOTE_RESULT && value <= INT32_MAX &&
			 syscall_returns_descriptor(syscall))
			add(sightings, SIGHTED_DESCRIPTOR, value,
			    plan_load_pid(plan, record, big_endian));
	}
}

void sightings_add_task(struct sightings *sightings, uint32_t tid)
{
	add(sightings, SIGHTED_TASK, tid, 0);
}
