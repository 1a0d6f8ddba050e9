#include "analysis/window_history.h"

#include <stddef.h>

enum {
	MAX_NAMES = UINT16_MAX // of files, and of functions
};

struct last_step {
	uint32_t number;
	// What the thread's next step gets; see struct history_step.
	uint16_t call, file;
	bool follows_fault;
};

struct cpu_history {
	uint32_t last;
	uint32_t frequency_khz;
};

static struct window_history *owner_of(struct wake_causes *waits)
{
	return (struct window_history *)((char *)waits - offsetof(struct window_history, waits));
}

static struct last_step *last_of(struct window_history *h, const struct thread *thread)
{
	while (UNLIKELY(h->thread_count <= thread->index))
		*APPEND(h->threads, h->thread_count) = (struct last_step){ 0 };
	return &h->threads[thread->index];
}

static struct cpu_history *cpu_of(struct window_history *h, uint32_t cpu)
{
	while (UNLIKELY(h->cpu_count <= cpu))
		*APPEND(h->cpus, h->cpu_count) = (struct cpu_history){ 0 };
	return &h->cpus[cpu];
}

uint32_t window_history_last(const struct window_history *h, uint32_t index)
{
	return index < h->thread_count ? h->threads[index].number : 0;
}

static void add_to_thread(struct window_history *h, const struct thread *thread,
			  struct history_step step)
{
	struct last_step *last = last_of(h, thread);
	step.earlier = last->number;
	step.call = last->call;
	step.file = last->file;
	step.follows_fault = last->follows_fault;
	last->number = history_add(&h->history, &step);
}

static void add_to_cpu(struct window_history *h, struct history_step step)
{
	struct cpu_history *cpu = cpu_of(h, step.cpu);
	step.earlier = cpu->last;
	cpu->last = history_add(&h->history, &step);
}

// Brings the CPU's steps up to that time, and returns the last.
static uint32_t update_cpu(struct window_history *h, uint32_t cpu, uint64_t time)
{
	if (cpu >= TRANSLATOR_MAX_CPUS)
		return 0;
	const struct thread *running = wake_causes_running_on(&h->waits, cpu);
	struct thread_states *states = &h->waits.schedule.states;
	const struct thread_status *status = running ? thread_states_of(states, running) : NULL;
	if (status && status->state == STATE_RUNNING && status->cpu == cpu && status->since < time)
		thread_states_cut(states, running, time);
	return cpu_of(h, cpu)->last;
}

static uint64_t device_of(const struct window_history *h, const struct event_type *type,
			  uint64_t value)
{
	return print_format_device(value_names_format(&h->machine->names, type->group, type->name),
				   value);
}

static void add_sleep(struct window_history *h, const struct state_period *period,
		      const struct wake_cause *cause, uint64_t lateness, struct history_step step)
{
	const struct event *waking = period->cause;
	step.wake_kind = (uint8_t)cause->kind;
	step.subject = cause->name;
	if (cause->kind == WOKEN_BY_IO) {
		step.subject = (uint32_t)device_of(h, cause->io_type, cause->id);
	} else if (waking && cause->kind == WOKEN_BY_THREAD) {
		update_cpu(h, waking->cpu, period->end);
		step.subject = waking->thread->index;
		step.link = last_of(h, waking->thread)->number;
	}
	step.end -= lateness;
	add_to_thread(h, period->thread, step);
	if (!waking || !lateness)
		return;
	interrupts_cut(&h->waits.interrupts, waking->cpu, period->end);
	add_to_thread(h, period->thread,
		      (struct history_step){ step.end, period->end,
					     .link = update_cpu(h, waking->cpu, period->end),
					     .priority = period->priority,
					     .cpu = (uint16_t)waking->cpu,
					     .kind = STEP_LATE_TIMER });
}

static void take_period(struct wake_causes *waits, const struct state_period *period,
			const struct wake_cause *cause, uint64_t lateness)
{
	struct window_history *h = owner_of(waits);
	if (period->state == STATE_SLEEPING)
		last_of(h, period->thread)->follows_fault = false;
	if (period->end <= h->window->from || period->end == period->start)
		return;
	struct history_step step = { period->start, period->end, .priority = period->priority,
				     .cpu = period->cpu, .kind = (uint8_t)period->state };
	const struct event *event = period->cause;
	enum event_role role = event ? event->type->role : ROLE_NONE;
	if (period->state == STATE_RUNNING) {
		struct history_step run = step;
		run.kind = STEP_RUN;
		run.subject = period->thread->index;
		add_to_cpu(h, run);
		step.link = cpu_of(h, step.cpu)->last;
		step.subject = cpu_of(h, step.cpu)->frequency_khz;
	} else if (state_is_runnable(period->state)) {
		// Unless an event says where a woken thread was placed, that is where it runs.
		if (step.cpu == NO_CPU && role == ROLE_SWITCH)
			step.cpu = (uint16_t)event->cpu;
		step.has_moved = role == ROLE_SWITCH && step.cpu != event->cpu;
		step.link = update_cpu(h, step.cpu, period->end);
	} else if (period->state || role == ROLE_NEW_TASK || role == ROLE_WAKEUP_NEW) {
		step.kind = period->state ? step.kind : STEP_UNBORN;
		add_sleep(h, period, cause, lateness, step);
		return;
	}
	if (period->thread->tid)
		add_to_thread(h, period->thread, step);
}

