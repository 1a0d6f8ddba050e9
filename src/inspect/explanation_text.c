#include "inspect/explanation_text.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "inspect/colour.h"
#include "inspect/explanation_words.h"
#include "inspect/figures.h"

enum {
	LINE_WIDTH = 80,
	TIMELINE_COLUMNS = 50,
	TIMELINE_ROWS = 6,
	SMALL_SHARE = 200, // less than this fraction of the window is not divided further
};

// Breaks the text into lines at spaces. The first line begins with `start`, and the others are
// indented as far.
static void write_paragraph(const char *text, const char *start, enum colour colour,
			    struct buffer *out)
{
	int indent = (int)strlen(start);
	for (size_t room = LINE_WIDTH - strlen(start); *text; start = "") {
		size_t size = strlen(text);
		if (size > room) {
			const char *space = memrchr(text, ' ', room + 1);
			size = space ? (size_t)(space - text) : strcspn(text, " ");
		}
		colour_append_line(out, colour, "%-*s%.*s", indent, start, (int)size, text);
		text += size + (text[size] == ' ');
	}
}

static char *label_of(const struct explanation *e, const struct time_part *part)
{
	AUTO_FREE char *subject = explanation_part_subject(e, part);
	struct thread_phrase thread = figure_thread(explanation_part_thread(e, part));
	const char *verb = part->is_uninterruptible ? "blocked" : "asleep";
	switch (part->kind) {
	case PART_RUNNING:
		return xstrdup("running");
	case PART_INTERRUPTED:
		return xstrdup("in interrupts");
	case PART_WAITING:
		if (part->subject == NO_CPU)
			return xstrdup("waiting for a CPU");
		return xasprintf("waiting for CPU %u, at %s", part->cpu,
				 figure_priority(part->priority).text);
	case PART_LATE_TIMER:
		return xasprintf("asleep past its timer, on CPU %u", part->cpu);
	case PART_OTHER_THREAD:
		return xasprintf("%s ran, at %s", thread.text,
				 figure_priority(part->priority).text);
	case PART_IDLE:
		return xstrdup("the CPU was idle");
	case PART_INTERRUPT:
		return xstrdup(subject ? subject : "an interrupt");
	case PART_THREAD_WAIT:
		return xasprintf("%s, waiting for %s", verb, thread.text);
	case PART_UNBORN:
		return xasprintf("yet to be started by %s", thread.text);
	case PART_TIMER_WAIT:
		return xasprintf("%s until a timer", verb);
	case PART_INTERRUPT_WAIT:
		return xasprintf("%s until %s", verb, subject ? subject : "an interrupt");
	case PART_IO_WAIT:
		return xasprintf("%s on I/O of device %s", verb, subject);
	case PART_UNSEEN_WAIT:
		return xasprintf("%s, with no wake-up in the trace", verb);
	default:
		return xstrdup("unknown");
	}
}

static void write_row(const struct explanation *e, uint64_t time, int depth, const char *label,
		      enum colour colour, struct buffer *out)
{
	colour_append_line(out, colour, "%10s %6.1f%%  %*s%s", explanation_duration(e, time).text,
			   figure_percent(time, e->parts->time), 2 * depth, "", label);
}

static void write_children(const struct explanation *e, const struct time_part *parent, int depth,
			   size_t top, struct buffer *out)
{
	uint64_t rest = 0, rest_count = 0;
	size_t shown = 0;
	for (uint32_t index = parent->first_child; index; index = e->parts[index].next_sibling) {
		const struct time_part *part = &e->parts[index];
		if (shown++ >= top) {
			rest += part->time;
			rest_count++;
			continue;
		}
		AUTO_FREE char *label = label_of(e, part);
		write_row(e, part->time, depth, label,
			  part == explanation_main_part(e) ? COLOUR_RED : COLOUR_NONE, out);
		if (part->time >= e->parts->time / SMALL_SHARE)
			write_children(e, part, depth + 1, top, out);
	}
	if (rest_count)
		write_row(e, rest, depth, units_of(rest_count, "other").text, COLOUR_NONE, out);
}

