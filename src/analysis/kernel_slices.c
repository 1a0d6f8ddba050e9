#include "analysis/kernel_slices.h"

#include <inttypes.h>

#include "reader/threads.h"
#include "trace_numbers.h"

// What one event does to a track.
struct step {
	const char *source;
	uint64_t owner;
	enum event_kind kind; // EVENT_BEGIN, EVENT_END, or else nothing
	bool nests;
	struct span name;
};

void kernel_slices_deinit(struct kernel_slices *slices)
{
	open_slices_deinit(&slices->open);
	buffer_deinit(&slices->name);
}

static uint64_t number_in(const struct event *event)
{
	const struct value *value = event_operand(event, 0, false);
	return value ? value->number : 0;
}

// The event's text if it has one, else its number.
static struct span name_in(struct kernel_slices *slices, const struct event *event)
{
	const struct value *text = event_operand(event, 1, true);
	if (text)
		return text->text;
	buffer_printf(&slices->name, "0x%" PRIx64, number_in(event));
	return span_of(&slices->name);
}

static struct span name_of_syscall(struct kernel_slices *slices, const char *machine,
				   uint64_t number)
{
	const char *name = syscall_name(&slices->syscalls, machine, number);
	buffer_append(&slices->name, "sys_", strlen("sys_"));
	if (name)
		buffer_append(&slices->name, name, strlen(name));
	else
		buffer_printf(&slices->name, "%" PRId64, (int64_t)number);
	return span_of(&slices->name);
}

static struct span name_of_softirq(uint64_t number)
{
	static const char *const names[] = { "HI",	 "TIMER",   "NET_TX", "NET_RX",	 "BLOCK",
					     "IRQ_POLL", "TASKLET", "SCHED",  "HRTIMER", "RCU" };
	return span_of_text(number < ARRAY_SIZE(names) ? names[number] : "unknown");
}

// B|PID|NAME and E nest on the thread; S|PID|NAME|COOKIE ends at the same text after an F.
static struct step step_of_marker(struct step step, const struct value *marker)
{
	const char *text = marker ? marker->text.data : NULL;
	size_t size = marker ? marker->text.size : 0;
	size -= size && text[size - 1] == '\n';
	if (!size || (size > 1 && text[1] != '|'))
		return step;
	const char *bar = size > 2 ? memchr(text + 2, '|', size - 2) : NULL;
	if (bar)
		step.name = (struct span){ bar + 1, (size_t)(text + size - bar - 1) };
	step.kind = *text == 'E' || *text == 'F'	    ? EVENT_END
		    : bar && (*text == 'B' || *text == 'S') ? EVENT_BEGIN
							    : EVENT_INSTANT;
	if (*text != 'S' && *text != 'F')
		return step;
	step.owner = hash_bytes(0, (struct span){ text + 1, size - 1 });
	const char *cookie = bar ? memrchr(step.name.data, '|', step.name.size) : NULL;
	if (cookie)
		step.name.size = (size_t)(cookie - bar - 1);
	return step;
}

static struct step step_of(struct kernel_slices *slices, const struct event *event,
			   const char *machine)
{
	uint64_t thread = thread_key(event->tid, event->cpu), cpu = event->cpu;
	switch (event->type->role) {
	case ROLE_SYSCALL_ENTER:
		return (struct step){ "syscall", thread, EVENT_BEGIN, false,
				      name_of_syscall(slices, machine, number_in(event)) };
	case ROLE_SYSCALL_EXIT:
		return (struct step){ "syscall", thread, .kind = EVENT_END };
	case ROLE_IRQ_ENTER:
		return (struct step){ "irq", cpu, EVENT_BEGIN, true, name_in(slices, event) };
	case ROLE_IRQ_EXIT:
		return (struct step){ "irq", cpu, .kind = EVENT_END };
	case ROLE_SOFTIRQ_ENTER:
		return (struct step){ "softirq", cpu, EVENT_BEGIN, false,
				      name_of_softirq(number_in(event)) };
	case ROLE_SOFTIRQ_EXIT:
		return (struct step){ "softirq", cpu, .kind = EVENT_END };
	case ROLE_WORK_ENTER:
		return (struct step){ "workqueue", thread, EVENT_BEGIN, false,
				      name_in(slices, event) };
	case ROLE_WORK_EXIT:
		return (struct step){ "workqueue", thread, .kind = EVENT_END };
	case ROLE_GRAPH_ENTER:
		return (struct step){ "function", thread, EVENT_BEGIN, true,
				      name_in(slices, event) };
	case ROLE_GRAPH_EXIT:
		return (struct step){ "function", thread, .kind = EVENT_END };
	case ROLE_KPROBE:
		return (struct step){ "kprobe", thread,
				      number_in(event) == KPROBE_EVENT_KPROBE_TYPE_BEGIN
					      ? EVENT_BEGIN
				      : number_in(event) == KPROBE_EVENT_KPROBE_TYPE_END
					      ? EVENT_END
					      : EVENT_INSTANT,
				      true, name_in(slices, event) };
	case ROLE_PRINT:
		return step_of_marker((struct step){ "marker", thread, .nests = true },
				      event_operand(event, 0, true));
	default:
		return (struct step){ 0 };
	}
}

bool kernel_slices_add(struct kernel_slices *slices, const struct event *event, const char *machine,
		       struct finished_slice *out)
{
	// Any end may have been lost, and a later one would be taken for it.
	if (event->kind == EVENT_LOSS) {
		open_slices_deinit(&slices->open);
		return false;
	}
	slices->name.size = 0;
	struct step step = step_of(slices, event, machine);
	if (step.kind != EVENT_BEGIN && step.kind != EVENT_END)
		return false;
	uint64_t track = hash_mix(hash_bytes((uintptr_t)event->instance, span_of_text(step.source)),
				  step.owner);
	out->source = step.source;
	if (step.kind == EVENT_END)
		return open_slices_end(&slices->open, track, event->time, &out->name,
				       &out->duration);
	if (!step.nests)
		open_slices_clear(&slices->open, track);
	open_slices_begin(&slices->open, track, event->time, step.name);
	return false;
}
