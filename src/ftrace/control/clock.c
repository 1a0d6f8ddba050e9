#include "ftrace/control/clock.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/worker.h"
#include "ftrace/control/stats.h"
#include "ftrace/format/retime.h"
#include "ftrace/format/trace_clock.h"

enum {
	RATE_WAIT_US = 250000,
	// A reading is repeated while it takes longer than this, as when we are preempted.
	GOOD_READING_NS = 50000,
	PASS_READINGS = 3,
	RATE_READINGS = 20,
};

// One instant on the trace clock, in its own unit, and on the boot clock.
struct reading {
	uint64_t time, boot_time;
	uint64_t suspended; // as clock_suspended_ns
};

static uint64_t read_trace_clock(const struct instance_clock *clock, const struct tracefs *fs)
{
	struct cpu_stats stats;
	if (clock->id == FTRACE_CLOCK_MONO_RAW)
		return clock_kernel_ns(CLOCK_MONOTONIC_RAW);
	// This file is the only view of the other clocks from user space.
	return cpu_stats_read(fs, 0, &stats) ? stats.now_ns : clock_kernel_ns(CLOCK_MONOTONIC);
}

// Returns the quickest of up to `attempts` readings. One that takes at most `good_ns` is enough.
static struct reading read_both(const struct instance_clock *clock, const struct tracefs *fs,
				int attempts, uint64_t good_ns)
{
	struct reading best = { 0 };
	for (uint64_t shortest = UINT64_MAX; attempts-- && shortest > good_ns;) {
		uint64_t before = clock_boot_ns(), monotonic = clock_kernel_ns(CLOCK_MONOTONIC);
		uint64_t time = read_trace_clock(clock, fs), span = clock_boot_ns() - before;
		if (span < shortest)
			best = (struct reading){ time, before + span / 2, before - monotonic };
		shortest = MIN(shortest, span);
	}
	return best;
}

uint64_t instance_clock_to_boot(const struct instance_clock *clock, const struct tracefs *fs)
{
	if (clock->id == FTRACE_CLOCK_UNSPECIFIED)
		return 0;
	struct reading now = read_both(clock, fs, RATE_READINGS, GOOD_READING_NS);
	return now.boot_time - now.time;
}

static uint64_t measure_multiplier(const struct instance_clock *clock, const struct tracefs *fs)
{
	struct reading first = read_both(clock, fs, RATE_READINGS, 0);
	WAIT_FOR(usleep(RATE_WAIT_US));
	struct reading last = read_both(clock, fs, RATE_READINGS, 0);
	return trace_clock_multiplier(last.time - first.time, last.boot_time - first.boot_time);
}

void instance_clock_init(struct instance_clock *clock, const struct tracefs *fs, const char *name,
			 bool is_of_earlier_boot)
{
	// Perfetto converts any clock that is marked global by the pairs of times in our bundles.
	*clock = (struct instance_clock){ .id = FTRACE_CLOCK_GLOBAL,
					  .is_of_earlier_boot = is_of_earlier_boot,
					  .reset_from = UINT64_MAX };
	if (text_equal(name, "boot"))
		clock->id = FTRACE_CLOCK_UNSPECIFIED;
	else if (text_equal(name, "mono_raw"))
		clock->id = FTRACE_CLOCK_MONO_RAW;
	else if (text_equal(name, "local"))
		clock->id = FTRACE_CLOCK_LOCAL;
	if (!trace_clock_counts_ticks(name))
		return;
	clock->multiplier = trace_clock_fixed_multiplier(name);
	if (!clock->multiplier && trace_clock_has_rate(name))
		clock->multiplier = measure_multiplier(clock, fs);
	if (!clock->multiplier)
		clock->id = FTRACE_CLOCK_UNKNOWN;
}

uint64_t instance_clock_ns(const struct instance_clock *clock, uint64_t time)
{
	return clock->multiplier ? time_scale(time, clock->multiplier, TICK_SHIFT) : time;
}

uint64_t instance_clock_correct(const void *context, uint32_t cpu, uint64_t time)
{
	(void)cpu;
	const struct instance_clock *clock = context;
	time = instance_clock_ns(clock, time);
	if (clock->jump && time > clock->last_time + clock->jump / 2)
		time -= clock->jump;
	bool is_after = time >= clock->resumed_at && time < clock->reset_from;
	return time + (is_after ? clock->slept : clock->slept_before);
}

// Some clocks go on during a suspend, some stand still, and some start again from 0.
static bool note_suspend(struct instance_clock *clock, struct reading now)
{
	int64_t missed =
		(int64_t)((now.boot_time - clock->last_boot_time) - (now.time - clock->last_time));
	if (!clock->last_boot_time || missed < MIN_SUSPEND_NS ||
	    (int64_t)(now.suspended - clock->last_suspended) < MIN_SUSPEND_NS)
		return false;
	bool was_reset = now.time < clock->last_time;
	clock->resumed_at = was_reset ? 0 : clock->last_time;
	if (was_reset)
		clock->reset_from = now.time + (clock->last_time - now.time) / 2;
	clock->jump = 0;
	clock->slept_before = clock->slept;
	clock->slept += (uint64_t)missed;
	return true;
}

// Linux 7.2 does not stop mono and mono_raw in a suspend, and they can jump ahead until it has
// resumed. The buffer records their step back as 0, so the rest of that page stays ahead.
void instance_clock_set_resume(struct instance_clock *clock, struct resume_times times)
{
	if (times.first_future && times.last_past)
		clock->jump = times.first_future - times.last_past - 1;
	clock->resumed_at = times.resume - clock->jump;
}

bool instance_clock_is_stale(const struct instance_clock *clock)
{
	return clock->last_boot_time &&
	       (int64_t)(clock_suspended_ns() - clock->last_suspended) >= MIN_SUSPEND_NS;
}

bool instance_clock_read(struct instance_clock *clock, const struct tracefs *fs,
			 struct pass_clock *out)
{
	*out = (struct pass_clock){ .id = clock->id };
	if (clock->id == FTRACE_CLOCK_UNKNOWN)
		return false;
	if (clock->is_of_earlier_boot) { // today's offset says nothing of that boot's
		out->id = FTRACE_CLOCK_UNSPECIFIED;
		return false;
	}
	if (clock->id == FTRACE_CLOCK_UNSPECIFIED) {
		bool has_suspended = instance_clock_is_stale(clock);
		clock->last_boot_time = clock_boot_ns();
		clock->last_suspended = clock_suspended_ns();
		return has_suspended && tracefs_is_live(fs);
	}
	struct reading now = read_both(clock, fs, PASS_READINGS, GOOD_READING_NS);
	now.time = instance_clock_ns(clock, now.time);
	clock->reset_from = UINT64_MAX;
	bool has_slept = note_suspend(clock, now);
	clock->last_time = now.time;
	clock->last_boot_time = now.boot_time;
	clock->last_suspended = now.suspended;

	// With the time asleep added, it is no longer the clock that other packets mean by its id.
	*out = (struct pass_clock){ clock->slept ? FTRACE_CLOCK_GLOBAL : clock->id,
				    now.time + clock->slept, now.boot_time };
	return has_slept;
}
