#include "inspect/explanation_words.h"

#include <inttypes.h>
#include <sys/sysmacros.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "inspect/figures.h"

enum {
	SHORT_DELAY_NS = NS_PER_MS, // nobody is blamed for less, unless the user has asked about it
	MANY_FAULTS = 10,
	NOTABLE_SHARE = 10, // a tenth of the window is worth advice
	MAX_FRAMES = 8,
	MAX_NAMED_WAITS = 5,
};

struct phrase explanation_duration(const struct explanation *e, uint64_t time)
{
	return figure_duration(time, e->history->machine->counts_ticks);
}

char *explanation_part_subject(const struct explanation *e, const struct time_part *part)
{
	if (part->kind == PART_IO_WAIT)
		return xasprintf("%u:%u", major(part->subject), minor(part->subject));
	if ((part->kind != PART_INTERRUPT && part->kind != PART_INTERRUPT_WAIT) || !part->subject)
		return NULL;
	return span_to_text(string_table_get(&e->history->waits.interrupts.names, part->subject));
}

const struct thread *explanation_part_thread(const struct explanation *e,
					     const struct time_part *part)
{
	bool has_one = part->kind == PART_OTHER_THREAD || part->kind == PART_THREAD_WAIT ||
		       part->kind == PART_UNBORN;
	return has_one ? explanation_thread(e, part->subject) : NULL;
}

static char *name_of_call(const struct explanation *e, uint32_t thread, uint32_t number)
{
	const char *name = machine_syscall_name(e->history->window->machine,
						explanation_thread(e, thread), number);
	return name ? xstrdup(name) : xasprintf("system call %" PRIu32, number);
}

static struct span path_of(const struct explanation *e, const struct detail *detail,
			   struct file_id *file)
{
	memcpy(file, string_table_get(&e->history->files, detail->subject).data, sizeof(*file));
	return value_names_path(&e->history->window->machine->names, file->device, file->inode);
}

static char *name_of_stack(const struct stack_table *table, uint32_t at)
{
	AUTO(buffer_deinit) struct buffer text = { 0 };
	for (int count = 0; at && count < MAX_FRAMES; at = stack_table_node(table, at).caller) {
		struct frame frame = stack_table_frame(table, stack_table_node(table, at).frame);
		uint32_t caller = stack_table_node(table, at).caller;
		// Of the kernel's frames, the innermost say the most. The program's must still fit.
		if (count >= MAX_FRAMES / 2 && caller && stack_table_is_in_kernel(table, frame))
			continue;
		buffer_printf(&text, "%s", count++ ? " < " : "");
		stack_table_append_label(table, frame, &text);
	}
	return xstrdup(buffer_text(&text));
}

char *explanation_detail_name(const struct explanation *e, const struct detail *detail)
{
	struct file_id file;
	switch (detail->kind) {
	case DETAIL_SYSCALL:
		return name_of_call(e, detail->thread, detail->subject);
	case DETAIL_FREQUENCY:
		return xasprintf("%" PRIu32 " MHz", detail->subject / 1000);
	case DETAIL_FILE_PAGES:
		if (path_of(e, detail, &file).data)
			return span_to_text(path_of(e, detail, &file));
		return xasprintf("inode %" PRIu64 " on %u:%u", file.inode, major(file.device),
				 minor(file.device));
	case DETAIL_STACK:
	case DETAIL_WAIT_STACK:
		return name_of_stack(e->history->stacks, detail->subject);
	case DETAIL_BLOCK_REASON:
		return span_to_text(string_table_get(&e->history->functions, detail->subject));
	default:
		return xstrdup("");
	}
}

// The part with the most time, and the parts that lead to it. The tell_of functions make a verdict
// of it:
//
//   TITLE: THREAD was held up for 86 ms, and waited for OTHER. For 77 ms of that, OTHER ACTION.
struct main_part {
	const struct explanation *e;
	const struct time_part *part, *parent;
	const struct time_part *first_wait, *last_wait; // for threads; NULL if there is none
	struct finding *finding;
	const char *title;
	struct buffer action; // what the part's thread did
};

