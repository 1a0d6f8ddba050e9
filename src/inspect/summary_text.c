#include "inspect/summary_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "inspect/colour.h"
#include "inspect/figures.h"
#include "inspect/profile_text.h"

static bool counts_ticks(const struct machine_summary *s)
{
	return s->machine && s->machine->counts_ticks;
}

static struct phrase duration_of(const struct machine_summary *s, uint64_t ns)
{
	return figure_duration(ns, counts_ticks(s));
}

static struct phrase timestamp_of(const struct machine_summary *s, uint64_t ns)
{
	return figure_timestamp(ns, counts_ticks(s));
}

static void write_heading(struct buffer *out, const char *title, const char *columns)
{
	buffer_printf(out, "\n");
	colour_append_line(out, COLOUR_BOLD, "%s", title);
	buffer_printf(out, "%s\n", columns);
}

static void write_rest(struct buffer *out, size_t count, size_t top)
{
	if (count > top)
		buffer_printf(out, "  and %s more\n", units_count(count - top).text);
}

static void write_verdict(const struct verdict *verdict, struct buffer *out)
{
	buffer_printf(out, "Lost      ");
	verdict_write_text(verdict, "          ", out);
}

// `verdict` may be NULL.
static void write_overview(const struct machine_summary *s, const struct verdict *verdict,
			   struct buffer *out)
{
	if (counts_ticks(s))
		buffer_printf(out, "Clock     counts ticks (t) of an unknown length\n");
	buffer_printf(out, "Duration  %s, from %s to %s\n", duration_of(s, s->end - s->start).text,
		      timestamp_of(s, s->start).text, timestamp_of(s, s->end).text);
	if (s->schedule.suspended)
		buffer_printf(out, "Suspended %s of that\n",
			      duration_of(s, s->schedule.suspended).text);
	buffer_printf(out, "Events    %s\n", units_count(s->events).text);
	if (s->samples)
		buffer_printf(out, "Samples   %s, of polled counters\n",
			      units_count(s->samples).text);
	if (verdict)
		write_verdict(verdict, out);
	FOR_EACH(reason, s->left_out.items, s->left_out.count)
		buffer_printf(out, "Left out  %s\n", *reason);
}

static void write_types(const struct machine_summary *s, size_t top, struct buffer *out)
{
	write_heading(out, "Events by type", "        count   share  event");
	FOR_EACH(row, s->types.items, MIN(s->types.count, top))
		text_append_line(out, "%13s %6.1f%%  %s%s%s", units_count(row->values.count).text,
				 figure_percent(row->values.count, s->events), row->source,
				 *row->source ? "/" : "", row->name);
	write_rest(out, s->types.count, top);
}

static void write_times(const struct machine_summary *s, const char *title,
			const struct time_rows *rows, size_t top, struct buffer *out)
{
	size_t count = 0; // of those that have run
	while (count < rows->count && rows->items[count].time)
		count++;
	write_heading(out, title, "         time  of a CPU       id  name");
	FOR_EACH(row, rows->items, MIN(count, top))
		text_append_line(
			out, "%13s %8.1f%% %8" PRIu32 "  %s", duration_of(s, row->time).text,
			figure_percent(row->time, s->end - s->start - s->schedule.suspended),
			row->id, row->name);
	write_rest(out, count, top);
}

static uint64_t runnable_time(const struct time_row *row)
{
	return row->status->totals[STATE_WOKEN] + row->status->totals[STATE_PREEMPTED];
}

static int more_held_up_first(const void *a, const void *b)
{
	const struct time_row *left = a, *right = b;
	uint64_t first = runnable_time(left) + left->status->totals[STATE_BLOCKED];
	uint64_t second = runnable_time(right) + right->status->totals[STATE_BLOCKED];
	return first != second ? (first < second) - (first > second)
			       : (left->id > right->id) - (left->id < right->id);
}

