#include "ftrace/control/control.h"

#include <inttypes.h>
#include <string.h>
#include <sys/file.h>

#include "base/alloc.h"
#include "base/cleanup.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "ftrace/control/stats.h"

enum {
	SMALL_DEFAULT_KB = 2 << 10,
	LARGE_DEFAULT_KB = 8 << 10,
	LARGE_MEMORY_KB = 7 << 20,
};

int control_init(struct control *control, const struct tracefs *top, const char *instance_name,
		 struct failure *err)
{
	*control = (struct control){ .lock_fd = -1 };
	int result = tracefs_open_instance(&control->fs, top, instance_name, err);
	return result < 0 ? result : tracefs_page_layout(&control->fs, &control->layout, err);
}

void control_deinit(struct control *control)
{
	undo_all(&control->undo);
	close_fd(&control->lock_fd);
	tracefs_close(&control->fs);
}

// Some Android builds allow set_event but not the event's own file.
static int switch_event(struct control *control, const char *group, const char *name, bool on,
			struct undo_refs *holds, struct failure *err)
{
	AUTO_FREE char *path = xasprintf("events/%s/%s/enable", group, name);
	AUTO_FREE char *without = xasprintf("!%s:%s\n", group, name);
	const char *with = without + 1;
	struct change own = { &control->fs, path, O_TRUNC, "1", "0" };
	struct change listed = { &control->fs, "set_event", O_APPEND, with, without };
	if (!on) {
		// As a list entry, so that it is not taken for one of our own enablings.
		listed = (struct change){ &control->fs, "set_event", O_APPEND, without, with };
		return undo_apply(&control->undo, &listed, holds, err);
	}
	if (undo_share(&control->undo, &own, holds) || undo_share(&control->undo, &listed, holds))
		return 0;

	AUTO_FREE char *state = control->preserved ? file_text(control->fs.fd, "%s", path) : NULL;
	if (state && state[0] == '1')
		return 0; // it was on before we came, and stays on after
	int result = undo_apply(&control->undo, &own, holds, err);
	struct failure second;
	return result == 0 || undo_apply(&control->undo, &listed, holds, &second) == 0 ? 0 : result;
}

int control_enable_event(struct control *control, const char *group, const char *name,
			 struct undo_refs *holds, struct failure *err)
{
	// The tracers and trace_marker write the ftrace group's events; they have no switch.
	if (control->read_only || text_equal(group, "ftrace"))
		return 0;
	return switch_event(control, group, name, true, holds, err);
}

static void suspend_foreign_events(struct control *control)
{
	AUTO_FREE char *list = file_text(control->fs.fd, "set_event");
	for (char *cursor = list, *group; list && (group = text_next_word(&cursor));) {
		char *name = strchr(group, ':');
		if (!name)
			continue;
		*name++ = '\0';
		if (!tracefs_is_safe_name(group) || !tracefs_is_safe_name(name))
			continue;
		// "0*" is an event that only feeds a trigger.
		AUTO_FREE char *state =
			file_text(control->fs.fd, "events/%s/%s/enable", group, name);
		struct failure err;
		if ((!state || state[0] != '0') &&
		    switch_event(control, group, name, false, NULL, &err) < 0)
			log_warning("%s", err.message);
	}
}

static void clear_buffer(struct control *control, const struct numbers *cpus)
{
	struct failure err;
	if (undo_set(&control->undo, &control->fs, "trace", "", "", &err) < 0)
		log_warning("cannot clear the buffer: %s", err.message);
	// That skips offline CPUs. Clearing one takes an RCU grace period, so look first.
	FOR_EACH(cpu, cpus->items, cpus->count) {
		struct cpu_stats stats;
		AUTO_FREE char *path = xasprintf("per_cpu/cpu%" PRIu32 "/trace", *cpu);
		if (cpu_stats_read(&control->fs, *cpu, &stats) && stats.entries)
			file_write(control->fs.fd, path, O_TRUNC, "");
	}
}

// The clock in brackets. The caller frees it.
static char *current_clock(const char *clocks)
{
	const char *start = clocks ? strchr(clocks, '[') : NULL;
	return start ? xstrndup(start + 1, strcspn(start + 1, "]")) : xstrdup("local");
}

static bool offers_clock(const char *clocks, const char *name)
{
	size_t size = strlen(name);
	for (const char *at = clocks; (at = strstr(at, name)); at += size)
		if ((at == clocks || strchr(" [", at[-1])) && strchr(" ]\n", at[size]))
			return true;
	return false;
}

static int clock_id(const char *name)
{
	if (text_equal(name, "boot"))
		return FTRACE_CLOCK_UNSPECIFIED;
	if (text_equal(name, "mono_raw"))
		return FTRACE_CLOCK_MONO_RAW;
	if (text_equal(name, "local"))
		return FTRACE_CLOCK_LOCAL;
	// Perfetto refuses a clock marked unknown. Marked global, any is placed by our snapshots.
	return FTRACE_CLOCK_GLOBAL;
}