static bool has_role(const struct explanation *e, enum event_role role)
{
	return e->history->window->roles >> role & 1;
}

static void conclude(struct main_part *m, const char *cause, const char *title)
{
	m->finding->cause = cause;
	m->title = title;
}

static void tell_of_call(struct main_part *m)
{
	AUTO_FREE char *name =
		m->part->call ? name_of_call(m->e, m->part->thread, m->part->call - 1U) : NULL;
	if (name)
		buffer_printf(&m->action, ", in %s", name);
}

static void tell_of_faults(struct main_part *m, const struct detail *faults)
{
	const struct detail *pages = explanation_detail(m->e, DETAIL_FILE_PAGES, m->part->thread);
	buffer_printf(&m->action, " and took %s", units_of(faults->amount, "page fault").text);
	AUTO_FREE char *file = pages ? explanation_detail_name(m->e, pages) : NULL;
	if (file)
		buffer_printf(&m->action, ", with %s of %s", units_of(pages->amount, "page").text,
			      file);
}

static void tell_of_running(struct main_part *m)
{
	const struct detail *faults = explanation_detail(m->e, DETAIL_PAGE_FAULTS, m->part->thread);
	const struct detail *stack = explanation_detail(m->e, DETAIL_STACK, m->part->thread);
	const struct detail *call = explanation_detail(m->e, DETAIL_SYSCALL, m->part->thread);
	conclude(m, "running", m->last_wait ? "A busy thread" : "Its own work");
	buffer_printf(&m->action, "was running");
	if (faults && faults->amount >= MANY_FAULTS &&
	    m->part->time / faults->amount < CLOSE_FAULTS_NS) {
		conclude(m, "page_faults", "Page faults");
		tell_of_faults(m, faults);
	} else if (stack) {
		AUTO_FREE char *name = explanation_detail_name(m->e, stack);
		buffer_printf(&m->action, ", most often in %s", name);
	} else if (call && m->part->call == call->subject + 1 &&
		   m->part->longest > m->part->time / 2) {
		tell_of_call(m);
	}
}

// Compares priorities, of which the lower number is the higher one. It is an inversion if the first
// thread of the chain outranks both the thread that waited for the CPU and the one that had it.
static void tell_of_other_thread(struct main_part *m)
{
	const struct time_part *other = m->part, *wait = m->parent;
	bool is_known = other->priority != NO_PRIORITY && wait->priority != NO_PRIORITY;
	int first = m->first_wait ? m->first_wait->priority : NO_PRIORITY;
	m->finding->culprit = explanation_part_thread(m->e, other);
	if (is_known && first < other->priority && first < wait->priority)
		conclude(m, "priority_inversion", "Priority inversion");
	else if (is_known && other->priority < wait->priority)
		conclude(m, "higher_priority", "A thread of higher priority");
	else if (is_known && other->priority > wait->priority &&
		 wait->priority < FIRST_FAIR_PRIORITY)
		conclude(m, "lower_priority", "A thread of lower priority kept the CPU");
	else
		conclude(m, "shared_cpu", "A shared CPU");
}

// For a part that is inside a wait for a CPU, or for a late timer.
static void tell_of_cpu(struct main_part *m)
{
	const struct time_part *part = m->part;
	bool is_late = m->parent->kind == PART_LATE_TIMER;
	AUTO_FREE char *interrupt = explanation_part_subject(m->e, part);
	buffer_printf(&m->action,
		      is_late ? "slept past its timer, while CPU %u "
			      : "was ready to run, while CPU %u ",
		      m->parent->cpu);
	if (part->kind == PART_OTHER_THREAD) {
		buffer_printf(&m->action, "ran %s (%s)",
			      figure_thread(explanation_part_thread(m->e, part)).text,
			      figure_priority(part->priority).text);
		if (is_late)
			conclude(m, "late_timer", "A late timer");
		else
			tell_of_other_thread(m);
	} else if (part->kind == PART_INTERRUPT) {
		buffer_printf(&m->action, "was in %s", interrupt ? interrupt : "an interrupt");
		conclude(m, "interrupts", "Interrupts");
	} else {
		buffer_printf(&m->action, "was idle");
		conclude(m, is_late ? "late_timer" : "idle_cpu",
			 is_late ? "A late timer" : "An idle CPU");
	}
}

