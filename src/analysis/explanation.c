#include "analysis/explanation.h"

#include "base/cleanup.h"

enum {
	MAX_CHAIN = 32,	     // of threads that wait for each other
	MAX_ITEMS = 1 << 16, // parts, and details
};

struct time_range {
	uint64_t from, to;
};

static struct time_range overlap(struct time_range range, const struct history_step *step)
{
	uint64_t from = MAX(range.from, step->start);
	return (struct time_range){ from, MAX(from, MIN(range.to, step->end)) };
}

// `visit` is told what a CPU did in a range: a STEP_RUN, a STEP_INTERRUPT, or NULL if that is not
// known.
struct cpu_visitor {
	void (*visit)(struct cpu_visitor *visitor, const struct history_step *step,
		      struct time_range range);
};

// Visits a range without interrupts. What `run` does not cover of it is unknown.
static void visit_run(struct cpu_visitor *visitor, const struct history_step *run,
		      struct time_range range)
{
	if (range.to <= range.from)
		return;
	struct time_range known =
		run->kind == STEP_RUN ? overlap(range, run) : (struct time_range){ 0, 0 };
	if (known.to > known.from) {
		visitor->visit(visitor, run, known);
		visit_run(visitor, &(struct history_step){ 0 },
			  (struct time_range){ range.from, known.from });
		visit_run(visitor, &(struct history_step){ 0 },
			  (struct time_range){ known.to, range.to });
	} else {
		visitor->visit(visitor, NULL, range);
	}
}

// Visits all of a range, going back in time from the CPU's step `number`. Steps are in the order of
// their ends, so a run is met before the interrupts that are inside it.
static void walk_cpu(struct step_history *history, uint32_t number, struct time_range rest,
		     struct cpu_visitor *visitor)
{
	struct history_step run = { 0 };
	while (number && rest.to > rest.from) {
		struct history_step step = history_get(history, number);
		number = step.earlier;
		uint64_t end = MIN(rest.to, MAX(step.end, rest.from));
		visit_run(visitor, &run, (struct time_range){ end, rest.to });
		rest.to = end;
		struct time_range inside = overlap(rest, &step);
		if (step.kind == STEP_RUN) {
			run = step;
		} else if (inside.to > inside.from) {
			visitor->visit(visitor, &step, inside);
			rest.to = inside.from;
		}
	}
	visit_run(visitor, &run, rest);
}

// Returns the index of the part, or 0 past the limit. `step` gives its priority, CPU and call.
static uint32_t add_part(struct explanation *e, struct time_part wanted, struct time_range range,
			 const struct history_step *step)
{
	const uint32_t key[] = { wanted.parent, wanted.kind, wanted.subject,
				 wanted.is_uninterruptible };
	size_t index = string_table_find(&e->part_keys, (struct span){ key, sizeof(key) });
	e->is_cut |= !index && e->part_count == MAX_ITEMS;
	if (range.to <= range.from || (!index && e->part_count == MAX_ITEMS))
		return 0;
	if (!index) {
		index = string_table_add(&e->part_keys, (struct span){ key, sizeof(key) });
		wanted.priority = NO_PRIORITY;
		*APPEND(e->parts, e->part_count) = wanted;
	}
	struct time_part *part = &e->parts[index];
	part->time += range.to - range.from;
	if (step && range.to - range.from > part->longest) {
		part->longest = range.to - range.from;
		part->priority = step->priority;
		part->cpu = step->cpu;
		part->call = step->call;
		part->file = step->file;
		part->follows_fault = step->follows_fault;
	}
	return (uint32_t)index;
}

static void add_detail(struct explanation *e, struct detail wanted)
{
	const uint32_t key[] = { wanted.kind, wanted.thread, wanted.subject };
	size_t number = string_table_find(&e->detail_keys, (struct span){ key, sizeof(key) });
	if (number) {
		e->details[number - 1].amount += wanted.amount;
	} else if (e->detail_count < MAX_ITEMS) {
		string_table_add(&e->detail_keys, (struct span){ key, sizeof(key) });
		*APPEND(e->details, e->detail_count) = wanted;
	}
}

// Divides a thread's run, or its wait for a CPU.
struct divider {
	struct cpu_visitor visitor;
	struct explanation *explanation;
	const struct history_step *step; // the thread's
	uint32_t parent, thread;
};

