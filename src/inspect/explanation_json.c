#include "inspect/explanation_json.h"

#include "base/cleanup.h"
#include "base/json.h"
#include "inspect/explanation_words.h"
#include "inspect/figures.h"

enum {
	JSON_VERSION = 1
};

static void write_parts(const struct explanation *e, const struct time_part *parent,
			struct buffer *out)
{
	static const char *const kinds[] = {
		[PART_UNKNOWN] = "unknown",
		[PART_RUNNING] = "running",
		[PART_INTERRUPTED] = "interrupted",
		[PART_WAITING] = "waiting_for_cpu",
		[PART_LATE_TIMER] = "late_timer",
		[PART_OTHER_THREAD] = "other_thread",
		[PART_IDLE] = "idle",
		[PART_INTERRUPT] = "interrupt",
		[PART_THREAD_WAIT] = "waiting_for_thread",
		[PART_UNBORN] = "not_started",
		[PART_TIMER_WAIT] = "waiting_for_timer",
		[PART_INTERRUPT_WAIT] = "waiting_for_interrupt",
		[PART_IO_WAIT] = "waiting_for_io",
		[PART_UNSEEN_WAIT] = "asleep",
	};
	json_open(out, "parts", '[');
	for (uint32_t index = parent->first_child; index; index = e->parts[index].next_sibling) {
		const struct time_part *part = &e->parts[index];
		AUTO_FREE char *name = explanation_part_subject(e, part);
		json_open(out, NULL, '{');
		json_string(out, "kind", kinds[part->kind]);
		json_uint(out, "time", part->time);
		if (name)
			json_string(out, "name", name);
		if (explanation_part_thread(e, part))
			figure_json_thread(out, "thread", explanation_part_thread(e, part));
		if (part->kind == PART_WAITING || part->kind == PART_LATE_TIMER)
			json_uint_or_null(out, "cpu",
					  part->subject == NO_CPU ? JSON_NULL : part->subject);
		if (part->kind != PART_UNKNOWN && part->kind != PART_IDLE &&
		    part->kind != PART_INTERRUPT)
			figure_json_priority(out, part->priority);
		if (part->kind >= PART_THREAD_WAIT)
			json_bool(out, "uninterruptible", part->is_uninterruptible);
		if (part->first_child)
			write_parts(e, part, out);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_details(const struct explanation *e, struct buffer *out)
{
	static const char *const kinds[] = {
		[DETAIL_SYSCALL] = "syscall",
		[DETAIL_FREQUENCY] = "frequency",
		[DETAIL_PAGE_FAULTS] = "page_faults",
		[DETAIL_FILE_PAGES] = "file_pages",
		[DETAIL_STACK] = "stack",
		[DETAIL_WAIT_STACK] = "wait_stack",
		[DETAIL_BLOCK_REASON] = "blocked_in",
	};
	json_open(out, "details", '[');
	FOR_EACH(detail, e->details, e->detail_count) {
		AUTO_FREE char *name = explanation_detail_name(e, detail);
		json_open(out, NULL, '{');
		json_string(out, "kind", kinds[detail->kind]);
		figure_json_thread(out, "thread", explanation_thread(e, detail->thread));
		json_string(out, "name", *name ? name : NULL);
		json_uint(out, detail->kind <= DETAIL_FREQUENCY ? "time" : "count", detail->amount);
		json_close(out, '}');
	}
	json_close(out, ']');
}

void explanation_write_json(const struct explanation *e, struct buffer *out)
{
	static const char *const reasons[] = {
		[WINDOW_OF_DELAY] = "longest_delay", [WINDOW_OF_NO_DELAY] = "no_delay",
		[WINDOW_OF_OPTIONS] = "options",     [WINDOW_OF_SLICE] = "slice",
		[WINDOW_OF_TRIGGER] = "trigger",
	};
	const struct delay_window *window = e->history->window;
	AUTO(finding_deinit) struct finding finding = finding_of(e);
	json_open(out, NULL, '{');
	json_uint(out, "version", JSON_VERSION);
	json_string(out, "verdict", finding.verdict);
	json_string(out, "cause", finding.cause);
	figure_json_thread(out, "culprit", finding.culprit);
	figure_json_thread(out, "thread", window->thread);
	if (window->machine->label)
		json_string(out, "machine", window->machine->label);
	if (window->machine->counts_ticks)
		json_string(out, "time_unit", "ticks");
	json_string(out, "chosen_by", reasons[window->reason]);
	json_uint(out, "start", window->from);
	json_uint(out, "end", window->to);
	json_uint(out, "duration", window->to - window->from);
	write_parts(e, e->parts, out);
	write_details(e, out);
	json_strings(out, "limits", &finding.limits);
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
