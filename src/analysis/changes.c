#include "analysis/changes.h"

#include <math.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"

// A smaller change may be chance. docs/explain.md lists these.
enum {
	SOLID_CPU_SHARE = 100, // a hundredth of the duration
	SOLID_LATENCY_NS = 100000,
	SOLID_WAKE_UPS = 10,
	SOLID_SLICE_SHARE = 1000, // in all its instances, a thousandth of the duration
	SOLID_EVENTS = 100,
};

static struct trace_change *add(struct changes *all, enum measure measure, int side,
				const char *name, double value, uint64_t count)
{
	AUTO_FREE char *key = xasprintf("%d %s", measure, name);
	size_t number = string_table_add(&all->keys, span_of_text(key));
	if (number > all->count)
		*APPEND(all->items, all->count) =
			(struct trace_change){ .measure = measure,
					       .name = xstrdup(name),
					       .is_time = measure != MEASURE_EVENTS };
	struct trace_change *change = &all->items[number - 1];
	double *sum = &change->values[side];
	*sum = measure == MEASURE_WORST_LATENCY ? MAX(*sum, value) : *sum + value;
	change->counts[side] += count;
	change->is_in[side] = all->has[measure][side] = true;
	return change;
}

static void add_threads(struct changes *all, int side, const struct machine_summary *s)
{
	FOR_EACH(row, s->threads.items, s->threads.count) {
		const struct thread_status *status = row->status;
		const char *name = *row->name ? row->name : "<...>";
		if (row->time)
			add(all, MEASURE_CPU_TIME, side, name, (double)row->time, 1)->is_partial |=
				!status->is_new ||
				!(row->thread->has_exited || row->thread->is_dead);
		if (!status->wake_ups)
			continue;
		add(all, MEASURE_MEAN_LATENCY, side, name, (double)status->latency_total,
		    status->wake_ups);
		add(all, MEASURE_WORST_LATENCY, side, name, (double)status->latency_max, 1);
	}
}

static void add_side(struct changes *all, int side, const struct machine_summary *s)
{
	all->durations[side] = s->end - s->start - s->schedule.suspended;
	add_threads(all, side, s);
	FOR_EACH(row, s->slices.items, s->slices.count) {
		AUTO_FREE char *name = summary_slice_name(row);
		add(all, MEASURE_SLICE, side, name, (double)row->values.total, row->values.count);
	}
	FOR_EACH(row, s->types.items, s->types.count) {
		AUTO_FREE char *name =
			xasprintf("%s%s%s", row->source, *row->source ? "/" : "", row->name);
		add(all, MEASURE_EVENTS, side, name, (double)row->values.count, row->values.count);
	}
	FOR_EACH(profile, s->profiles.items, s->profiles.count) {
		FOR_EACH(function, profile->functions, profile->function_count) {
			AUTO_FREE char *name = xasprintf("%s (%s)", function->name, profile->name);
			if (function->own)
				add(all, MEASURE_FUNCTION, side, name, (double)function->own, 1)
					->is_time = profile->is_time;
		}
	}
}

static bool is_solid(const struct changes *all, const struct trace_change *change)
{
	double difference = fabs(change->values[1] - change->values[0]);
	double shorter = (double)MIN(all->durations[0], all->durations[1]);
	double fewer = (double)MIN(change->counts[0], change->counts[1]);
	if (change->measure == MEASURE_WORST_LATENCY) // which is a single value
		return false;
	if (change->measure == MEASURE_MEAN_LATENCY)
		return fewer >= SOLID_WAKE_UPS && difference >= SOLID_LATENCY_NS;
	if (change->measure == MEASURE_SLICE)
		return difference * fewer * SOLID_SLICE_SHARE >= shorter;
	double amount = change->is_rate ? difference * shorter / NS_PER_S : difference;
	return change->is_time ? amount * SOLID_CPU_SHARE >= shorter : amount >= SOLID_EVENTS;
}

// Turns the sums into what is compared. Returns false if there is nothing to compare, or no change.
static bool finish(const struct changes *all, struct trace_change *change)
{
	enum measure measure = change->measure;
	bool is_in_both = change->is_in[0] && change->is_in[1];
	bool is_amount = measure == MEASURE_CPU_TIME || measure >= MEASURE_EVENTS;
	if (!all->has[measure][0] || !all->has[measure][1] || (!is_amount && !is_in_both))
		return false;
	change->is_rate = is_amount && (measure != MEASURE_CPU_TIME || change->is_partial ||
					!is_in_both || change->counts[0] != change->counts[1]);
	for (int side = 0; side < 2; side++) {
		if (change->is_rate)
			change->values[side] *= NS_PER_S / (double)MAX(all->durations[side], 1);
		else if (measure == MEASURE_MEAN_LATENCY || measure == MEASURE_SLICE)
			change->values[side] /= (double)change->counts[side];
	}
	change->is_solid = is_solid(all, change);
	return change->values[0] != change->values[1];
}

static int compare(const void *a, const void *b)
{
	const struct trace_change *left = a, *right = b;
	if (left->measure != right->measure)
		return left->measure < right->measure ? -1 : 1;
	if (left->weight != right->weight)
		return left->weight > right->weight ? -1 : 1;
	return strcmp(left->name, right->name);
}

void changes_find(struct changes *all, const struct machine_summary *before,
		  const struct machine_summary *after)
{
	*all = (struct changes){ 0 };
	add_side(all, 0, before);
	add_side(all, 1, after);
	double seconds = (double)MAX(all->durations[0], all->durations[1]) / NS_PER_S;
	size_t kept = 0;
	FOR_EACH(change, all->items, all->count) {
		if (!finish(all, change)) {
			free(change->name);
			continue;
		}
		change->weight = fabs(change->values[1] - change->values[0]) *
				 (change->is_rate ? seconds : 1);
		all->items[kept++] = *change;
	}
	all->count = kept;
	if (kept)
		qsort(all->items, kept, sizeof(*all->items), compare);
}

void changes_deinit(struct changes *all)
{
	FOR_EACH(change, all->items, all->count)
		free(change->name);
	free(all->items);
	string_table_deinit(&all->keys);
}

double change_growth(const struct trace_change *change)
{
	return change->values[0] > 0 ? 100 * (change->values[1] / change->values[0] - 1)
				     : (double)INFINITY;
}
