#include "ftrace/control/counters.h"

#include "base/cleanup.h"
#include "ftrace/control/stats.h"

struct cpu_counters {
	uint32_t cpu;
	bool is_unread;
	uint64_t taken, overrun, dropped;
	uint64_t due; // what those three must add up to once the buffer has been emptied
	bool has_due;
	uint64_t skipped; // by the kernel, and counted as lost
};

static uint64_t dropped_of(const struct cpu_stats *stats)
{
	return stats->commit_overrun + stats->dropped_events;
}

static void start_from_now(struct cpu_counters *cpu, const struct tracefs *fs)
{
	struct cpu_stats stats = { 0 };
	cpu_stats_read(fs, cpu->cpu, &stats);
	*cpu = (struct cpu_counters){ .cpu = cpu->cpu,
				      .is_unread = cpu->is_unread,
				      .taken = stats.read_events,
				      .overrun = stats.overrun,
				      .dropped = dropped_of(&stats) };
}

void counters_init(struct counters *counters, const struct tracefs *fs, size_t long_size)
{
	*counters = (struct counters){ .mask = long_size == 4 ? UINT32_MAX : UINT64_MAX };
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(fs);
	FOR_EACH(cpu, cpus.items, cpus.count) {
		struct cpu_counters *entry = APPEND(counters->cpus, counters->cpu_count);
		*entry = (struct cpu_counters){ .cpu = *cpu, .is_unread = true };
		start_from_now(entry, fs);
	}
}

void counters_deinit(struct counters *counters)
{
	free(counters->cpus);
	*counters = (struct counters){ 0 };
}

void counters_set_unread(struct counters *counters, uint32_t cpu, bool is_unread)
{
	FOR_EACH(entry, counters->cpus, counters->cpu_count)
		if (entry->cpu == cpu)
			entry->is_unread = is_unread;
}

void counters_note_due(struct counters *counters, const struct tracefs *fs)
{
	FOR_EACH(cpu, counters->cpus, counters->cpu_count) {
		struct cpu_stats stats;
		cpu->has_due = !cpu->is_unread && cpu_stats_read(fs, cpu->cpu, &stats);
		if (cpu->has_due)
			cpu->due = stats.entries + stats.read_events + stats.overrun +
				   dropped_of(&stats);
	}
}

// The events that were in the buffer at counters_note_due, and have been neither read nor lost.
static uint64_t overdue_on(const struct counters *counters, const struct cpu_counters *cpu)
{
	uint64_t rest = (cpu->due - cpu->taken - cpu->overrun - cpu->dropped - cpu->skipped) &
			counters->mask;
	return cpu->has_due && rest <= counters->mask / 2 ? rest : 0;
}

bool counters_have_overdue(const struct counters *counters)
{
	FOR_EACH(cpu, counters->cpus, counters->cpu_count)
		if (overdue_on(counters, cpu))
			return true;
	return false;
}

void counters_give_up_overdue(struct counters *counters, struct losses *losses)
{
	FOR_EACH(cpu, counters->cpus, counters->cpu_count) {
		uint64_t overdue = overdue_on(counters, cpu);
		losses->by[LOSS_UNKNOWN].items.events += overdue;
		cpu->skipped += overdue;
	}
}

// Adds the growth of one counter to *sum. False if the counter has gone back.
static bool add_growth(const struct counters *counters, uint64_t *last, uint64_t now, uint64_t *sum)
{
	uint64_t growth = (now - *last) & counters->mask;
	bool has_grown = growth <= counters->mask / 2;
	*sum += has_grown ? growth : now & counters->mask;
	*last = now;
	return has_grown;
}

static bool add_lost(struct counters *counters, struct cpu_counters *cpu,
		     const struct cpu_stats *stats)
{
	bool has_grown =
		add_growth(counters, &cpu->overrun, stats->overrun,
			   counters->overwrites ? &counters->overwritten : &counters->lost);
	return add_growth(counters, &cpu->dropped, dropped_of(stats), &counters->lost) && has_grown;
}