static void write_states(const struct machine_summary *s, size_t top, struct buffer *out)
{
	size_t count = s->threads.count;
	AUTO_FREE struct time_row *rows = xcalloc(count, sizeof(*rows));
	memcpy(rows, s->threads.items, count * sizeof(*rows));
	qsort(rows, count, sizeof(*rows), more_held_up_first);
	write_heading(out, "Thread states, by the time runnable or blocked",
		      "   running  runnable preempted  sleeping   blocked       id  name");
	FOR_EACH(row, rows, MIN(count, top)) {
		const uint64_t *totals = row->status->totals;
		text_append_line(out, "%10s%10s%10s%10s%10s %8" PRIu32 "  %s",
				 duration_of(s, row->time).text,
				 duration_of(s, runnable_time(row)).text,
				 duration_of(s, totals[STATE_PREEMPTED]).text,
				 duration_of(s, totals[STATE_SLEEPING]).text,
				 duration_of(s, totals[STATE_BLOCKED]).text, row->id, row->name);
	}
	write_rest(out, count, top);
}

static void write_chart(const struct machine_summary *s, struct buffer *out)
{
	buffer_printf(out, "\n");
	colour_append_line(out, COLOUR_BOLD,
			   "CPU load, %s to a column: _ idle, 1 to 9 tenths, # full, blank unknown",
			   duration_of(s, (s->end - s->start) / SUMMARY_COLUMNS).text);
	for (size_t i = 0; i < s->schedule.cpu_count; i++) {
		const struct cpu_schedule *cpu = s->schedule.cpus[i];
		if (!cpu || !cpu->has_switches)
			continue;
		char chart[SUMMARY_COLUMNS + 1] = "";
		for (unsigned column = 0; column < SUMMARY_COLUMNS; column++) {
			int load = summary_load(s, cpu, column);
			if (load < 0)
				chart[column] = ' ';
			else
				chart[column] = "_123456789#"[(load + 5) / 10];
		}
		buffer_printf(out, "%6zu %6.1f%%  |%s|\n", i,
			      figure_percent(cpu->total.busy, cpu->total.known), chart);
	}
}

static void write_wakeups(const struct machine_summary *s, struct buffer *out)
{
	const struct schedule *schedule = &s->schedule;
	const struct histogram *all = &schedule->latencies;
	buffer_printf(out, "\n");
	colour_append_line(
		out, COLOUR_BOLD, "Worst wake-up latencies of %s; the median is %s, p99 %s",
		units_count(all->count).text, duration_of(s, histogram_percentile(all, 50)).text,
		duration_of(s, histogram_percentile(all, 99)).text);
	buffer_printf(out, "      latency              woken at  CPU       id  name             "
			   "priority      waker\n");
	FOR_EACH(wakeup, schedule->worst, schedule->worst_count)
		text_append_line(
			out, "%13s %21s %4" PRIu32 " %8" PRIu32 "  %-16s %-13s %s",
			duration_of(s, wakeup->latency).text, timestamp_of(s, wakeup->time).text,
			wakeup->cpu, wakeup->thread->tid, wakeup->thread->name.text,
			figure_priority(wakeup->priority).text,
			wakeup->waker.is_interrupt ? "an interrupt"
						   : figure_thread(wakeup->waker.thread).text);
}

static void write_slices(const struct machine_summary *s, size_t top, struct buffer *out)
{
	const struct named_rows *slices = &s->slices;
	write_heading(out, "Slices",
		      "     count    total   median      p90      p99      max  slice");
	FOR_EACH(row, slices->items, MIN(slices->count, top)) {
		const struct histogram *all = &row->values;
		AUTO_FREE char *name = summary_slice_name(row);
		text_append_line(out, "%10s %8s %8s %8s %8s %8s  %s", units_count(all->count).text,
				 duration_of(s, all->total).text,
				 duration_of(s, histogram_percentile(all, 50)).text,
				 duration_of(s, histogram_percentile(all, 90)).text,
				 duration_of(s, histogram_percentile(all, 99)).text,
				 duration_of(s, all->max).text, name);
	}
	write_rest(out, slices->count, top);
	write_heading(out, "The slowest of each",
		      "       max              began at  CPU  thread                  slice");
	FOR_EACH(row, slices->items, MIN(slices->count, top)) {
		AUTO_FREE char *name = summary_slice_name(row);
		text_append_line(
			out, "%10s %21s %4s  %-23s %s", duration_of(s, row->values.max).text,
			timestamp_of(s, row->slowest_start).text,
			row->slowest_cpu == NO_CPU ? "-" : units_count(row->slowest_cpu).text,
			figure_thread(row->slowest_thread).text, name);
	}
}