static void take_interrupt(struct wake_causes *waits, const struct interrupt_period *period)
{
	struct window_history *h = owner_of(waits);
	if (period->end > h->window->from)
		add_to_cpu(h, (struct history_step){
				      period->start, period->end, .subject = period->name,
				      .cpu = (uint16_t)period->cpu, .kind = STEP_INTERRUPT });
}

static uint32_t number_in(struct string_table *table, struct span text)
{
	return (uint32_t)string_table_add_up_to(table, text, MAX_NAMES);
}

// Adds a step without length, if the event is a sample, a page fault, a file's page or a block
// reason.
static void add_mark(struct window_history *h, const struct event *event, enum event_role role)
{
	const struct thread *thread = event->thread;
	struct history_step step = { event->time, event->time, .kind = STEP_PAGE_FAULT };
	const struct value *caller =
		role == ROLE_BLOCK_REASON ? event_operand(event, OPERAND_CALLER, true) : NULL;
	if (event->stack) {
		h->stacks = event->stack->table;
		step.kind = event->stack->is_wait ? STEP_WAIT_STACK : STEP_STACK;
		step.subject = event->stack->number;
	} else if (role == ROLE_FILE_FAULT || role == ROLE_FILE_READ) {
		const struct file_id file = { device_of(h, event->type,
							event_number(event, OPERAND_DEVICE, 0)),
					      event_number(event, OPERAND_INODE, 0) };
		step.kind = STEP_FILE_PAGE;
		step.subject = number_in(&h->files, (struct span){ &file, sizeof(file) });
	} else if (caller) {
		thread = map_get_pointer(&h->machine->threads.by_id,
					 event_number(event, OPERAND_PID, 0));
		step.kind = STEP_BLOCK_REASON;
		step.subject = number_in(&h->functions, caller->text);
	} else if (role != ROLE_PAGE_FAULT) {
		return;
	}
	if (!thread || !thread->tid || (!step.subject && step.kind != STEP_PAGE_FAULT))
		return;
	struct last_step *last = last_of(h, thread);
	last->follows_fault |= step.kind == STEP_PAGE_FAULT || role == ROLE_FILE_FAULT;
	if (step.kind == STEP_PAGE_FAULT || step.kind == STEP_FILE_PAGE)
		last->file = (uint16_t)step.subject;
	if (event->time >= h->window->from)
		add_to_thread(h, thread, step);
}

// A sleep is explained by its end, so the reading goes on until the thread's period is over.
static bool has_enough(const struct window_history *h, const struct event *event)
{
	if (event->time <= h->window->to)
		return false;
	const struct thread_states *states = &h->waits.schedule.states;
	uint32_t index = h->window->thread->index;
	if (index >= states->count)
		return true;
	const struct thread_status *status = &states->items[index];
	return !status->state || status->since >= h->window->to;
}

static bool use_machine(struct window_history *h, struct machine *machine)
{
	static const struct wake_causes_handler handler = { take_period, take_interrupt };
	if (UNLIKELY(!h->machine) && machine->index == h->window->machine->index) {
		h->machine = machine;
		wake_causes_init(&h->waits, machine, &handler);
		h->waits.interrupts.keeps_names = true;
	}
	return machine == h->machine;
}

static bool take_event(struct event_consumer *consumer, struct machine *machine,
		       struct event *event)
{
	struct window_history *h = (struct window_history *)consumer;
	if (!use_machine(h, machine))
		return true;
	if (UNLIKELY(has_enough(h, event))) {
		h->waits.latest = event->time;
		return false;
	}
	bool is_inside = event->time >= h->window->from;
	h->has_gap |= event_is_kernel_loss(event);
	wake_causes_add(&h->waits, event);
	enum event_role role = event_role_of(event);
	if ((role == ROLE_SYSCALL_ENTER || role == ROLE_SYSCALL_EXIT) && event->thread) {
		if (is_inside)
			update_cpu(h, event->cpu, event->time);
		last_of(h, event->thread)->follows_fault = false;
		last_of(h, event->thread)->call = (uint16_t)event->thread->open_call;
	} else if (role == ROLE_FREQUENCY &&
		   event_number(event, OPERAND_CPU_ID, NO_CPU) < TRANSLATOR_MAX_CPUS) {
		uint32_t cpu = (uint32_t)event_number(event, OPERAND_CPU_ID, 0);
		update_cpu(h, cpu, event->time);
		cpu_of(h, cpu)->frequency_khz = (uint32_t)event_number(event, OPERAND_KHZ, 0);
	} else {
		add_mark(h, event, role);
	}
	return !h->history.error;
}

static void take_gap(struct event_consumer *consumer, struct machine *machine,
		     const struct gap *gap)
{
	struct window_history *h = (struct window_history *)consumer;
	if (!use_machine(h, machine))
		return;
	h->has_gap |= gap->has_switches;
	schedule_add_gap(&h->waits.schedule, gap, h->waits.latest);
}

void window_history_init(struct window_history *h, const struct delay_window *window)
{
	*h = (struct window_history){ .consumer = { .take = take_event, .take_gap = take_gap },
				      .window = window };
}

void window_history_deinit(struct window_history *h)
{
	wake_causes_deinit(&h->waits);
	history_deinit(&h->history);
	free(h->threads);
	free(h->cpus);
	string_table_deinit(&h->files);
	string_table_deinit(&h->functions);
}

int window_history_finish(struct window_history *h, struct failure *err)
{
	if (!h->machine || h->window->thread->index >= h->machine->threads.count)
		return refuse(err, "the input has changed while it was being read");
	schedule_finish(&h->waits.schedule, h->waits.latest);
	if (h->history.error)
		*err = h->history.failure;
	return h->history.error;
}
