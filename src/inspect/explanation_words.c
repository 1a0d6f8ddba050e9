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

// The part with the most time, and what leads to it.
struct main_part {
	const struct explanation *e;
	const struct time_part *part, *parent;
	const struct time_part *first_wait, *last_wait; // for threads; NULL if there is none
	struct finding *finding;
	const char *title;
	struct buffer deed; // what the part's thread did
};

static bool has_role(const struct explanation *e, enum event_role role)
{
	return e->history->window->roles >> role & 1;
}

static void conclude(struct main_part *a, const char *cause, const char *title)
{
	a->finding->cause = cause;
	a->title = title;
}

static void tell_of_call(struct main_part *a)
{
	AUTO_FREE char *name =
		a->part->call ? name_of_call(a->e, a->part->thread, a->part->call - 1U) : NULL;
	if (name)
		buffer_printf(&a->deed, ", in %s", name);
}

static void tell_of_faults(struct main_part *a, const struct detail *faults)
{
	const struct detail *pages = explanation_detail(a->e, DETAIL_FILE_PAGES, a->part->thread);
	buffer_printf(&a->deed, " and took %s", units_of(faults->amount, "page fault").text);
	AUTO_FREE char *file = pages ? explanation_detail_name(a->e, pages) : NULL;
	if (file)
		buffer_printf(&a->deed, ", with %s of %s", units_of(pages->amount, "page").text,
			      file);
}

static void tell_of_running(struct main_part *a)
{
	const struct detail *faults = explanation_detail(a->e, DETAIL_PAGE_FAULTS, a->part->thread);
	const struct detail *stack = explanation_detail(a->e, DETAIL_STACK, a->part->thread);
	const struct detail *call = explanation_detail(a->e, DETAIL_SYSCALL, a->part->thread);
	conclude(a, "running", a->last_wait ? "A busy thread" : "Its own work");
	buffer_printf(&a->deed, "was running");
	if (faults && faults->amount >= MANY_FAULTS &&
	    a->part->time / faults->amount < CLOSE_FAULTS_NS) {
		conclude(a, "page_faults", "Page faults");
		tell_of_faults(a, faults);
	} else if (stack) {
		AUTO_FREE char *name = explanation_detail_name(a->e, stack);
		buffer_printf(&a->deed, ", most often in %s", name);
	} else if (call && a->part->call == call->subject + 1 &&
		   a->part->longest > a->part->time / 2) {
		tell_of_call(a);
	}
}

static void tell_of_other_thread(struct main_part *a)
{
	const struct time_part *other = a->part, *wait = a->parent;
	bool is_known = other->priority != NO_PRIORITY && wait->priority != NO_PRIORITY;
	int first = a->first_wait ? a->first_wait->priority : NO_PRIORITY;
	a->finding->culprit = explanation_part_thread(a->e, other);
	if (is_known && first < other->priority && first < wait->priority)
		conclude(a, "priority_inversion", "Priority inversion");
	else if (is_known && other->priority < wait->priority)
		conclude(a, "higher_priority", "A thread of higher priority");
	else if (is_known && other->priority > wait->priority &&
		 wait->priority < FIRST_FAIR_PRIORITY)
		conclude(a, "lower_priority", "A thread of lower priority kept the CPU");
	else
		conclude(a, "shared_cpu", "A shared CPU");
}

// For a part that is inside a wait for a CPU, or for a late timer.
static void tell_of_cpu(struct main_part *a)
{
	const struct time_part *part = a->part;
	bool is_late = a->parent->kind == PART_LATE_TIMER;
	AUTO_FREE char *interrupt = explanation_part_subject(a->e, part);
	buffer_printf(&a->deed,
		      is_late ? "slept past its timer, while CPU %u "
			      : "was ready to run, while CPU %u ",
		      a->parent->cpu);
	if (part->kind == PART_OTHER_THREAD) {
		buffer_printf(&a->deed, "ran %s (%s)",
			      figure_thread(explanation_part_thread(a->e, part)).text,
			      figure_priority(part->priority).text);
		if (is_late)
			conclude(a, "late_timer", "A late timer");
		else
			tell_of_other_thread(a);
	} else if (part->kind == PART_INTERRUPT) {
		buffer_printf(&a->deed, "was in %s", interrupt ? interrupt : "an interrupt");
		conclude(a, "interrupts", "Interrupts");
	} else {
		buffer_printf(&a->deed, "was idle");
		conclude(a, is_late ? "late_timer" : "idle_cpu",
			 is_late ? "A late timer" : "An idle CPU");
	}
}

