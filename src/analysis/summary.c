#include "analysis/summary.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/text.h"

// Returns the index of the row, which is added if it is new.
static size_t find_row(struct named_rows *rows, const char *source, struct span name)
{
	name.size = MIN(name.size, SUMMARY_MAX_NAME);
	rows->key.size = 0;
	buffer_append(&rows->key, source, strlen(source) + 1);
	buffer_append(&rows->key, name.data, name.size);
	size_t number = string_table_find(&rows->keys, span_of(&rows->key));
	if (number)
		return number - 1;

	if (rows->count < SUMMARY_MAX_KINDS) {
		string_table_add(&rows->keys, span_of(&rows->key));
		*APPEND(rows->items, rows->count) =
			(struct named_row){ .source = xstrndup(source, SUMMARY_MAX_NAME),
					    .name = span_to_text(name) };
	} else if (rows->count == SUMMARY_MAX_KINDS) {
		*APPEND(rows->items, rows->count) =
			(struct named_row){ .source = xstrdup(""),
					    .name = xstrdup("(all others)") };
	}
	return rows->count - 1;
}

static void count_event(struct machine_summary *s, const struct event *event)
{
	size_t place = event->type ? (size_t)map_get(&s->rows_by_type, event->type->index) : 0;
	if (!place) {
		place = 1 + find_row(&s->types, event->type ? event->type->group : "", event->name);
		if (event->type)
			map_set(&s->rows_by_type, event->type->index, place);
	}
	s->types.items[place - 1].values.count++;
	s->events++;
}

static void note_time(struct machine_summary *s, const struct event_filter *filter,
		      const struct event *event)
{
	if (UNLIKELY(!s->has_begun)) {
		// The summary starts at --from only if the trace has events before that.
		bool is_cut = filter && s->has_earlier_events;
		s->schedule.states.start = s->start =
			is_cut ? event_filter_time(filter, &filter->from, 0) : event->time;
		s->has_begun = true;
	}
	s->end = MAX(s->end, event->time);
}

static struct machine_summary *summary_of(struct summary *all, struct machine *machine)
{
	while (UNLIKELY(all->machine_count <= machine->index))
		*APPEND(all->machines, all->machine_count) = NULL;
	struct machine_summary *s = all->machines[machine->index];
	if (LIKELY(s))
		return s;
	s = all->machines[machine->index] = xcalloc(1, sizeof(*s));
	s->machine = machine;
	schedule_init(&s->schedule, machine, all->worst_wakeups);
	s->schedule.states.start = UINT64_MAX;
	s->schedule.states.filter = all->filter;
	kernel_slices_init(&s->kernel_slices, machine);
	return s;
}

static NO_INLINE void add_sample(struct machine_summary *s, const struct event *sample)
{
	process_table_add(&s->process_table, sample);
	if (sample->kind != EVENT_COUNTER)
		return;
	counter_rows_add(&s->counters, sample);
	if (!s->has_begun && !s->samples)
		s->start = sample->time;
	if (!s->has_begun)
		s->end = sample->time;
	s->samples++;
}

static void add_slice(struct machine_summary *s, const struct event *event,
		      struct finished_slice slice)
{
	size_t index = find_row(&s->slices, slice.source, slice.name);
	struct named_row *row = &s->slices.items[index];
	if (!row->values.count || slice.duration > row->values.max) {
		row->slowest_start = event->time - slice.duration;
		row->slowest_cpu = event->cpu;
		row->slowest_thread = event->thread;
	}
	histogram_add(&row->values, slice.duration);
}

// A slice or a counter has a name of its own, which -e can match in place of its event's.
static bool is_wanted_as(struct event_filter *filter, const struct event *event, const char *source,
			 struct span name)
{
	return event_filter_wants(filter, event->thread, event->cpu) &&
	       event_filter_wants_name(filter, source, name);
}

// Every event is followed, since it may change a state or begin a slice. The filter decides what is
// counted.
static void add_event(struct machine_summary *s, struct event_filter *filter,
		      const struct event *event, bool is_wanted)
{
	bool is_in_time =
		LIKELY(!filter) || event->time >= event_filter_time(filter, &filter->from, 0);
	if (event->kind != EVENT_LOSS) {
		if (is_in_time)
			note_time(s, filter, event);
		else
			s->has_earlier_events = true;
		if (is_wanted)
			count_event(s, event);
	}
	if (UNLIKELY(event->stack) && is_wanted)
		profiles_add(&s->profiles, event);
	bool may_be_counter = event->kind == EVENT_COUNTER || event_role_of(event) == ROLE_PRINT;
	if (may_be_counter &&
	    (is_wanted ||
	     (is_in_time && is_wanted_as(filter, event, "", counter_plain_name(event)))))
		counter_rows_add(&s->counters, event);

	struct finished_slice slice = { "track", event->name, event->duration };
	bool ends_slice = event->has_duration;
	if (event->kind == EVENT_KERNEL || event_is_kernel_loss(event)) {
		schedule_add(&s->schedule, event);
		ends_slice = kernel_slices_add(&s->kernel_slices, event, &slice);
	}
	if (ends_slice &&
	    (is_wanted || (is_in_time && is_wanted_as(filter, event, slice.source, slice.name))))
		add_slice(s, event, slice);
}

