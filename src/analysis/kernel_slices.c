#include "analysis/kernel_slices.h"

#include <inttypes.h>

#include "base/cleanup.h"
#include "base/hash.h"
#include "base/text.h"
#include "trace_numbers.h"

enum slice_source {
	SOURCE_SYSCALL,
	SOURCE_IRQ,
	SOURCE_SOFTIRQ,
	SOURCE_WORKQUEUE,
	SOURCE_FUNCTION,
	SOURCE_KPROBE,
	SOURCE_MARKER,
};

static const struct {
	const char *name;
	bool is_per_cpu; // else each thread has a track
	bool nests;	 // else a beginning discards the open slice, whose end is missing
	const char *group, *begin, *end; // the events, unless they are the tracer's own
} sources[] = {
	[SOURCE_SYSCALL] = { "syscall", false, false, "raw_syscalls", "sys_enter", "sys_exit" },
	[SOURCE_IRQ] = { "irq", true, true, "irq", "irq_handler_entry", "irq_handler_exit" },
	[SOURCE_SOFTIRQ] = { "softirq", true, false, "irq", "softirq_entry", "softirq_exit" },
	[SOURCE_WORKQUEUE] = { "workqueue", false, false, "workqueue", "workqueue_execute_start",
			       "workqueue_execute_end" },
	[SOURCE_FUNCTION] = { .name = "function", .nests = true },
	[SOURCE_KPROBE] = { .name = "kprobe", .nests = true },
	[SOURCE_MARKER] = { "marker", false, true, "ftrace", "print", "print" },
};

// The beginning or the end of a slice, or neither, as one event makes it.
struct edge {
	enum {
		EDGE_NONE,
		EDGE_BEGIN,
		EDGE_END
	} kind;
	enum slice_source source;
	struct span name;     // of a beginning
	struct span async_id; // what pairs asynchronous markers; its data is NULL for all else
};

static struct edge begin(enum slice_source source, struct span name)
{
	return (struct edge){ .kind = EDGE_BEGIN, .source = source, .name = name };
}

static struct edge end(enum slice_source source)
{
	return (struct edge){ .kind = EDGE_END, .source = source };
}

// True if the trace may have one edge of a slice without the other. The same filter on both events
// tests fields that they share, and keeps both or neither. Where slices do not nest, a filter on
// only one is harmless too, since the other event ends or replaces the open slice.
static bool may_part_edges(const struct scope *scope, enum slice_source source)
{
	if (scope->has_cpu_mask && !sources[source].is_per_cpu)
		return true;
	if (!sources[source].group)
		return false;
	AUTO_FREE char *first =
		scope_filter_of(scope, sources[source].group, sources[source].begin);
	AUTO_FREE char *last = scope_filter_of(scope, sources[source].group, sources[source].end);
	if (source == SOURCE_MARKER)
		return scope->drops_slice_markers || (first && strstr(first, "buf"));
	return !text_equal(or_empty(first), or_empty(last)) &&
	       (sources[source].nests || (first && last));
}

void kernel_slices_init(struct kernel_slices *slices, struct machine *machine)
{
	slices->machine = machine;
	for (unsigned source = 0; source < ARRAY_SIZE(sources); source++)
		slices->filtered |= (unsigned)may_part_edges(&machine->host->scope, source)
				    << source;
}

void kernel_slices_list_left_out(const struct kernel_slices *slices, struct strings *names)
{
	for (unsigned source = 0; source < ARRAY_SIZE(sources); source++)
		if (slices->left_out >> source & 1)
			strings_add(names, sources[source].name);
}

// The end of any open slice may be among the missing events, and a later end would be taken for it.
void kernel_slices_add_gap(struct kernel_slices *slices, uint64_t until)
{
	open_slices_deinit(&slices->open);
	slices->blind_until = MAX(slices->blind_until, until);
}

void kernel_slices_deinit(struct kernel_slices *slices)
{
	open_slices_deinit(&slices->open);
	buffer_deinit(&slices->name);
}

// The first operand of the event's role.
static uint64_t number_in(const struct event *event)
{
	return event_number(event, 0, 0);
}

// The second operand of the event's role, which names the first. Without it, the first in hex.
static struct span name_in(struct kernel_slices *slices, const struct event *event)
{
	const struct value *text = event_operand(event, 1, true);
	if (text)
		return text->text;
	buffer_printf(&slices->name, "0x%" PRIx64, number_in(event));
	return span_of(&slices->name);
}

// A function's symbol may end in an offset, as where the compiler has put a landing pad.
static struct span function_in(struct kernel_slices *slices, const struct event *event)
{
	struct span name = name_in(slices, event);
	const char *plus = name.size ? memchr(name.data, '+', name.size) : NULL;
	return plus ? (struct span){ name.data, (size_t)(plus - (const char *)name.data) } : name;
}

static struct span name_of_syscall(struct kernel_slices *slices, const struct event *event)
{
	uint64_t number = number_in(event);
	const char *name = machine_syscall_name(slices->machine, event->thread, number);
	buffer_append(&slices->name, "sys_", strlen("sys_"));
	if (name)
		buffer_append(&slices->name, name, strlen(name));
	else
		buffer_printf(&slices->name, "%" PRId64, (int64_t)number);
	return span_of(&slices->name);
}