static void choose_clock(struct control *control, const struct control_settings *settings,
			 struct strings *problems)
{
	static const char *const preferred[] = { "mono_raw", "boot", "global", "local" };
	AUTO_FREE char *clocks = file_text(control->fs.fd, "trace_clock");
	AUTO_FREE char *current = current_clock(clocks);
	control->clock = clock_id(current);
	if (settings->preserve && (text_equal(current, "counter") || strstr(current, "tsc")))
		strings_addf(problems, "trace_clock (%s does not count nanoseconds)", current);
	if (settings->preserve || !clocks)
		return;
	for (size_t i = !settings->monotonic_raw_clock; i < ARRAY_SIZE(preferred); i++) {
		struct failure err;
		if (text_equal(preferred[i], current))
			return;
		if (!offers_clock(clocks, preferred[i]))
			continue;
		if (undo_set(&control->undo, &control->fs, "trace_clock", preferred[i], current,
			     &err) < 0)
			strings_addf(problems, "trace_clock (%s)", err.message);
		else
			control->clock = clock_id(preferred[i]);
		return;
	}
}

// Until its first use the file reads "7 (expanded: 1408)". There is no way back to that state, and
// the next user expects the second figure. 0 if the CPUs differ or the file is unreadable.
static uint64_t read_buffer_kb(const struct control *control, const char *path)
{
	AUTO_FREE char *text = file_text(control->fs.fd, "%s", path);
	const char *expanded = text ? strchr(text, ':') : NULL;
	return text_leading_u64(expanded ? expanded + 1 : text);
}

uint64_t control_buffer_kb(const struct control *control)
{
	uint64_t size_kb = read_buffer_kb(control, "buffer_size_kb");
	return size_kb ? size_kb : read_buffer_kb(control, "per_cpu/cpu0/buffer_size_kb");
}

static int resize(struct control *control, const char *path, uint64_t old_kb, struct failure *err)
{
	AUTO_FREE char *text = xasprintf("%" PRIu64, control->requested_kb);
	AUTO_FREE char *undo_text = xasprintf("%" PRIu64, old_kb);
	return undo_set(&control->undo, &control->fs, path, text, undo_text, err);
}

static int resize_buffers(struct control *control, const struct numbers *cpus, struct failure *err)
{
	uint64_t old_kb = read_buffer_kb(control, "buffer_size_kb");
	if (old_kb)
		return resize(control, "buffer_size_kb", old_kb, err);
	FOR_EACH(cpu, cpus->items, cpus->count) {
		AUTO_FREE char *path = xasprintf("per_cpu/cpu%" PRIu32 "/buffer_size_kb", *cpu);
		old_kb = read_buffer_kb(control, path);
		int result = old_kb ? resize(control, path, old_kb, err) : 0;
		if (result < 0)
			return result;
	}
	return 0;
}

