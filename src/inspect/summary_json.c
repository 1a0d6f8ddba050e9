#include "inspect/summary_json.h"

#include "base/json.h"
#include "inspect/figures.h"
#include "inspect/lines.h"

enum {
	// A reader of the first version must not take one machine of several for the whole trace.
	VERSION_OF_ONE_MACHINE = 1,
	VERSION_OF_MACHINES = 2,
};

static void write_histogram(const struct histogram *all, struct buffer *out)
{
	json_uint(out, "count", all->count);
	json_uint(out, "total", all->total);
	json_uint(out, "min", all->min);
	json_uint(out, "p50", histogram_percentile(all, 50));
	json_uint(out, "p90", histogram_percentile(all, 90));
	json_uint(out, "p99", histogram_percentile(all, 99));
	json_uint(out, "max", all->max);
}

static void write_slice(const struct named_row *row, struct buffer *out)
{
	write_histogram(&row->values, out);
	json_open(out, "slowest", '{');
	json_uint(out, "time", row->slowest_start);
	json_uint_or_null(out, "cpu", row->slowest_cpu == NO_CPU ? JSON_NULL : row->slowest_cpu);
	figure_json_thread(out, "thread", row->slowest_thread);
	json_close(out, '}');
}

static void write_named(const struct named_rows *rows, bool are_slices, size_t top,
			struct buffer *out)
{
	json_open(out, are_slices ? "slices" : "event_types", '[');
	FOR_EACH(row, rows->items, MIN(rows->count, top)) {
		json_open(out, NULL, '{');
		json_string(out, are_slices ? "source" : "group", row->source);
		json_string(out, "name", row->name);
		if (are_slices)
			write_slice(row, out);
		else
			json_uint(out, "count", row->values.count);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_times(const struct time_rows *rows, bool are_threads, size_t top,
			struct buffer *out)
{
	json_open(out, are_threads ? "threads" : "processes", '[');
	FOR_EACH(row, rows->items, MIN(rows->count, top)) {
		if (!row->time)
			break;
		json_open(out, NULL, '{');
		json_uint(out, are_threads ? "tid" : "pid", row->id);
		if (are_threads && row->thread->pid)
			json_uint(out, "pid", row->thread->pid);
		json_string(out, "name", row->name);
		json_uint(out, "cpu_time", row->time);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_states(const struct machine_summary *s, size_t top, struct buffer *out)
{
	json_open(out, "thread_states", '[');
	size_t count = s->has_waits ? MIN(s->threads.count, top) : 0;
	FOR_EACH(row, s->threads.items, count) {
		const uint64_t *totals = row->status->totals;
		json_open(out, NULL, '{');
		json_uint(out, "tid", row->id);
		json_string(out, "name", row->name);
		json_uint(out, "running", totals[STATE_RUNNING]);
		json_uint(out, "runnable", totals[STATE_WOKEN] + totals[STATE_PREEMPTED]);
		json_uint(out, "preempted", totals[STATE_PREEMPTED]);
		json_uint(out, "sleeping", totals[STATE_SLEEPING]);
		json_uint(out, "blocked", totals[STATE_BLOCKED]);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_cpus(const struct machine_summary *s, struct buffer *out)
{
	json_open(out, "cpus", '[');
	for (size_t i = 0; s->has_load && i < s->schedule.cpu_count; i++) {
		const struct cpu_schedule *cpu = s->schedule.cpus[i];
		if (!cpu || !cpu->has_switches)
			continue;
		json_open(out, NULL, '{');
		json_uint(out, "cpu", i);
		json_uint(out, "known", cpu->total.known);
		json_uint(out, "busy", cpu->total.busy);
		json_open(out, "load_percent", '[');
		for (unsigned column = 0; column < SUMMARY_COLUMNS; column++) {
			int load = summary_load(s, cpu, column);
			if (load >= 0)
				json_uint(out, NULL, (uint64_t)load);
			else
				json_string(out, NULL, NULL);
		}
		json_close(out, ']');
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_wakeups(const struct schedule *schedule, struct buffer *out)
{
	json_open(out, "wakeups", '{');
	write_histogram(&schedule->latencies, out);
	json_open(out, "worst", '[');
	FOR_EACH(wakeup, schedule->worst, schedule->worst_count) {
		json_open(out, NULL, '{');
		json_uint(out, "latency", wakeup->latency);
		json_uint(out, "time", wakeup->time);
		json_uint(out, "cpu", wakeup->cpu);
		json_uint(out, "tid", wakeup->thread->tid);
		json_string(out, "name", wakeup->thread->name.text);
		figure_json_priority(out, wakeup->priority);
		json_bool(out, "by_interrupt", wakeup->waker.is_interrupt);
		figure_json_thread(out, "waker",
				   wakeup->waker.is_interrupt ? NULL : wakeup->waker.thread);
		json_close(out, '}');
	}
	json_close(out, ']');
	json_close(out, '}');
}

static void write_value(struct buffer *out, const char *key, struct value value)
{
	json_key(out, key);
	line_add_number(out, &value, true);
}

static void write_counters(const struct counter_rows *rows, size_t top, struct buffer *out)
{
	json_open(out, "counters", '[');
	FOR_EACH(row, rows->items, MIN(rows->count, top)) {
		json_open(out, NULL, '{');
		json_string(out, "name", row->name);
		json_uint(out, "count", row->count);
		write_value(out, "first", row->first);
		write_value(out, "last", row->last);
		write_value(out, "min", row->min);
		write_value(out, "mean",
			    (struct value){ .kind = VALUE_REAL,
					    .real = row->sum / (double)row->count });
		write_value(out, "max", row->max);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_if_known(struct buffer *out, const char *key, uint64_t value)
{
	if (value != PROCESS_UNKNOWN)
		json_uint(out, key, value);
}

static void write_process_table(const struct process_table *table, size_t top, struct buffer *out)
{
	json_open(out, "process_table", '[');
	FOR_EACH(row, table->items, MIN(table->count, top)) {
		json_open(out, NULL, '{');
		json_uint(out, "pid", row->pid);
		write_if_known(out, "ppid", row->ppid);
		write_if_known(out, "uid", row->uid);
		write_if_known(out, "peak_rss_kb", row->peak_rss_kb);
		json_strings(out, "cmdline", &row->cmdline);
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_profiles(const struct profiles *profiles, size_t top, struct buffer *out)
{
	json_open(out, "profiles", '[');
	FOR_EACH(profile, profiles->items, profiles->count) {
		json_open(out, NULL, '{');
		json_string(out, "name", profile->name);
		json_string(out, "unit", profile->is_time ? "ns" : "samples");
		json_uint(out, "samples", profile->samples);
		json_uint(out, "cut", profile->cut_samples);
		json_uint(out, "total", profile->total);
		json_uint(out, "idle", profile->idle);
		json_open(out, "functions", '[');
		FOR_EACH(function, profile->functions, MIN(profile->function_count, top)) {
			json_open(out, NULL, '{');
			json_string(out, "name", function->name);
			json_string(out, "file", function->file);
			json_uint(out, "own", function->own);
			json_uint(out, "total", function->total);
			json_close(out, '}');
		}
		json_close(out, ']');
		json_close(out, '}');
	}
	json_close(out, ']');
}

static void write_machine(const struct machine_summary *s, size_t top, struct buffer *out)
{
	if (s->machine && s->machine->counts_ticks)
		json_string(out, "time_unit", "ticks");
	json_uint(out, "start", s->start);
	json_uint(out, "end", s->end);
	json_uint(out, "duration", s->end - s->start);
	json_uint(out, "suspended", s->schedule.suspended);
	json_uint(out, "events", s->events);
	json_uint(out, "samples", s->samples);
	json_strings(out, "left_out", &s->left_out);
	write_named(&s->types, false, top, out);
	write_times(&s->threads, true, top, out);
	write_times(&s->processes, false, top, out);
	write_states(s, top, out);
	write_cpus(s, out);
	write_wakeups(s->has_wakeups ? &s->schedule : &(struct schedule){ 0 }, out);
	write_named(&s->slices, true, top, out);
	write_counters(&s->counters, top, out);
	write_profiles(&s->profiles, top, out);
	write_process_table(&s->process_table, top, out);
}

static void write_machines(const struct summary *s, size_t top, struct buffer *out)
{
	json_uint(out, "events", s->events);
	json_open(out, "machines", '[');
	FOR_EACH(part, s->machines, s->machine_count) {
		const struct machine *machine = (*part)->machine;
		json_open(out, NULL, '{');
		json_string(out, "machine", machine->label);
		json_string(out, "input", machine->host->path);
		json_string(out, "release", machine->release);
		json_string(out, "boot_id", machine->boot_id);
		write_machine(*part, top, out);
		json_close(out, '}');
	}
	json_close(out, ']');
}

void summary_write_json(const struct summary *s, size_t top, struct buffer *out)
{
	json_open(out, NULL, '{');
	json_uint(out, "version",
		  s->machine_count > 1 ? VERSION_OF_MACHINES : VERSION_OF_ONE_MACHINE);
	json_open(out, "loss", '{');
	verdict_write_json(&s->verdict, out);
	json_close(out, '}');
	if (s->machine_count > 1)
		write_machines(s, top, out);
	else
		write_machine(s->machines[0], top, out);
	json_close(out, '}');
	buffer_append(out, "\n", 1);
}