struct span name_of_softirq(uint64_t number)
{
	static const char *const names[] = { "HI",	 "TIMER",   "NET_TX", "NET_RX",	 "BLOCK",
					     "IRQ_POLL", "TASKLET", "SCHED",  "HRTIMER", "RCU" };
	return span_of_text(number < ARRAY_SIZE(names) ? names[number] : "unknown");
}

// atrace's markers:
//
//   B|PID|NAME          begins a slice on the thread
//   E                   ends the thread's innermost slice; more fields may follow
//   S|PID|NAME|COOKIE   begins an asynchronous slice
//   F|PID|NAME|COOKIE   ends the asynchronous slice that has the same text
static struct edge edge_of_marker(const struct value *marker)
{
	struct edge edge = { .kind = EDGE_NONE, .source = SOURCE_MARKER };
	if (!marker)
		return edge;
	const char *text = marker->text.data;
	size_t size = marker->text.size;
	if (size && text[size - 1] == '\n')
		size--;
	if (!size || (size > 1 && text[1] != '|'))
		return edge;
	char letter = text[0];
	if (letter == 'S' || letter == 'F')
		edge.async_id = (struct span){ text + 1, size - 1 };
	if (letter == 'E' || letter == 'F') {
		edge.kind = EDGE_END;
		return edge;
	}

	const char *bar = size > 2 ? memchr(text + 2, '|', size - 2) : NULL;
	if (!bar || (letter != 'B' && letter != 'S'))
		return edge;
	edge.kind = EDGE_BEGIN;
	edge.name = (struct span){ bar + 1, (size_t)(text + size - bar - 1) };
	const char *cookie = letter == 'S' ? memrchr(edge.name.data, '|', edge.name.size) : NULL;
	if (cookie)
		edge.name.size = (size_t)(cookie - bar - 1);
	return edge;
}

static struct edge edge_of(struct kernel_slices *slices, const struct event *event)
{
	switch (event->type->role) {
	case ROLE_SYSCALL_ENTER:
		return begin(SOURCE_SYSCALL, name_of_syscall(slices, event));
	case ROLE_SYSCALL_EXIT:
		return end(SOURCE_SYSCALL);
	case ROLE_IRQ_ENTER:
		return begin(SOURCE_IRQ, name_in(slices, event));
	case ROLE_IRQ_EXIT:
		return end(SOURCE_IRQ);
	case ROLE_SOFTIRQ_ENTER:
		return begin(SOURCE_SOFTIRQ, name_of_softirq(number_in(event)));
	case ROLE_SOFTIRQ_EXIT:
		return end(SOURCE_SOFTIRQ);
	case ROLE_WORK_ENTER:
		return begin(SOURCE_WORKQUEUE, function_in(slices, event));
	case ROLE_WORK_EXIT:
		return end(SOURCE_WORKQUEUE);
	case ROLE_GRAPH_ENTER:
		return begin(SOURCE_FUNCTION, function_in(slices, event));
	case ROLE_GRAPH_EXIT:
		return end(SOURCE_FUNCTION);
	case ROLE_KPROBE:
		if (number_in(event) == KPROBE_EVENT_KPROBE_TYPE_BEGIN)
			return begin(SOURCE_KPROBE, name_in(slices, event));
		if (number_in(event) == KPROBE_EVENT_KPROBE_TYPE_END)
			return end(SOURCE_KPROBE);
		break;
	case ROLE_PRINT:
		return edge_of_marker(event_operand(event, OPERAND_MARKER, true));
	default:
		break;
	}
	return (struct edge){ .kind = EDGE_NONE };
}

// The key of the track that a slice is on:
//
//   bit   63    62 ... 56   55 ... 40    32      31 ... 0
//       | 0 |    source   | instance | is_cpu | thread or CPU |
//       | 1 |       a hash of the instance and the async_id   |
//
// The idle task of each CPU is thread 0, so it goes by its CPU. An asynchronous marker has only a
// hash, because its cookie is new every time: a string table, which never forgets, would grow with
// the length of the trace.
static uint64_t track_of(const struct edge *edge, const struct event *event)
{
	if (edge->async_id.data)
		return UINT64_C(1) << 63 |
		       hash_bytes(hash_mix(0, event->instance_number), edge->async_id);
	uint64_t owner = event->tid;
	if (sources[edge->source].is_per_cpu || !event->tid)
		owner = UINT64_C(1) << 32 | event->cpu;
	return (uint64_t)edge->source << 56 | (uint64_t)event->instance_number << 40 | owner;
}

bool kernel_slices_add(struct kernel_slices *slices, const struct event *event,
		       struct finished_slice *out)
{
	if (event->kind == EVENT_LOSS) {
		kernel_slices_add_gap(slices, 0);
		return false;
	}
	slices->name.size = 0;
	struct edge edge = edge_of(slices, event);
	if (edge.kind == EDGE_NONE)
		return false;
	if (UNLIKELY(slices->filtered >> edge.source & 1)) {
		slices->left_out |= 1U << edge.source;
		return false;
	}
	if (UNLIKELY(event->time < slices->blind_until) && !sources[edge.source].is_per_cpu)
		return false;
	uint64_t track = track_of(&edge, event);
	out->source = sources[edge.source].name;
	if (edge.kind == EDGE_END)
		return open_slices_end(&slices->open, track, event->time, &out->name,
				       &out->duration);
	if (!sources[edge.source].nests)
		open_slices_clear(&slices->open, track);
	open_slices_begin(&slices->open, track, event->time, edge.name);
	return false;
}
