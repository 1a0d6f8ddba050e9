#include "analysis/interrupts.h"

#include <inttypes.h>

#include "analysis/kernel_slices.h"
#include "ftrace/format/event_format.h"

enum {
	MAX_NESTING = 8,
	MAX_NAMES = 1 << 12,
	MAX_NAME_BYTES = 80,
};

struct open_interrupt {
	enum event_role role;
	uint64_t start;
	uint64_t longest_inner;
	uint32_t name, inner_name;
	uint64_t timer, timer_now;
};

struct cpu_interrupts {
	struct open_interrupt open[MAX_NESTING];
	size_t depth;
	// The latest of the running thread and of each interrupt that is open, innermost last.
	struct io_completion completions[MAX_NESTING];
	size_t completion_count;
	// The `now` of the latest timer, and the time of the first timer that had it.
	uint64_t timers_now, timers_start;
};

void interrupts_deinit(struct interrupts *all)
{
	string_table_deinit(&all->names);
	buffer_deinit(&all->name);
	free(all->cpus);
}

static struct span text_in(const struct event *event, int operand)
{
	const struct value *text = event_operand(event, operand, true);
	return text ? text->text : NO_BYTES;
}

// Numbers a name such as "irq 24 eth0", "softirq NET_RX", "local_timer" or "timer
// tick_sched_timer".
static NO_INLINE uint32_t name_of(struct interrupts *all, const struct event *event)
{
	enum event_role role = event->type->role;
	struct span own;
	struct buffer *name = &all->name;
	name->size = 0;
	if (role == ROLE_IRQ_ENTER) {
		buffer_printf(name, "irq %" PRIu64, event_number(event, OPERAND_IRQ, 0));
		own = text_in(event, OPERAND_IRQ_NAME);
	} else if (role == ROLE_SOFTIRQ_ENTER) {
		buffer_printf(name, "softirq");
		own = name_of_softirq(event_number(event, OPERAND_VECTOR, 0));
	} else if (role == ROLE_VECTOR_ENTER) {
		own = (struct span){ event->name.data, event->name.size - strlen("_entry") };
	} else if (role == ROLE_IPI_ENTER) {
		buffer_printf(name, "IPI");
		own = text_in(event, OPERAND_REASON);
	} else {
		buffer_printf(name, "timer");
		own = text_in(event, OPERAND_TIMER_FUNCTION);
	}
	buffer_append(name, " ", name->size && own.size);
	buffer_append(name, own.data, MIN(own.size, MAX_NAME_BYTES));
	return (uint32_t)string_table_add_up_to(&all->names, span_of(name), MAX_NAMES);
}

// When a timer begins to run, on its own clock. The kernel reads that clock once for all timers
// that are due, so `now` leaves out the time that the earlier ones have taken.
static uint64_t timer_run_time(struct cpu_interrupts *cpu, const struct event *event)
{
	uint64_t now = event_number(event, OPERAND_NOW, 0);
	if (!now || now != cpu->timers_now) {
		cpu->timers_now = now;
		cpu->timers_start = event->time;
	}
	return now + (event->time - cpu->timers_start);
}

static void enter(struct interrupts *all, struct cpu_interrupts *cpu, const struct event *event)
{
	enum event_role role = event->type->role;
	if (cpu->depth == MAX_NESTING) // the ends are not in the trace
		cpu->depth = 0;
	struct open_interrupt *open = &cpu->open[cpu->depth++];
	*open = (struct open_interrupt){ role, event->time,
					 .name = all->keeps_names ? name_of(all, event) : 0 };
	if (role == ROLE_TIMER_ENTER) {
		open->timer = event_number(event, OPERAND_HRTIMER, 0);
		open->timer_now = timer_run_time(cpu, event);
	}
}

// The name of the longest inner interrupt if that took more than half of the time, or else its own.
static uint32_t best_name(const struct open_interrupt *open, uint64_t end)
{
	return open->longest_inner > (end - open->start) / 2 ? open->inner_name : open->name;
}

static void leave(struct interrupts *all, struct cpu_interrupts *cpu, const struct event *event,
		  enum event_role entry)
{
	size_t depth = cpu->depth;
	while (depth && cpu->open[depth - 1].role != entry)
		depth--;
	if (!depth)
		return;
	cpu->depth = depth - 1;
	struct open_interrupt *open = &cpu->open[cpu->depth];
	uint32_t name = best_name(open, event->time);
	if (!cpu->depth) {
		all->take(all,
			  &(struct interrupt_period){ open->start, event->time, event->cpu, name });
	} else if (name == open[-1].inner_name) {
		open[-1].longest_inner += event->time - open->start;
	} else if (event->time - open->start > open[-1].longest_inner) {
		open[-1].longest_inner = event->time - open->start;
		open[-1].inner_name = name;
	}
}