static void tell_of_sleep(struct main_part *a)
{
	const struct time_part *part = a->part;
	AUTO_FREE char *subject = explanation_part_subject(a->e, part);
	const char *verb = part->is_uninterruptible ? "was blocked" : "slept";
	conclude(a, part->is_uninterruptible ? "blocked" : "sleep",
		 part->is_uninterruptible ? "An uninterruptible sleep" : "A sleep");
	if (part->kind == PART_IO_WAIT) {
		conclude(a, "io", "Disk I/O");
		buffer_printf(&a->deed, "waited for I/O on device %s", subject);
	} else if (part->kind == PART_UNSEEN_WAIT) {
		buffer_printf(&a->deed, "%s, and the trace does not have its wake-up", verb);
	} else {
		buffer_printf(&a->deed, "%s until %s", verb,
			      part->kind == PART_TIMER_WAIT ? "a timer"
			      : subject			    ? subject
							    : "an interrupt");
	}
	tell_of_call(a);
	if (!part->follows_fault || !part->is_uninterruptible)
		return;
	// Without system calls in the trace, the fault may have been over.
	bool is_in_fault = has_role(a->e, ROLE_SYSCALL_ENTER) && !part->call;
	if (is_in_fault)
		conclude(a, "page_faults", "Page faults");
	const struct detail pages = { DETAIL_FILE_PAGES, .subject = part->file };
	AUTO_FREE char *file = part->file ? explanation_detail_name(a->e, &pages) : NULL;
	buffer_printf(&a->deed, ", %s a page fault%s%s", is_in_fault ? "in" : "after",
		      file ? " on " : "", or_empty(file));
}

static void tell_of_part(struct main_part *a)
{
	const struct time_part *part = a->part;
	AUTO_FREE char *subject = explanation_part_subject(a->e, part);
	a->finding->culprit = a->last_wait ? explanation_part_thread(a->e, a->last_wait) : NULL;
	conclude(a, "unknown", "Not in the trace");
	if (part->kind == PART_RUNNING) {
		tell_of_running(a);
	} else if (a->parent->kind == PART_INTERRUPTED) {
		conclude(a, "interrupts", "Interrupts");
		buffer_printf(&a->deed, "was interrupted by %s on CPU %u",
			      subject ? subject : "an interrupt", a->parent->cpu);
	} else if (part->kind >= PART_OTHER_THREAD && part->kind <= PART_INTERRUPT) {
		tell_of_cpu(a);
	} else if (part->kind >= PART_TIMER_WAIT) {
		tell_of_sleep(a);
	} else if (a->parent->kind == PART_WAITING) {
		buffer_printf(&a->deed,
			      "was ready to run, and the trace does not show what ran instead");
	} else {
		a->finding->culprit = NULL;
		buffer_printf(&a->deed, "is in no state that the trace shows");
	}
}

static void tell_of_window(const struct main_part *a, struct buffer *out)
{
	const struct delay_window *window = a->e->history->window;
	const struct time_part *top = &a->e->parts[a->e->parts->first_child];
	struct phrase length = explanation_duration(a->e, a->e->parts->time);
	buffer_printf(out, "%s: %s", a->title, figure_thread(window->thread).text);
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
	int count = 0;
	for (const struct time_part *wait = top; a->last_wait;
	     wait = &a->e->parts[wait->first_child], count++) {
		if (count < MAX_NAMED_WAITS || wait == a->last_wait)
			buffer_printf(out, "%s %s %s",
				      count > MAX_NAMED_WAITS ? ", and so on to one that"
				      : count		      ? ", which"
							      : ", and",
				      wait->kind == PART_UNBORN ? "was yet to be started by"
								: "waited for",
				      figure_thread(explanation_part_thread(a->e, wait)).text);
		if (wait == a->last_wait)
			break;
	}
	const struct time_part *own = a->last_wait ? &a->e->parts[a->last_wait->first_child] : NULL;
	if (own && own->priority != NO_PRIORITY)
		buffer_printf(out, " (%s)", figure_priority(own->priority).text);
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

	struct main_part a = { e, explanation_main_part(e), .finding = finding };
	a.parent = &e->parts[a.part->parent];
	for (const struct time_part *part = a.parent; part != e->parts;
	     part = &e->parts[part->parent]) {
		if (part->kind != PART_THREAD_WAIT && part->kind != PART_UNBORN)
			continue;
		a.first_wait = part;
		a.last_wait = a.last_wait ? a.last_wait : part;
	}
	tell_of_part(&a);
	AUTO(buffer_deinit) struct buffer text = { 0 };
	tell_of_window(&a, &text);
	buffer_printf(&text, ". For %s of that, %s %s.", explanation_duration(e, a.part->time).text,
		      a.last_wait ? figure_thread(explanation_thread(e, a.part->thread)).text
				  : "it",
		      buffer_text(&a.deed));
	buffer_deinit(&a.deed);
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