static void divide(struct cpu_visitor *visitor, const struct history_step *step,
		   struct time_range range)
{
	const struct divider *d = (struct divider *)visitor;
	struct explanation *e = d->explanation;
	struct time_part part = { PART_UNKNOWN, .parent = d->parent, .thread = d->thread };
	bool is_running = d->step->kind == STATE_RUNNING;
	if (step && step->kind == STEP_INTERRUPT) {
		part.kind = PART_INTERRUPTED;
		if (is_running && !(part.parent = add_part(e, part, range, d->step)))
			return;
		part.kind = PART_INTERRUPT;
		part.subject = step->subject;
	} else if (is_running) {
		part.kind = PART_RUNNING;
		step = d->step;
		if (step->subject)
			add_detail(e, (struct detail){ DETAIL_FREQUENCY, d->thread, step->subject,
						       range.to - range.from });
	} else if (step) {
		part.kind =
			explanation_thread(e, step->subject)->tid ? PART_OTHER_THREAD : PART_IDLE;
		part.subject = step->subject;
	}
	add_part(e, part, range, step);
}

static void walk_thread(struct explanation *e, uint32_t number, struct time_range rest,
			struct time_part part, int depth);

static void add_sleep(struct explanation *e, const struct history_step *step,
		      struct time_range range, struct time_part part, int depth)
{
	static const uint8_t kinds[] = {
		[WOKEN_UNSEEN] = PART_UNSEEN_WAIT,
		[WOKEN_BY_THREAD] = PART_THREAD_WAIT,
		[WOKEN_BY_INTERRUPT] = PART_INTERRUPT_WAIT,
		[WOKEN_BY_TIMER] = PART_TIMER_WAIT,
		[WOKEN_BY_IO] = PART_IO_WAIT,
	};
	bool has_waker = step->wake_kind == WOKEN_BY_THREAD;
	if (step->kind == STEP_UNBORN)
		part.kind = has_waker ? PART_UNBORN : PART_UNKNOWN;
	else
		part.kind = kinds[step->wake_kind];
	part.subject = step->subject;
	part.is_uninterruptible = step->kind == STATE_BLOCKED;
	uint32_t index = add_part(e, part, range, step);
	e->is_cut |= has_waker && depth == MAX_CHAIN;
	if (index && has_waker && depth < MAX_CHAIN)
		walk_thread(e, step->link, range,
			    (struct time_part){ .parent = index, .thread = step->subject },
			    depth + 1);
}

static void add_period(struct explanation *e, const struct history_step *step,
		       struct time_range range, struct time_part part, int depth)
{
	if (step->call && step->kind != STATE_UNKNOWN)
		add_detail(e, (struct detail){ DETAIL_SYSCALL, part.thread, step->call - 1U,
					       range.to - range.from });
	struct divider divider = { { divide }, e, step, part.parent, part.thread };
	if (step->kind == STATE_UNKNOWN) {
		add_part(e, part, range, NULL);
	} else if (step->kind == STATE_RUNNING) {
		walk_cpu(&e->history->history, step->link, range, &divider.visitor);
	} else if (state_is_runnable(step->kind) || step->kind == STEP_LATE_TIMER) {
		part.kind = step->kind == STEP_LATE_TIMER ? PART_LATE_TIMER : PART_WAITING;
		part.subject = step->cpu;
		e->moved_time += step->has_moved ? range.to - range.from : 0;
		if ((divider.parent = add_part(e, part, range, step)))
			walk_cpu(&e->history->history, step->link, range, &divider.visitor);
	} else {
		add_sleep(e, step, range, part, depth);
	}
}

// True for a thread's step that has no length, such as a page fault.
static bool is_mark(const struct history_step *step)
{
	return step->kind >= STEP_PAGE_FAULT;
}

// Divides a range among the thread's periods, going back in time from its step `number`. Time that
// no period covers is unknown. `part` gives the parent and the thread of the new parts.
static void walk_thread(struct explanation *e, uint32_t number, struct time_range whole,
			struct time_part part, int depth)
{
	part.kind = PART_UNKNOWN;
	uint64_t left_until = whole.to;
	while (number) {
		struct history_step step = history_get(&e->history->history, number);
		number = step.earlier;
		if (step.end < whole.from)
			break;
		if (is_mark(&step) && step.end <= whole.to)
			add_detail(e,
				   (struct detail){ (enum detail_kind)(DETAIL_PAGE_FAULTS +
								       step.kind - STEP_PAGE_FAULT),
						    part.thread, step.subject, 1 });
		struct time_range range =
			overlap((struct time_range){ whole.from, left_until }, &step);
		if (range.to == range.from)
			continue;
		add_part(e, part, (struct time_range){ range.to, left_until }, NULL);
		add_period(e, &step, range, part, depth);
		left_until = range.from;
	}
	add_part(e, part, (struct time_range){ whole.from, left_until }, NULL);
}

static int compare_details(const void *a, const void *b)
{
	const struct detail *left = a, *right = b;
	if (left->kind != right->kind)
		return left->kind < right->kind ? -1 : 1;
	if (left->amount != right->amount)
		return left->amount > right->amount ? -1 : 1;
	return (left->subject > right->subject) - (left->subject < right->subject);
}