static void choose_buffer_size(struct control *control, const struct control_settings *settings,
			       const struct numbers *cpus, struct strings *problems)
{
	uint64_t page_kb = (uint64_t)sysconf(_SC_PAGESIZE) / 1024;
	uint64_t memory_kb = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_kb;
	uint64_t default_kb = memory_kb >= LARGE_MEMORY_KB ? LARGE_DEFAULT_KB : SMALL_DEFAULT_KB;
	uint64_t size_kb = settings->buffer_size_kb;
	if (!size_kb || (settings->buffer_size_is_minimum && size_kb < default_kb))
		size_kb = default_kb;

	// The kernel would try, and wake the OOM killer.
	uint64_t limit_kb = memory_kb / 2 / (uint64_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
	if (size_kb > limit_kb) {
		strings_addf(problems,
			     "buffer_size_kb (cut to %" PRIu64
			     ": the buffers may take half of the memory at most)",
			     limit_kb);
		size_kb = limit_kb;
	}
	control->requested_kb = MAX(size_kb / page_kb, 1) * page_kb;
	struct failure err;
	if (resize_buffers(control, cpus, &err) < 0)
		strings_addf(problems, "buffer_size_kb (%s)", err.message);
}

// Only a buffer in reserved memory has this file. It starts "# Current" once this boot has written.
static bool holds_earlier_boot(const struct control *control)
{
	AUTO_FREE char *info = file_text(control->fs.fd, "last_boot_info");
	return info && *info && !text_after(info, "# Current");
}

// The name of the tracer, or NULL for none. The caller frees it. tracing_on says nothing about use:
// it is 1 on a fresh kernel.
static char *running_tracer(const struct tracefs *fs)
{
	AUTO_FREE char *tracer = file_text(fs->fd, "current_tracer");
	return tracer && !text_equal(text_trim(tracer), "nop") ? TAKE_PTR(tracer) : NULL;
}

bool control_would_clear(const struct tracefs *fs)
{
	AUTO_FREE char *tracer = running_tracer(fs);
	AUTO_CLOSE int fd = openat(fs->fd, ".", O_RDONLY | O_CLOEXEC);
	bool is_claimed = flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
	return !tracer && !is_claimed;
}

int control_claim(struct control *control, const struct control_settings *settings,
		  struct strings *problems, struct failure *err)
{
	if (control->lock_fd < 0)
		control->lock_fd = openat(control->fs.fd, ".", O_RDONLY | O_CLOEXEC);
	flock(control->lock_fd, LOCK_SH | LOCK_NB);
	uint64_t on = 0;
	control->was_on = file_number(control->fs.fd, &on, "tracing_on") && on;
	control->preserved = settings->preserve;
	if (settings->preserve) {
		control->read_only = holds_earlier_boot(control);
		choose_clock(control, settings, problems);
		return 0;
	}

	AUTO_FREE char *tracer = running_tracer(&control->fs);
	if (tracer)
		return fail(err, EBUSY, "another program runs the %.40s tracer in %s", tracer,
			    control->fs.path);
	int result = undo_set(&control->undo, &control->fs, "tracing_on", "0", NULL, err);
	if (result < 0)
		return result;

	uint64_t unread = ftrace_unread_events(&control->fs);
	if (unread)
		log_warning("clearing %" PRIu64 " unread events from %s", unread, control->fs.path);

	AUTO_FREE char *pids = file_text(control->fs.fd, "set_event_pid");
	if (pids && *text_trim(pids))
		log_info("%s/set_event_pid is in use, so only its threads are traced",
			 control->fs.path);
	AUTO(numbers_deinit) struct numbers cpus = tracefs_cpus(&control->fs);
	suspend_foreign_events(control);
	choose_clock(control, settings, problems);
	choose_buffer_size(control, settings, &cpus, problems);
	clear_buffer(control, &cpus);
	return 0;
}

int control_set_tracing(struct control *control, bool on, struct failure *err)
{
	if (control->read_only || (control->preserved && control->was_on))
		return 0;
	return undo_set(&control->undo, &control->fs, "tracing_on", on ? "1" : "0", NULL, err);
}

// What puts a filter file back as it is now. The caller frees it.
static char *current_filter(const struct control *control, const char *path)
{
	AUTO_FREE char *old = file_text(control->fs.fd, "%s", path);
	return !old || text_after(old, "none") || strstr(old, "parse_error") ? xstrdup("0")
									     : TAKE_PTR(old);
}

int control_filter_event(struct control *control, const char *event, const char *filter,
			 struct failure *err)
{
	if (control->read_only)
		return refuse(err, "the buffer is from another boot, so it is too late to filter");
	AUTO_FREE char *path = xasprintf("events/%s/filter", event);
	AUTO_FREE char *old = current_filter(control, path);
	int result = undo_set(&control->undo, &control->fs, path, "0", old, err);
	return result < 0 ? result : tracefs_set_filter(&control->fs, event, filter, err);
}

void control_filter_syscalls(struct control *control, const struct map *numbers)
{
	static const char *const paths[] = { "events/raw_syscalls/sys_enter/filter",
					     "events/raw_syscalls/sys_exit/filter" };
	AUTO(buffer_deinit) struct buffer filter = { 0 };
	if (numbers && !control->read_only)
		FOR_EACH(slot, numbers->slots, numbers->capacity)
			if (slot->value)
				buffer_printf(&filter, "%sid==%" PRIu64, filter.size ? "||" : "",
					      slot->key);

	FOR_EACH(path, paths, ARRAY_SIZE(paths)) {
		AUTO_FREE char *old = filter.size ? current_filter(control, *path) : NULL;
		struct failure err;
		// Without the kernel's filter, each session's own still applies.
		if (!filter.size || undo_set(&control->undo, &control->fs, *path,
					     buffer_text(&filter), old, &err) < 0)
			undo_file(&control->undo, *path);
	}
}

struct pass_clock control_read_clock(const struct control *control)
{
	struct pass_clock clock = { .id = control->clock };
	struct cpu_stats stats;
	if (clock.id == FTRACE_CLOCK_UNSPECIFIED)
		return clock;
	if (clock.id == FTRACE_CLOCK_MONO_RAW)
		clock.ftrace_time = clock_ns(CLOCK_MONOTONIC_RAW);
	else if (cpu_stats_read(&control->fs, 0, &stats))
		clock.ftrace_time = stats.now_ns; // the only view of these clocks from user space
	else
		clock.ftrace_time = clock_ns(CLOCK_MONOTONIC);
	clock.boot_time = clock_boot_ns();
	return clock;
}

int control_hard_reset(const struct tracefs *top, struct failure *err)
{
	static const char *const optional[][2] = {
		{ "events/enable", "0" },
		{ "events/raw_syscalls/sys_enter/filter", "0" },
		{ "events/raw_syscalls/sys_exit/filter", "0" },
		{ "current_tracer", "nop" },
	};
	int result = tracefs_write(top, "tracing_on", O_TRUNC, "0", err);
	if (result < 0)
		return result;
	FOR_EACH(setting, optional, ARRAY_SIZE(optional))
		file_write(top->fd, (*setting)[0], O_TRUNC, (*setting)[1]);
	result = tracefs_write(top, "buffer_size_kb", O_TRUNC, "4", err);
	return result < 0 ? result : tracefs_write(top, "trace", O_TRUNC, "", err);
}
