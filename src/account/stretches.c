#include "account/stretches.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/macros.h"

void stretches_deinit(struct stretches *list)
{
	FOR_EACH(stretch, list->items, list->count)
		free(stretch->losses);
	free(list->items);
	*list = (struct stretches){ 0 };
}

void stretches_add(struct stretches *list, struct stretch stretch)
{
	if (stretch.to.packets <= stretch.from.packets || list->count == STRETCHES_MAX)
		return;
	if (stretch.losses)
		stretch.losses = memcpy(xmalloc(2 * sizeof(struct losses)), stretch.losses,
					2 * sizeof(struct losses));
	*APPEND(list->items, list->count) = stretch;
}

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int by_position(const void *a, const void *b)
{
	const struct stretch *left = a, *right = b;
	if (left->stream != right->stream)
		return compare(left->stream, right->stream);
	return compare(left->from.packets, right->from.packets);
}

static int by_time(const void *a, const void *b)
{
	const struct stretch *left = a, *right = b;
	return compare(left->first_time, right->first_time);
}

static uint64_t overlap(uint64_t from, uint64_t to, uint64_t counted_until)
{
	return MIN(to, counted_until) - MIN(from, MIN(to, counted_until));
}

// Subtracts the losses that overlapping stretches have both counted. A stream's counters only grow,
// so the part of a stretch's range that lies below the highest count so far has been counted
// already.
static void take_off_overlaps(const struct stretches *list, struct losses *losses)
{
	struct losses highest = { 0 };
	FOR_EACH(stretch, list->items, list->count) {
		if (stretch > list->items && stretch->stream != stretch[-1].stream)
			highest = (struct losses){ 0 };
		for (int cause = 0; stretch->losses && cause < LOSS_CAUSES; cause++) {
			const struct loss_count *from = &stretch->losses[0].by[cause];
			const struct loss_count *to = &stretch->losses[1].by[cause];
			struct loss_count *high = &highest.by[cause], *sum = &losses->by[cause];
			struct items twice = {
				overlap(from->items.events, to->items.events, high->items.events),
				overlap(from->items.packets, to->items.packets,
					high->items.packets),
			};
			sum->items = items_without(sum->items, twice);
			sum->gaps -= MIN(sum->gaps, overlap(from->gaps, to->gaps, high->gaps));
			items_add(&high->items, items_without(to->items, high->items));
			high->gaps = MAX(high->gaps, to->gaps);
		}
	}
}

// Leaves one stretch for each stream, and returns the items that lay between those it has joined.
static struct items join_streams(struct stretches *list)
{
	FOR_EACH(stretch, list->items, list->count)
		free(TAKE_PTR(stretch->losses));
	struct items missing = { 0 };
	struct stretch *joined = list->items;
	FOR_EACH(next, list->items + 1, list->count - 1) {
		if (next->stream != joined->stream) {
			*++joined = *next;
			continue;
		}
		items_add(&missing, items_without(next->from, joined->to));
		if (next->to.packets > joined->to.packets)
			joined->to = next->to;
		if (!joined->first_time)
			joined->first_time = next->first_time;
		joined->last_time = MAX(joined->last_time, next->last_time);
	}
	list->count = (size_t)(joined - list->items) + 1;
	return missing;
}

void stretches_add_missing(struct stretches *list, struct losses *losses)
{
	if (!list->count)
		return;
	qsort(list->items, list->count, sizeof(*list->items), by_position);
	take_off_overlaps(list, losses);
	items_add(&losses->by[LOSS_MISSING_FILE].items, join_streams(list));

	qsort(list->items, list->count, sizeof(*list->items), by_time);
	uint64_t covered_until = 0;
	FOR_EACH(stretch, list->items, list->count) {
		if (covered_until && stretch->first_time > covered_until)
			losses->by[LOSS_NOT_RUNNING].gaps++;
		covered_until = MAX(covered_until, stretch->last_time);
	}
}