// An event after --to shows that the recording went on until then. If there was one before --from
// too, the whole time between the two is known, even if no event lies in it.
static void add_event_after_end(struct machine_summary *s, const struct event_filter *filter,
				const struct event *event)
{
	uint64_t to = event_filter_time(filter, &filter->to, 0);
	if (!s->has_begun &&
	    (!s->has_earlier_events || event_filter_time(filter, &filter->from, 0) > to))
		return;
	note_time(s, filter, event);
	s->end = to;
	schedule_add_after_end(&s->schedule, event, to);
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct summary *all = (struct summary *)consumer;
	struct machine_summary *s = summary_of(all, machine);
	struct event_filter *filter = all->filter;
	enum filter_verdict verdict = FILTER_KEEP;
	if (UNLIKELY(filter)) {
		// The process table may be older than all events, and holds for any time.
		if (event->is_sample && event->kind == EVENT_INSTANT)
			verdict = event_filter_wants(filter, event->thread, NO_CPU) ? FILTER_KEEP
										    : FILTER_SKIP;
		else
			verdict = event_filter_apply(filter, machine, event);
		if (verdict == FILTER_STOP && !event->is_sample)
			add_event_after_end(s, filter, event);
		// The rest of the trace is still read, for its account of loss.
		if (verdict == FILTER_STOP)
			return !filter->lacks_times;
	}
	if (LIKELY(!event->is_sample))
		add_event(s, filter, event, verdict == FILTER_KEEP);
	else if (verdict == FILTER_KEEP)
		add_sample(s, event);
	return true;
}

static void take_gap(struct event_consumer *consumer, struct machine *machine,
		     const struct gap *gap)
{
	struct machine_summary *s = summary_of((struct summary *)consumer, machine);
	const struct event_filter *filter = ((struct summary *)consumer)->filter;
	if (filter && s->end >= event_filter_time(filter, &filter->to, UINT64_MAX))
		return;
	schedule_add_gap(&s->schedule, gap, s->end);
	kernel_slices_add_gap(&s->kernel_slices, gap->until);
}

void summary_init(struct summary *s, size_t worst_wakeups)
{
	*s = (struct summary){ .consumer = { take_event, take_gap, &s->account,
					     .takes_process_table = true },
			       .worst_wakeups = MIN(worst_wakeups, SCHEDULE_MAX_WORST) };
}

static void free_rows(struct named_rows *rows)
{
	FOR_EACH(row, rows->items, rows->count) {
		free(row->source);
		free(row->name);
		histogram_deinit(&row->values);
	}
	free(rows->items);
	string_table_deinit(&rows->keys);
	buffer_deinit(&rows->key);
}

static void machine_summary_destroy(struct machine_summary *s)
{
	if (!s)
		return;
	free_rows(&s->types);
	free_rows(&s->slices);
	counter_rows_deinit(&s->counters);
	process_table_deinit(&s->process_table);
	profiles_deinit(&s->profiles);
	free(s->threads.items);
	free(s->processes.items);
	schedule_deinit(&s->schedule);
	strings_deinit(&s->left_out);
	map_deinit(&s->rows_by_type);
	kernel_slices_deinit(&s->kernel_slices);
	free(s);
}

void summary_deinit(struct summary *s)
{
	FOR_EACH(machine, s->machines, s->machine_count)
		machine_summary_destroy(*machine);
	free(s->machines);
	account_deinit(&s->account);
	verdict_deinit(&s->verdict);
}

static int larger_first(uint64_t a, uint64_t b)
{
	return (a < b) - (a > b);
}

static int compare_named(const void *a, const void *b)
{
	const struct named_row *left = a, *right = b;
	int order = larger_first(left->values.total, right->values.total);
	if (!order)
		order = larger_first(left->values.count, right->values.count);
	return order ? order : strcmp(left->name, right->name);
}

static int compare_times(const void *a, const void *b)
{
	const struct time_row *left = a, *right = b;
	int order = larger_first(left->time, right->time);
	return order ? order : larger_first(right->id, left->id);
}

static void sort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *))
{
	if (count)
		qsort(items, count, size, compare);
}

// The best name for the process of `member`. `leader` is its main thread, or NULL.
static const char *name_of_process(const struct thread *leader, const struct thread *member)
{
	if (leader && leader->process_name)
		return leader->process_name;
	if (leader && leader->name.size)
		return leader->name.text;
	return member->name.text;
}