static struct phrase value_of(struct value value)
{
	struct phrase phrase;
	if (value.kind == VALUE_REAL)
		snprintf(phrase.text, sizeof(phrase.text), "%.10g", value.real);
	else
		snprintf(phrase.text, sizeof(phrase.text), "%" PRId64, (int64_t)value.number);
	return phrase;
}

// The system's counters are all shown, since no order could put the important ones first. The
// process table stands for those of processes.
static void write_counters(const struct counter_rows *rows, size_t top, struct buffer *out)
{
	size_t shown = 0;
	write_heading(out, "Counters",
		      "   count             min             max            last  counter");
	FOR_EACH(row, rows->items, rows->count) {
		if (shown >= top && text_after(row->name, "process."))
			break;
		text_append_line(out, "%8s %15s %15s %15s  %s", units_count(row->count).text,
				 value_of(row->min).text, value_of(row->max).text,
				 value_of(row->last).text, row->name);
		shown++;
	}
	write_rest(out, rows->count, shown);
}

static struct phrase if_known(uint64_t value, struct phrase (*format)(uint64_t), uint64_t unit)
{
	return value == PROCESS_UNKNOWN ? (struct phrase){ "-" } : format(value * unit);
}

static struct phrase id_of(uint64_t id)
{
	return value_of((struct value){ .kind = VALUE_SIGNED, .number = id });
}

static void write_process_table(const struct process_table *table, size_t top, struct buffer *out)
{
	write_heading(out, "Processes", "     peak RSS       id   parent     user  command");
	FOR_EACH(row, table->items, MIN(table->count, top)) {
		AUTO_FREE char *command = strings_join(&row->cmdline, " ");
		text_append_line(out, "%13s %8" PRIu32 " %8s %8s  %.200s",
				 if_known(row->peak_rss_kb, units_bytes, 1024).text, row->pid,
				 if_known(row->ppid, id_of, 1).text,
				 if_known(row->uid, id_of, 1).text, command);
	}
	write_rest(out, table->count, top);
}

static void write_lists(const struct machine_summary *s, size_t top, struct buffer *out)
{
	if (s->events)
		write_types(s, top, out);
	if (s->threads.count) {
		write_times(s, "CPU time by thread", &s->threads, top, out);
		write_times(s, "CPU time by process", &s->processes, top, out);
		if (s->has_waits)
			write_states(s, top, out);
		if (s->has_load)
			write_chart(s, out);
	} else if (!s->schedule.switches && !s->samples && !s->profiles.count) {
		buffer_printf(out, "\nNo CPU times: they need sched_switch events.\n");
	}
	if (s->has_wakeups && s->schedule.worst_count)
		write_wakeups(s, out);
	if (s->slices.count)
		write_slices(s, top, out);
	FOR_EACH(profile, s->profiles.items, s->profiles.count)
		profile_write_text(profile, top, out);
	if (s->counters.count)
		write_counters(&s->counters, top, out);
	// Beside events, a table without sizes would tell little.
	const struct process_table *table = &s->process_table;
	if (table->count && (!s->events || table->items->peak_rss_kb != PROCESS_UNKNOWN))
		write_process_table(table, top, out);
}

void summary_write_text(const struct summary *all, size_t top, struct buffer *out)
{
	bool has_several = all->machine_count > 1;
	if (has_several) {
		buffer_printf(out, "Machines  %zu\nEvents    %s\n", all->machine_count,
			      units_count(all->events).text);
		write_verdict(&all->verdict, out);
	}
	FOR_EACH(s, all->machines, all->machine_count) {
		const struct machine *machine = (*s)->machine;
		if (has_several) {
			buffer_printf(out, "\n");
			text_append_line(out, "Machine   %s, in %s%s%s", machine->label,
					 or_empty(machine->host->path),
					 machine->release ? ", with Linux " : "",
					 or_empty(machine->release));
		}
		write_overview(*s, has_several ? NULL : &all->verdict, out);
		write_lists(*s, top, out);
	}
}