static void tell_of_sleep(struct main_part *m)
{
	const struct time_part *part = m->part;
	AUTO_FREE char *subject = explanation_part_subject(m->e, part);
	const char *verb = part->is_uninterruptible ? "was blocked" : "slept";
	conclude(m, part->is_uninterruptible ? "blocked" : "sleep",
		 part->is_uninterruptible ? "An uninterruptible sleep" : "A sleep");
	if (part->kind == PART_IO_WAIT) {
		conclude(m, "io", "Disk I/O");
		buffer_printf(&m->action, "waited for I/O on device %s", subject);
	} else if (part->kind == PART_UNSEEN_WAIT) {
		buffer_printf(&m->action, "%s, and the trace does not have its wake-up", verb);
	} else if (part->kind == PART_TIMER_WAIT) {
		buffer_printf(&m->action, "%s until a timer", verb);
	} else {
		buffer_printf(&m->action, "%s until %s", verb, subject ? subject : "an interrupt");
	}
	tell_of_call(m);
	if (!part->follows_fault || !part->is_uninterruptible)
		return;
	// Without system calls in the trace, the fault may have been over.
	bool is_in_fault = has_role(m->e, ROLE_SYSCALL_ENTER) && !part->call;
	if (is_in_fault)
		conclude(m, "page_faults", "Page faults");
	const struct detail pages = { DETAIL_FILE_PAGES, .subject = part->file };
	AUTO_FREE char *file = part->file ? explanation_detail_name(m->e, &pages) : NULL;
	buffer_printf(&m->action, ", %s a page fault%s%s", is_in_fault ? "in" : "after",
		      file ? " on " : "", or_empty(file));
}

static void tell_of_part(struct main_part *m)
{
	const struct time_part *part = m->part;
	AUTO_FREE char *subject = explanation_part_subject(m->e, part);
	m->finding->culprit = m->last_wait ? explanation_part_thread(m->e, m->last_wait) : NULL;
	conclude(m, "unknown", "Not in the trace");
	if (part->kind == PART_RUNNING) {
		tell_of_running(m);
	} else if (m->parent->kind == PART_INTERRUPTED) {
		conclude(m, "interrupts", "Interrupts");
		buffer_printf(&m->action, "was interrupted by %s on CPU %u",
			      subject ? subject : "an interrupt", m->parent->cpu);
	} else if (part->kind >= PART_OTHER_THREAD && part->kind <= PART_INTERRUPT) {
		tell_of_cpu(m);
	} else if (part->kind >= PART_TIMER_WAIT) {
		tell_of_sleep(m);
	} else if (m->parent->kind == PART_WAITING) {
		buffer_printf(&m->action,
			      "was ready to run, and the trace does not show what ran instead");
	} else {
		m->finding->culprit = NULL;
		buffer_printf(&m->action, "is in no state that the trace shows");
	}
}

// Names the chain of threads that waited for each other. The middle of a long one is left out.
static void tell_of_waits(const struct main_part *m, struct buffer *out)
{
	const struct time_part *parts = m->e->parts, *wait = parts;
	for (int count = 0; wait != m->last_wait; count++) {
		wait = &parts[wait->first_child];
		if (count >= MAX_NAMED_WAITS && wait != m->last_wait)
			continue;
		const char *link = count ? "which" : "and";
		buffer_printf(out, ", %s %s %s",
			      count > MAX_NAMED_WAITS ? "and so on to one that" : link,
			      wait->kind == PART_UNBORN ? "was yet to be started by" : "waited for",
			      figure_thread(explanation_part_thread(m->e, wait)).text);
	}
	int16_t priority = parts[wait->first_child].priority;
	if (priority != NO_PRIORITY)
		buffer_printf(out, " (%s)", figure_priority(priority).text);
}