static int shorter_first(const void *a, const void *b)
{
	const struct time_part *left = *(struct time_part *const *)a,
			       *right = *(struct time_part *const *)b;
	if (left->time != right->time)
		return left->time < right->time ? -1 : 1;
	return (left > right) - (left < right);
}

// Puts each part at the front of its parent's list, the shortest first, so that the longest leads.
static void link_parts(struct explanation *e)
{
	size_t count = e->part_count - 1;
	AUTO_FREE struct time_part **order = xcalloc(count + 1, sizeof(struct time_part *));
	for (size_t i = 0; i < count; i++)
		order[i] = &e->parts[i + 1];
	qsort(order, count, sizeof(struct time_part *), shorter_first);
	FOR_EACH(part, order, count) {
		struct time_part *parent = &e->parts[(*part)->parent];
		(*part)->next_sibling = parent->first_child;
		parent->first_child = (uint32_t)(*part - e->parts);
	}
}

void explanation_make(struct explanation *e, struct window_history *history)
{
	const struct delay_window *window = history->window;
	struct time_part root = { PART_WINDOW, .time = window->to - window->from,
				  .thread = window->thread->index };
	*e = (struct explanation){ .history = history };
	*APPEND(e->parts, e->part_count) = root;
	walk_thread(e, window_history_last(history, root.thread),
		    (struct time_range){ window->from, window->to },
		    (struct time_part){ .thread = root.thread }, 0);
	link_parts(e);
	if (e->detail_count)
		qsort(e->details, e->detail_count, sizeof(*e->details), compare_details);
}

void explanation_deinit(struct explanation *e)
{
	free(e->parts);
	free(e->details);
	string_table_deinit(&e->part_keys);
	string_table_deinit(&e->detail_keys);
}

const struct time_part *explanation_main_part(const struct explanation *e)
{
	const struct time_part *part = e->parts;
	while (part->first_child)
		part = &e->parts[part->first_child];
	return part;
}

uint64_t explanation_total(const struct explanation *e, enum part_kind kind)
{
	uint64_t total = 0;
	FOR_EACH(part, e->parts, e->part_count)
		total += part->kind == kind ? part->time : 0;
	return total;
}

const struct detail *explanation_detail(const struct explanation *e, enum detail_kind kind,
					uint32_t thread)
{
	FOR_EACH(detail, e->details, e->detail_count)
		if (detail->kind == kind && detail->thread == thread)
			return detail;
	return NULL;
}

struct timeline {
	struct cpu_visitor visitor;
	struct time_range window;
	size_t count;
	double (*times)[PART_UNSEEN_WAIT + 1]; // for each column
};

static void add_to_columns(const struct timeline *t, enum part_kind kind, struct time_range range)
{
	double width = (double)(t->window.to - t->window.from) / (double)t->count;
	double from = (double)(range.from - t->window.from) / width,
	       to = (double)(range.to - t->window.from) / width;
	for (size_t i = (size_t)from; i < t->count && (double)i < to; i++) {
		double share = MIN(to, (double)i + 1) - MAX(from, (double)i);
		t->times[i][kind] += share;
		t->times[i][PART_UNKNOWN] -= share;
	}
}

static void add_run_to_columns(struct cpu_visitor *visitor, const struct history_step *step,
			       struct time_range range)
{
	add_to_columns((struct timeline *)visitor,
		       step && step->kind == STEP_INTERRUPT ? PART_INTERRUPTED : PART_RUNNING,
		       range);
}

void explanation_timeline(const struct explanation *e, uint32_t thread, enum part_kind *columns,
			  size_t count)
{
	struct step_history *history = &e->history->history;
	const struct delay_window *window = e->history->window;
	struct timeline t = { { add_run_to_columns },
			      { window->from, window->to },
			      count,
			      xcalloc(count, sizeof(*t.times)) };
	for (uint32_t number = window_history_last(e->history, thread); number;) {
		struct history_step step = history_get(history, number);
		number = step.earlier;
		struct time_range range = overlap(t.window, &step);
		if (range.to == range.from || step.kind == STATE_UNKNOWN ||
		    step.kind == STEP_UNBORN)
			continue;
		if (step.kind == STATE_RUNNING)
			walk_cpu(history, step.link, range, &t.visitor);
		else
			add_to_columns(
				&t, state_is_runnable(step.kind) ? PART_WAITING : PART_UNSEEN_WAIT,
				range);
	}
	for (size_t i = 0; i < count; i++) {
		t.times[i][PART_UNKNOWN] += 1;
		columns[i] = PART_UNKNOWN;
		for (enum part_kind kind = PART_RUNNING; kind <= PART_UNSEEN_WAIT; kind++)
			if (t.times[i][kind] > t.times[i][columns[i]])
				columns[i] = kind;
	}
	free(t.times);
}