void counters_add_swapped(struct counters *counters, uint32_t cpu, struct page_counts seen)
{
	counters->taken += seen.records;
	FOR_EACH(entry, counters->cpus, counters->cpu_count) {
		if (entry->cpu != cpu)
			continue;
		entry->taken += seen.records;
		entry->has_due &= !seen.has_overwritten && !seen.bad_pages;
	}
}

void counters_end_swap(struct counters *counters, const struct tracefs *fs)
{
	FOR_EACH(cpu, counters->cpus, counters->cpu_count)
		start_from_now(cpu, fs);
}

// Reads every CPU's counters. Sets *went_back if any was reset. False if some are missing.
static bool read_all(struct counters *counters, const struct tracefs *fs, bool *went_back)
{
	bool are_all_known = counters->cpu_count > 0;
	FOR_EACH(cpu, counters->cpus, counters->cpu_count) {
		struct cpu_stats stats;
		// A CPU that has never been online has neither a buffer nor counters.
		if (!cpu_stats_read(fs, cpu->cpu, &stats)) {
			are_all_known &= cpu->is_unread;
			continue;
		}
		if (!stats.has_read_events || (cpu->is_unread && stats.entries))
			are_all_known = false;
		*went_back |=
			!add_growth(counters, &cpu->taken, stats.read_events, &counters->taken);
		*went_back |= !add_lost(counters, cpu, &stats);
	}
	return are_all_known;
}

// The pages' own marks count where the kernel's counters have not grown, as in a preserved buffer
// that overflowed before the session began.
static void count_kernel_loss(const struct counters *counters, struct losses *losses)
{
	struct loss_count *in_kernel = &losses->by[LOSS_KERNEL_BUFFER];
	in_kernel->items.events = MAX(counters->lost, counters->seen.marked_lost);
	if (!counters->lost)
		in_kernel->gaps = counters->seen.uncounted_marks;
}

bool counters_add_pages(struct counters *counters, const struct tracefs *fs, uint32_t cpu,
			struct page_counts seen, struct losses *losses)
{
	counters->seen.records += seen.records;
	counters->seen.marked_lost += seen.marked_lost;
	counters->seen.uncounted_marks += seen.uncounted_marks;
	counters->seen.bad_pages += seen.bad_pages;
	if (!seen.marked_lost && !seen.uncounted_marks)
		return false;

	// A full page has no room for the number. Other CPUs are left until their own marks come.
	struct cpu_stats stats;
	FOR_EACH(entry, counters->cpus, counters->cpu_count)
		if (entry->cpu == cpu && cpu_stats_read(fs, cpu, &stats))
			add_lost(counters, entry, &stats);
	count_kernel_loss(counters, losses);
	return true;
}

bool counters_update(struct counters *counters, const struct tracefs *fs, bool was_cleared,
		     struct losses *losses)
{
	const struct page_counts *seen = &counters->seen;
	bool went_back = false;
	bool are_all_known = read_all(counters, fs, &went_back);
	if (went_back && !was_cleared)
		losses->by[LOSS_CLEAR].gaps++;
	if (went_back || was_cleared) {
		counters->taken = seen->records + counters->explained;
		FOR_EACH(cpu, counters->cpus, counters->cpu_count) {
			cpu->has_due = false;
			cpu->skipped = 0;
		}
	}

	count_kernel_loss(counters, losses);

	uint64_t accounted = seen->records + counters->explained;
	uint64_t missing = counters->taken - MIN(counters->taken, accounted);
	bool had_bad_page = seen->bad_pages > counters->bad_pages;
	losses->by[had_bad_page ? LOSS_MALFORMED : LOSS_OTHER_READER].items.events += missing;
	if (had_bad_page && !missing)
		losses->by[LOSS_MALFORMED].gaps++;
	counters->explained += missing;
	counters->bad_pages = seen->bad_pages;
	return are_all_known && counters->taken >= accounted;
}