static void tell_of_window(const struct main_part *m, struct buffer *out)
{
	const struct delay_window *window = m->e->history->window;
	const struct time_part *top = &m->e->parts[m->e->parts->first_child];
	struct phrase length = explanation_duration(m->e, m->e->parts->time);
	buffer_printf(out, "%s: %s", m->title, figure_thread(window->thread).text);
	if (top->priority != NO_PRIORITY)
		buffer_printf(out, " (%s)", figure_priority(top->priority).text);
	if (window->reason == WINDOW_OF_SLICE)
		buffer_printf(out, " took %s for \"%s\"", length.text, window->name);
	else if (window->reason == WINDOW_OF_TRIGGER)
		buffer_printf(out, " set off %s after %s", window->name, length.text);
	else
		buffer_printf(out,
			      window->reason == WINDOW_OF_DELAY ? " was held up for %s"
								: " is followed for %s",
			      length.text);
	if (m->last_wait)
		tell_of_waits(m, out);
}

static char *verdict_of(const struct explanation *e, struct finding *finding)
{
	const struct delay_window *window = e->history->window;
	struct phrase length = explanation_duration(e, e->parts->time);
	finding->cause = "none";
	if (window->reason == WINDOW_OF_NO_DELAY || !e->parts->first_child)
		return xasprintf("Nothing held %s up in these %s.",
				 figure_thread(window->thread).text, length.text);
	if (window->reason == WINDOW_OF_DELAY && e->parts->time < SHORT_DELAY_NS &&
	    !window->machine->counts_ticks)
		return xasprintf("Nothing held %s up for long: its longest delay is %s.",
				 figure_thread(window->thread).text, length.text);

	struct main_part m = { e, explanation_main_part(e), .finding = finding };
	m.parent = &e->parts[m.part->parent];
	for (const struct time_part *part = m.parent; part != e->parts;
	     part = &e->parts[part->parent]) {
		if (part->kind != PART_THREAD_WAIT && part->kind != PART_UNBORN)
			continue;
		m.first_wait = part;
		m.last_wait = m.last_wait ? m.last_wait : part;
	}
	tell_of_part(&m);
	AUTO(buffer_deinit) struct buffer text = { 0 };
	tell_of_window(&m, &text);
	buffer_printf(&text, ". For %s of that, %s %s.", explanation_duration(e, m.part->time).text,
		      m.last_wait ? figure_thread(explanation_thread(e, m.part->thread)).text
				  : "it",
		      buffer_text(&m.action));
	buffer_deinit(&m.action);
	return xstrdup(buffer_text(&text));
}

static bool is_notable(const struct explanation *e, uint64_t time)
{
	return time > e->parts->time / NOTABLE_SHARE;
}

static void add_limits_of_gaps(const struct explanation *e, struct strings *limits)
{
	const struct schedule *schedule = &e->history->waits.schedule;
	uint64_t unknown = explanation_total(e, PART_UNKNOWN);
	const char *why =
		"it lies before a thread's or a CPU's first event; start the recording earlier";
	if (schedule->visibility.hides_switches || schedule->visibility.scope->has_cpu_mask)
		why = "only some threads or CPUs were recorded; record the whole system";
	else if (e->history->has_gap)
		why = "events were lost or overwritten; record fewer, or with larger buffers";
	else if (schedule->suspended)
		why = "the system was suspended";
	if (unknown)
		strings_addf(limits, "%s is unknown: %s.", explanation_duration(e, unknown).text,
			     why);
	if (explanation_total(e, PART_UNSEEN_WAIT) && !has_role(e, ROLE_WAKING) &&
	    !has_role(e, ROLE_WAKEUP))
		strings_add(limits, "A sleep includes the wait for a CPU, and has no waker; add -e "
				    "sched/sched_waking.");
	else if (is_notable(e, explanation_total(e, PART_UNSEEN_WAIT)))
		strings_add(limits, "A wake-up is not in the trace; record for longer, and do not "
				    "filter sched_waking.");
	if (is_notable(e, e->moved_time))
		strings_add(limits, "A thread moved to another CPU at an unknown time of its wait; "
				    "add -e sched/sched_migrate_task.");
	if (e->is_cut)
		strings_add(limits, "The table is cut at its limits; give a shorter time with "
				    "--from and --to.");
}