// Forgets the completions of the interrupts that have ended before this event. Either the
// interrupts' entries or the events' contexts are enough for that, since an inner interrupt has the
// context bits of those around it.
static void forget_ended(struct cpu_interrupts *cpu, const struct event *event)
{
	for (; cpu->completion_count; cpu->completion_count--) {
		const struct io_completion *last = &cpu->completions[cpu->completion_count - 1];
		if (last->depth <= cpu->depth && !(last->context & ~event->context))
			return;
	}
}

// The completion of the event's own interrupt or thread, or NULL.
static const struct io_completion *own_completion(const struct cpu_interrupts *cpu,
						  const struct event *event)
{
	if (!cpu->completion_count)
		return NULL;
	const struct io_completion *last = &cpu->completions[cpu->completion_count - 1];
	return last->depth == cpu->depth && last->context == event->context ? last : NULL;
}

static void add_completion(struct cpu_interrupts *cpu, const struct event *event)
{
	if (!own_completion(cpu, event) && cpu->completion_count < MAX_NESTING)
		cpu->completion_count++;
	cpu->completions[cpu->completion_count - 1] =
		(struct io_completion){ event->type, event_number(event, OPERAND_DEVICE, 0),
					(uint8_t)cpu->depth, event->context };
}

void interrupts_add(struct interrupts *all, const struct event *event)
{
	if (UNLIKELY(event->kind == EVENT_LOSS)) {
		for (size_t i = 0; i < all->cpu_count; i++)
			if (event->cpu == i || event->cpu == NO_CPU)
				all->cpus[i] = (struct cpu_interrupts){ .depth = 0 };
		return;
	}
	while (UNLIKELY(all->cpu_count <= event->cpu))
		*APPEND(all->cpus, all->cpu_count) = (struct cpu_interrupts){ .depth = 0 };
	struct cpu_interrupts *cpu = &all->cpus[event->cpu];
	enum event_role role = event->type->role;
	switch (role) {
	case ROLE_IRQ_ENTER:
	case ROLE_SOFTIRQ_ENTER:
	case ROLE_VECTOR_ENTER:
	case ROLE_IPI_ENTER:
	case ROLE_TIMER_ENTER:
		forget_ended(cpu, event);
		enter(all, cpu, event);
		break;
	case ROLE_IRQ_EXIT:
	case ROLE_SOFTIRQ_EXIT:
	case ROLE_VECTOR_EXIT:
	case ROLE_IPI_EXIT:
	case ROLE_TIMER_EXIT:
		leave(all, cpu, event, role - 1); // each exit follows its entry in EVENT_ROLES
		break;
	default:
		// An interrupt whose end is missing has no known length.
		if (role == ROLE_SWITCH || event->context == CONTEXT_IS_KNOWN)
			cpu->depth = 0;
		forget_ended(cpu, event);
		if (role == ROLE_IO_DONE)
			add_completion(cpu, event);
	}
}

struct io_completion interrupts_switch_thread(struct interrupts *all, uint32_t number,
					      struct io_completion of_next)
{
	struct cpu_interrupts *cpu = &all->cpus[number];
	struct io_completion of_previous = { 0 };
	if (cpu->completion_count)
		of_previous = cpu->completions[0];
	cpu->completions[0] = of_next;
	cpu->completion_count = of_next.type != NULL;
	return of_previous;
}

void interrupts_cut(struct interrupts *all, uint32_t number, uint64_t time)
{
	struct cpu_interrupts *cpu = number < all->cpu_count ? &all->cpus[number] : NULL;
	if (!cpu || !cpu->depth)
		return;
	all->take(all, &(struct interrupt_period){ cpu->open->start, time, number,
						   best_name(cpu->open, time) });
	FOR_EACH(open, cpu->open, cpu->depth) {
		open->start = time;
		open->longest_inner = 0;
	}
}

struct wake_cause interrupts_cause_of(const struct interrupts *all, const struct event *waking,
				      bool is_blocked)
{
	const struct cpu_interrupts *cpu = &all->cpus[waking->cpu];
	const struct open_interrupt *inner = cpu->depth ? &cpu->open[cpu->depth - 1] : NULL;
	struct wake_cause cause = { .kind = WOKEN_BY_INTERRUPT, .name = inner ? inner->name : 0 };
	const struct io_completion *done = own_completion(cpu, waking);
	if (done && (inner || is_blocked))
		return (struct wake_cause){ WOKEN_BY_IO, .id = done->device,
					    .io_type = done->type };
	if (inner && inner->role == ROLE_TIMER_ENTER)
		return (struct wake_cause){ WOKEN_BY_TIMER, .id = inner->timer,
					    .timer_now = inner->timer_now };
	// The idle task wakes nobody of its own accord.
	if (!inner && !(waking->context & CONTEXT_BITS) && waking->tid)
		cause.kind = waking->thread ? WOKEN_BY_THREAD : WOKEN_UNSEEN;
	return cause;
}