static void write_details(const struct explanation *e, size_t top, struct buffer *out)
{
	static const char *const titles[] = {
		[DETAIL_SYSCALL] = "System calls",
		[DETAIL_FREQUENCY] = "CPU frequency while running",
		[DETAIL_PAGE_FAULTS] = "Page faults",
		[DETAIL_FILE_PAGES] = "Pages of files, faulted or read",
		[DETAIL_STACK] = "Samples of stacks",
		[DETAIL_WAIT_STACK] = "Stacks of waits",
		[DETAIL_BLOCK_REASON] = "Blocked in",
	};
	size_t shown = 0;
	FOR_EACH(detail, e->details, e->detail_count) {
		if (detail == e->details || detail[-1].kind != detail->kind) {
			buffer_printf(out, "\n");
			colour_append_line(out, COLOUR_BOLD, "%s", titles[detail->kind]);
			shown = 0;
		}
		if (shown++ >= top)
			continue;
		AUTO_FREE char *name = explanation_detail_name(e, detail);
		struct phrase amount = detail->kind <= DETAIL_FREQUENCY
					       ? explanation_duration(e, detail->amount)
					       : units_count(detail->amount);
		text_append_line(out, "%10s  %s%s%s", amount.text,
				 figure_thread(explanation_thread(e, detail->thread)).text,
				 *name ? ": " : "", name);
	}
}

static void write_timeline_row(const struct explanation *e, uint32_t thread, struct buffer *out)
{
	static const char signs[] = { [PART_UNKNOWN] = ' ',
				      [PART_RUNNING] = '#',
				      [PART_INTERRUPTED] = '!',
				      [PART_WAITING] = '-',
				      [PART_UNSEEN_WAIT] = '.' };
	enum part_kind kinds[TIMELINE_COLUMNS];
	char columns[TIMELINE_COLUMNS + 1] = "";
	explanation_timeline(e, thread, kinds, TIMELINE_COLUMNS);
	for (size_t i = 0; i < TIMELINE_COLUMNS; i++)
		columns[i] = signs[kinds[i]];
	text_append_line(out, "%24s |%s|", figure_thread(explanation_thread(e, thread)).text,
			 columns);
}

// The thread itself, and then those of the longest parts.
static void write_timeline(const struct explanation *e, struct buffer *out)
{
	AUTO(map_deinit) struct map shown = { 0 };
	buffer_printf(out, "\n");
	colour_append_line(
		out, COLOUR_BOLD,
		"%s to a column: # running, ! interrupted, - waiting for a CPU, . asleep",
		explanation_duration(e, e->parts->time / TIMELINE_COLUMNS).text);
	for (uint32_t thread = e->parts->thread; shown.count < TIMELINE_ROWS;) {
		write_timeline_row(e, thread, out);
		map_set(&shown, thread, true);
		const struct time_part *next = NULL;
		FOR_EACH(part, e->parts, e->part_count)
			if (explanation_part_thread(e, part) && !map_get(&shown, part->subject) &&
			    (!next || part->time > next->time))
				next = part;
		if (!next || next->time < e->parts->time / TIMELINE_COLUMNS)
			break;
		thread = next->subject;
	}
}

void explanation_write_text(const struct explanation *e, size_t top, struct buffer *out)
{
	const struct delay_window *window = e->history->window;
	bool counts_ticks = window->machine->counts_ticks;
	AUTO(finding_deinit) struct finding finding = finding_of(e);
	write_paragraph(finding.verdict, "", COLOUR_BOLD, out);
	buffer_printf(out, "\n");
	colour_append_line(out, COLOUR_BOLD, "%s from %s to %s%s%s",
			   figure_thread(window->thread).text,
			   figure_timestamp(window->from, counts_ticks).text,
			   figure_timestamp(window->to, counts_ticks).text,
			   window->machine->label ? ", on " : "", or_empty(window->machine->label));
	write_children(e, e->parts, 0, top, out);
	write_timeline(e, out);
	write_details(e, top, out);
	if (!finding.limits.count)
		return;
	buffer_printf(out, "\n");
	colour_append_line(out, COLOUR_BOLD, "Limits, and what to record next time");
	FOR_EACH(limit, finding.limits.items, finding.limits.count)
		write_paragraph(*limit, "  - ", COLOUR_NONE, out);
}