static void add_limits_of_events(const struct explanation *e, struct strings *limits)
{
	const struct delay_window *window = e->history->window;
	uint64_t running = explanation_total(e, PART_RUNNING), unnamed = 0;
	FOR_EACH(part, e->parts, e->part_count)
		if (part->kind == PART_INTERRUPT_WAIT &&
		    (!part->subject || !has_role(e, ROLE_TIMER_ENTER) ||
		     (part->is_uninterruptible && !has_role(e, ROLE_IO_DONE))))
			unnamed += part->time;
	const char *machine = or_empty(window->machine->architecture);
	bool lacks_vectors = (text_after(machine, "x86") || text_ends_with(machine, "86")) &&
			     !has_role(e, ROLE_VECTOR_ENTER);
	bool lacks_interrupts = !has_role(e, ROLE_IRQ_ENTER) && !has_role(e, ROLE_SOFTIRQ_ENTER);
	if ((lacks_interrupts || lacks_vectors) &&
	    is_notable(e, running + explanation_total(e, PART_OTHER_THREAD) +
				  explanation_total(e, PART_IDLE)))
		strings_addf(limits, "Time in interrupts may count as a thread's; add%s%s.",
			     lacks_interrupts ? " -e 'irq/*'" : "",
			     lacks_vectors ? " -e 'irq_vectors/*'" : "");
	if (lacks_interrupts && !window->has_contexts && explanation_total(e, PART_THREAD_WAIT))
		strings_add(
			limits,
			"A waker may only have been interrupted by the real one; add -e 'irq/*'.");
	if (is_notable(e, unnamed))
		strings_add(limits, "To tell timers and disks from other interrupts, add -e "
				    "'irq/*' -e 'timer/hrtimer*' -e block/block_rq_complete.");
	if (running > e->parts->time / 2 && !window->has_stacks)
		strings_addf(limits, "To see what the running was for, add --profile%s.",
			     has_role(e, ROLE_PAGE_FAULT) ? "" : " or -e 'page_fault_*'");
	FOR_EACH(detail, e->details, e->detail_count) {
		if (detail->kind != DETAIL_FILE_PAGES)
			continue;
		if (!path_of(e, detail, &(struct file_id){ 0 }).data)
			strings_add(limits, "For the path of a file, run `find -inum`, or record "
					    "the data source linux.inode_file_map.");
		break;
	}
}

struct finding finding_of(const struct explanation *e)
{
	struct finding finding = { 0 };
	finding.verdict = verdict_of(e, &finding);
	add_limits_of_gaps(e, &finding.limits);
	if (!text_equal(finding.cause, "none"))
		add_limits_of_events(e, &finding.limits);
	else if (e->history->window->has_gaps)
		strings_add(&finding.limits, "A longer delay may lie where events were lost; "
					     "record fewer, or with larger buffers.");
	else if (!has_role(e, ROLE_IRQ_ENTER) && !has_role(e, ROLE_SOFTIRQ_ENTER))
		strings_add(&finding.limits,
			    "Interrupts, late timers and page faults are not in this trace; the "
			    "manual's page on explain has the events to add.");
	return finding;
}

void finding_deinit(struct finding *finding)
{
	free(finding->verdict);
	strings_deinit(&finding->limits);
}