// Makes the rows of threads and processes. A thread whose process is unknown counts as a process.
static void list_times(struct machine_summary *s, const struct threads *threads)
{
	AUTO(map_deinit) struct map places = { 0 };
	for (size_t i = 0; i < s->schedule.states.count; i++) {
		const struct thread *thread = threads->items[i];
		const struct thread_status *status = &s->schedule.states.items[i];
		uint64_t time = status->totals[STATE_RUNNING], any_time = 0;
		for (int state = STATE_RUNNING; state < STATE_COUNT; state++)
			any_time += status->totals[state];
		if (!thread->tid || !(s->has_waits ? any_time : time))
			continue;
		*APPEND(s->threads.items, s->threads.count) =
			(struct time_row){ thread, thread->tid, thread->name.text, time, status };
		if (!time)
			continue;
		uint32_t pid = thread->pid ? thread->pid : thread->tid;
		const struct thread *leader = pid == thread->tid ? thread : thread->leader;
		// The kernel reuses ids, so a process goes by its main thread where that is known.
		uint64_t key = leader ? leader->index : (uint64_t)pid << 32;
		if (!map_get(&places, key)) {
			*APPEND(s->processes.items, s->processes.count) =
				(struct time_row){ leader, pid, name_of_process(leader, thread), 0,
						   NULL };
			map_set(&places, key, s->processes.count);
		}
		s->processes.items[map_get(&places, key) - 1].time += time;
	}
}

// Decides which of the schedule's results can be trusted, and says why the others are left out.
static void judge_schedule(struct machine_summary *s)
{
	const struct schedule *schedule = &s->schedule;
	const struct visibility *visibility = &schedule->visibility;
	if (schedule_is_broken(schedule)) {
		strings_addf(&s->left_out,
			     "CPU times, load and wake-up latencies: %" PRIu64 " of %" PRIu64
			     " switches do not follow from the one before, as under a filter",
			     schedule->breaks, schedule->switches);
		return;
	}
	s->has_waits = schedule_has_all_wakings(schedule);
	list_times(s, &s->machine->threads);
	s->has_load = !visibility->hides_switches;
	s->has_wakeups = true;
	if (!schedule->switches)
		return;
	if (!s->has_waits && !visibility->scope->has_cpu_mask)
		strings_add(&s->left_out,
			    "the times that threads wait and sleep: they need every sched_waking");
	if (visibility->filter)
		strings_add(&s->left_out, "load, and the times of threads whose switches the "
					  "filter on sched_switch may hide");
	else if (visibility->hides_switches)
		strings_add(
			&s->left_out,
			"load, and the times of other threads: only some threads were recorded");
	if (visibility->scope->has_cpu_mask)
		strings_add(&s->left_out, "wake-up latencies, waits, and time on other CPUs: only "
					  "some CPUs were recorded");
}

static void finish_machine(struct machine_summary *s)
{
	schedule_finish(&s->schedule, s->end);
	judge_schedule(s);
	AUTO(strings_deinit) struct strings sources = { 0 };
	kernel_slices_list_left_out(&s->kernel_slices, &sources);
	FOR_EACH(source, sources.items, sources.count)
		strings_addf(&s->left_out, "%s slices: a filter may hide their beginnings or ends",
			     *source);
	if (s->counters.is_full)
		strings_addf(&s->left_out, "the counters after the first %d", COUNTERS_MAX);
	counter_rows_sort(&s->counters);
	process_table_sort(&s->process_table);
	sort(s->types.items, s->types.count, sizeof(struct named_row), compare_named);
	sort(s->slices.items, s->slices.count, sizeof(struct named_row), compare_named);
	sort(s->threads.items, s->threads.count, sizeof(struct time_row), compare_times);
	sort(s->processes.items, s->processes.count, sizeof(struct time_row), compare_times);
}

void summary_finish(struct summary *s, bool is_damaged)
{
	size_t kept = 0;
	FOR_EACH(machine, s->machines, s->machine_count) {
		if (!*machine || !((*machine)->has_begun || (*machine)->samples ||
				   (*machine)->process_table.count)) {
			machine_summary_destroy(*machine);
			continue;
		}
		finish_machine(*machine);
		profiles_finish(&(*machine)->profiles, s->keeps_recursion);
		s->events += (*machine)->events;
		s->machines[kept++] = *machine;
	}
	s->machine_count = kept;
	if (!kept)
		*APPEND(s->machines, s->machine_count) = xcalloc(1, sizeof(struct machine_summary));
	s->verdict = account_judge(&s->account);
	if (is_damaged)
		verdict_add_doubt(&s->verdict, VERDICT_DAMAGED_INPUT);
}

char *summary_slice_name(const struct named_row *row)
{
	bool is_plain = text_equal(row->source, "track") || text_equal(row->source, "syscall");
	return is_plain ? xstrdup(row->name) : xasprintf("%s %s", row->source, row->name);
}

static uint64_t column_start(const struct machine_summary *s, unsigned column)
{
	uint64_t duration = s->end - s->start;
	return duration / SUMMARY_COLUMNS * column +
	       duration % SUMMARY_COLUMNS * column / SUMMARY_COLUMNS;
}

int summary_load(const struct machine_summary *s, const struct cpu_schedule *cpu, unsigned column)
{
	struct load load = schedule_load(&s->schedule, cpu, column_start(s, column),
					 column_start(s, column + 1));
	if (!load.known)
		return -1;
	// Rounds to the nearest percent, by way of halves.
	double halves = 200 * (double)load.busy / (double)load.known;
	return (int)MIN(halves + 1, 200) / 2;
}
