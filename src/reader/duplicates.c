#include "reader/duplicates.h"

#include "base/clock.h"
#include "base/text.h"

enum {
	KEPT_EVENTS = 8, // an interrupt's events may come between the copies
	MAX_DISTANCE_NS = 10 * NS_PER_MS,
	MAX_COPIES = 4, // of one event, whose parts are remembered
};

struct recent_event {
	const struct event_type *type; // NULL in an unused entry
	const struct origin *origin;
	uint64_t time;
	uint32_t tid;
	uint32_t copied_in[MAX_COPIES]; // parts; the rest is 0
	struct buffer body;
};

struct recent_events {
	struct recent_event events[KEPT_EVENTS];
	size_t count; // ever added
	const struct origin
		*switchers[2]; // that of the latest switch, and the latest of another part
};

void duplicates_deinit(struct duplicates *duplicates)
{
	FOR_EACH(slot, duplicates->cpus.slots, duplicates->cpus.capacity) {
		struct recent_events *cpu =
			slot->value ? map_get_pointer(&duplicates->cpus, slot->key) : NULL;
		for (size_t i = 0; cpu && i < KEPT_EVENTS; i++)
			buffer_deinit(&cpu->events[i].body);
	}
	map_free_pointers(&duplicates->cpus);
	map_deinit(&duplicates->floors);
	values_deinit(&duplicates->other);
}

void duplicates_continue(struct duplicates *duplicates, uint16_t origin, uint32_t cpu,
			 uint64_t time)
{
	if (time)
		map_set(&duplicates->floors, (uint64_t)origin << 32 | cpu, time);
}

// Each session hashes pointers in its own way, into numbers that have bit 31.
static bool may_be_pointer(const struct value *value)
{
	return value->kind != VALUE_SIGNED && value->number >> 31;
}

static bool values_differ(const struct value *a, const struct value *all_a, const struct value *b,
			  const struct value *all_b)
{
	if (value_is_integer(a) && value_is_integer(b))
		return a->number != b->number && !(may_be_pointer(a) && may_be_pointer(b));
	if (a->kind != b->kind)
		return false; // one side lacks it, or has it in another form
	if (a->kind == VALUE_TEXT)
		return !span_equal(a->text, b->text);
	if (a->kind != VALUE_LIST)
		return false;
	for (uint32_t i = 0; i < MIN(a->count, b->count); i++)
		if (values_differ(&all_a[a->first + i], all_a, &all_b[b->first + i], all_b))
			return true;
	return a->count != b->count;
}

static bool has_same_values(struct duplicates *duplicates, const struct recent_event *candidate,
			    const struct event *event)
{
	size_t count =
		values_read_message(&duplicates->other, candidate->type, span_of(&candidate->body));
	const struct value *others = duplicates->other.items;
	FOR_EACH(value, event->values, event->field_count)
		FOR_EACH(other, others, count)
			if (span_equal(value->name, other->name) &&
			    values_differ(value, event->values, other, others))
				return false;
	return true;
}

// If one part begins only after the other has ended, two equal events are more likely two
// occurrences than copies. Two Perfetto traces need no such test: they say which stream they
// continue, and duplicates_continue has been told.
static bool may_overlap(const struct origin *a, const struct origin *b)
{
	return a->part != b->part &&
	       ((a->was_prescanned && b->was_prescanned) ||
		(a->first_time <= b->last_time && b->first_time <= a->last_time));
}

// Notes that the part has its copy of the candidate. False if it has had one before.
static bool claim(struct recent_event *candidate, uint32_t part)
{
	FOR_EACH(place, candidate->copied_in, MAX_COPIES) {
		if (*place == part)
			return false;
		if (!*place) {
			*place = part;
			break;
		}
	}
	return true;
}

static bool find_copy(struct duplicates *duplicates, struct recent_events *cpu,
		      const struct origin *origin, uint64_t floor, const struct event *event)
{
	for (size_t back = 1; back <= MIN(cpu->count, KEPT_EVENTS); back++) {
		struct recent_event *candidate = &cpu->events[(cpu->count - back) % KEPT_EVENTS];
		if (candidate->time <= floor || event->time - candidate->time > MAX_DISTANCE_NS)
			break;
		bool has_same_thread = candidate->tid == event->tid || candidate->tid == NO_TID ||
				       event->tid == NO_TID;
		if (may_overlap(candidate->origin, origin) && has_same_thread &&
		    text_equal(candidate->type->name, event->type->name) &&
		    has_same_values(duplicates, candidate, event) && claim(candidate, origin->part))
			return true;
	}
	return false;
}

// Takes a switch that is no copy. If two parts take turns on one CPU and have no switch in common,
// they are of different boots. That does not follow if both have boot ids, which have been compared
// already, or if a filter has left each with other switches.
static void note_switch(struct duplicates *duplicates, struct recent_events *cpu,
			const struct origin *origin)
{
	const struct origin **switchers = cpu->switchers;
	if (switchers[0] && switchers[0]->part == origin->part)
		return;
	const struct scope *scope = &origin->machine->host->scope;
	if (switchers[0] && switchers[1] && switchers[1]->part == origin->part &&
	    !duplicates->has_same_switch && !(origin->has_boot_id && switchers[0]->has_boot_id) &&
	    !scope->tids.count && !scope->filters.count)
		duplicates->has_conflict = true;
	switchers[1] = switchers[0];
	switchers[0] = origin;
}

bool duplicates_find(struct duplicates *duplicates, const struct trace_facts *facts,
		     const struct record *record, const struct event *event)
{
	const struct origin *origin = facts->origins[record->origin];
	uint64_t key = (uint64_t)origin->machine->index << 32 | record->cpu;
	struct recent_events *cpu = map_get_pointer(&duplicates->cpus, key);
	if (!cpu) {
		cpu = xcalloc(1, sizeof(*cpu));
		map_set(&duplicates->cpus, key, (uintptr_t)cpu);
	}
	bool is_switch = event->type->role == ROLE_SWITCH;
	uint64_t floor = map_get(&duplicates->floors, (uint64_t)record->origin << 32 | record->cpu);
	if (find_copy(duplicates, cpu, origin, floor, event)) {
		duplicates->count++;
		duplicates->has_same_switch |= is_switch;
		return true;
	}
	if (is_switch)
		note_switch(duplicates, cpu, origin);

	struct recent_event *kept = &cpu->events[cpu->count++ % KEPT_EVENTS];
	*kept = (struct recent_event){ event->type, origin, event->time,
				       event->tid,  { 0 },  kept->body };
	kept->body.size = 0;
	buffer_reserve(&kept->body, record->size + RECORD_SLACK);
	buffer_append(&kept->body, record + 1, record->size);
	return false;
}
